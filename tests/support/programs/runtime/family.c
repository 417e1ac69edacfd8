/* Signals that a program gets from its own processes, timers and pipes. No case needs a line in
 * `signals.allowed`. */
#include "cases.h"

#include <poll.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#define SELF "/proc/self/exe"
/* A case that only another one runs. */
#define SEQUEL CASE
#define IN_CHILD(pid) for (pid = fork(); pid == 0; _exit(0))

static volatile int count;
static siginfo_t received;
static const struct timespec no_time;

static void record(int signal, siginfo_t *info, void *context) {
    received = *info;
    count++;
}

/* Blocked, so that it arrives only in `await`. */
static void prepare(int signal) {
    handle(signal, record, 0);
    change_mask(SIG_BLOCK, signal);
}

static siginfo_t await(int signal) {
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, signal);
    for (int before = count; count == before;)
        sigsuspend(&others);
    CHECK_EQUAL(received.si_signo, signal);
    return received;
}

static void await_from(int signal, int code, pid_t sender) {
    siginfo_t info = await(signal);
    CHECK_EQUAL(info.si_code, code);
    CHECK_EQUAL(info.si_pid, sender);
    CHECK_EQUAL(info.si_uid, getuid());
}

static void check_none_waits(int signal) {
    sigset_t set = set_of(signal);
    CHECK_FAILS(sigtimedwait(&set, NULL, &no_time), EAGAIN);
}

CASE(parent_and_child_signal_each_other) {
    pid_t parent = getpid(), child;
    int signals[] = {SIGUSR1, SIGTERM, SIGSEGV, SIGURG, SIGRTMAX};
    for (int i = 0; i < 5; i++)
        prepare(signals[i]);
    IN_CHILD(child) {
        for (int i = 0; i < 500; i++) {
            await_from(signals[i % 5], SI_USER, parent);
            CHECK_EQUAL(syscall(SYS_tgkill, parent, parent, signals[i % 5]), 0);
        }
    }
    for (int i = 0; i < 500; i++) {
        CHECK_EQUAL(kill(child, signals[i % 5]), 0);
        await_from(signals[i % 5], SI_TKILL, child);
    }
    CHECK_EQUAL(wait_status(child, 0), 0);
}

CASE(siblings_pass_a_pointer) {
    pid_t elder, younger;
    prepare(SIGUSR2);
    IN_CHILD(elder) {
        siginfo_t info = await(SIGUSR2);
        CHECK(info.si_code == SI_QUEUE && info.si_ptr == &received);
        CHECK_EQUAL(sigqueue(info.si_pid, SIGUSR2, (union sigval){.sival_int = 7}), 0);
    }
    IN_CHILD(younger) {
        CHECK_EQUAL(sigqueue(elder, SIGUSR2, (union sigval){.sival_ptr = &received}), 0);
        await_from(SIGUSR2, SI_QUEUE, elder);
        CHECK_EQUAL(received.si_int, 7);
    }
    CHECK_EQUAL(wait_status(elder, 0) | wait_status(younger, 0), 0);
}

CASE(a_group_gets_a_signal_once_each) {
    pid_t parent = getpid(), members[3], outsider;
    prepare(SIGRTMIN);
    prepare(SIGUSR1);
    IN_CHILD(outsider) {
        await(SIGUSR1);
        check_none_waits(SIGRTMIN);
    }
    for (int i = 0; i < 3; i++) {
        IN_CHILD(members[i]) {
            await_from(SIGRTMIN, SI_USER, parent);
            if (i == 0)
                CHECK_EQUAL(kill(0, SIGUSR1), 0);
            await_from(SIGUSR1, SI_USER, members[0] ?: getpid());
            check_none_waits(SIGRTMIN);
        }
        CHECK_EQUAL(setpgid(members[i], members[0]), 0);
    }
    CHECK_EQUAL(kill(-members[0], SIGRTMIN), 0);
    for (int i = 0; i < 3; i++)
        CHECK_EQUAL(wait_status(members[i], 0), 0);
    kill(outsider, SIGUSR1);
    CHECK_EQUAL(wait_status(outsider, 0), 0);
}

CASE(real_time_signals_of_many_senders_all_arrive_in_order) {
    enum { SENDERS = 4, EACH = 1000 };
    int next[SENDERS] = {};
    pid_t parent = getpid(), senders[SENDERS];
    prepare(SIGRTMIN);
    for (int sender = 0; sender < SENDERS; sender++)
        IN_CHILD(senders[sender]) {
            for (int i = 0; i < EACH; i++)
                while (
                    sigqueue(parent, SIGRTMIN, (union sigval){.sival_int = i * SENDERS + sender}))
                    CHECK_EQUAL(errno, EAGAIN);
        }
    for (int i = 0; i < SENDERS * EACH; i++) {
        siginfo_t info = await(SIGRTMIN);
        CHECK_EQUAL(info.si_pid, senders[info.si_int % SENDERS]);
        CHECK_EQUAL(info.si_int / SENDERS, next[info.si_int % SENDERS]++);
    }
    check_none_waits(SIGRTMIN);
}

CASE(signals_that_the_kernel_refuses_use_up_no_room) {
    struct rlimit limit;
    pid_t child;
    prepare(SIGRTMIN);
    getrlimit(RLIMIT_SIGPENDING, &limit);
    setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, limit.rlim_max});
    IN_CHILD(child) {
        for (int i = 0; i < 2000; i++)
            CHECK_FAILS(sigqueue(getppid(), SIGRTMIN, (union sigval){}), EAGAIN);
    }
    CHECK_EQUAL(wait_status(child, 0), 0);
    setrlimit(RLIMIT_SIGPENDING, &limit);
    IN_CHILD(child) CHECK_EQUAL(sigqueue(getppid(), SIGRTMIN, (union sigval){}), 0);
    CHECK_EQUAL(wait_status(child, 0), 0);
    await_from(SIGRTMIN, SI_QUEUE, child);
}

CASE(standard_signals_merge_and_keep_the_first_value) {
    pid_t child;
    prepare(SIGUSR1);
    for (int round = 0; round < 3; round++) {
        IN_CHILD(child) {
            for (int i = 1; i < 2000; i++)
                CHECK_EQUAL(sigqueue(getppid(), SIGUSR1, (union sigval){.sival_int = i}), 0);
        }
        CHECK_EQUAL(wait_status(child, 0), 0);
        sigset_t pending;
        CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
        await_from(SIGUSR1, SI_QUEUE, child);
        CHECK_EQUAL(received.si_int, 1);
        check_none_waits(SIGUSR1);
    }
}

/* As a database's processes wake each other: the last signal must never be the one that is lost. */
CASE(a_storm_of_standard_signals_loses_no_wake_up) {
    int ends[2], total = 0;
    char bytes[4096];
    pid_t parent = getpid(), child;
    CHECK_EQUAL(pipe2(ends, O_NONBLOCK), 0);
    prepare(SIGURG);
    for (int sender = 0; sender < 4; sender++)
        IN_CHILD(child) {
            for (int i = 0; i < 2000; i++)
                CHECK(write(ends[1], "x", 1) == 1 && kill(parent, SIGURG) == 0);
        }
    while (total < 8000) {
        await(SIGURG);
        for (long size; (size = read(ends[0], bytes, sizeof bytes)) > 0;)
            total += size;
    }
    while (wait(NULL) > 0)
        ;
}

/* It is often stopped in the middle of a call, and then overtaken by many other senders. */
CASE(a_sender_that_is_held_up_loses_no_signal) {
    sigset_t slow = set_of(SIGRTMIN), fast = set_of(SIGRTMAX);
    pid_t parent = getpid(), sender, other;
    siginfo_t info;
    int next = 0;
    change_mask(SIG_BLOCK, SIGRTMIN);
    change_mask(SIG_BLOCK, SIGRTMAX);
    IN_CHILD(sender) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;)
            next += sigqueue(parent, SIGRTMIN, (union sigval){.sival_int = next}) == 0;
    }
    for (int round = 0; round < 8; round++) {
        for (int i = 0; i < 20; i++)
            CHECK(sigwaitinfo(&slow, &info) > 0 && info.si_int == next++);
        CHECK(kill(sender, SIGSTOP) == 0 && WIFSTOPPED(wait_status(sender, WUNTRACED)));
        while (sigtimedwait(&slow, &info, &no_time) > 0)
            CHECK_EQUAL(info.si_int, next++);
        for (int senders = 0; senders < 70; senders++) {
            if ((other = vfork()) == 0) {
                for (int i = 0; i < 16; i++)
                    kill(parent, SIGRTMAX);
                _exit(0);
            }
            for (int i = 0; i < 16; i++)
                CHECK(sigwaitinfo(&fast, &info) > 0 && info.si_pid == other);
            CHECK_EQUAL(wait_status(other, 0), 0);
        }
        CHECK_EQUAL(kill(sender, SIGCONT), 0);
    }
}

/* None may be taken for the host's, which would put a refusal on stderr. */
CASE(a_crowd_sends_one_standard_signal) {
    int gate[2];
    pid_t parent = getpid(), child;
    CHECK_EQUAL(pipe(gate), 0);
    handle(SIGURG, record, SA_RESTART);
    for (int sender = 0; sender < 60; sender++)
        IN_CHILD(child) {
            close(gate[1]);
            CHECK_EQUAL(read(gate[0], &(char){0}, 1), 0);
            for (int i = 0; i < 500; i++)
                kill(parent, SIGURG);
        }
    close(gate[1]);
    while (wait(NULL) > 0)
        ;
    CHECK(count > 0);
}

SEQUEL(answer_the_parent) {
    if (!is_blocked(SIGUSR1))
        return;
    prepare(SIGUSR1);
    await_from(SIGUSR1, SI_QUEUE, getppid());
    CHECK_EQUAL(received.si_int, getpid());
    CHECK_EQUAL(kill(getppid(), SIGUSR1), 0);
}

CASE(the_family_and_its_ids_outlast_exec) {
    char *arguments[] = {"self", "answer_the_parent", NULL};
    pid_t child;
    prepare(SIGUSR1);
    for (int spawns = 0; spawns < 2; spawns++) {
        if (spawns)
            CHECK_EQUAL(posix_spawn(&child, SELF, NULL, NULL, arguments, environ), 0);
        else
            IN_CHILD(child) execv(SELF, arguments);
        CHECK_EQUAL(sigqueue(child, SIGUSR1, (union sigval){.sival_int = child}), 0);
        await_from(SIGUSR1, SI_USER, child);
        CHECK_EQUAL(wait_status(child, 0), 0);
    }
}

CASE(signals_arrive_after_every_descriptor_was_closed_and_replaced) {
    pid_t child;
    prepare(SIGUSR1);
    syscall(SYS_close_range, 3, ~0U, 0);
    for (int fd = 980; fd < 1024; fd++)
        CHECK(dup2(0, fd) == fd && close(fd) == 0);
    IN_CHILD(child) kill(getppid(), SIGUSR1);
    await_from(SIGUSR1, SI_USER, child);
}

CASE(a_pidfd_names_the_receiver) {
    pid_t parent = getpid(), child;
    int pidfd;
    prepare(SIGUSR1);
    child = syscall(SYS_clone, CLONE_PIDFD | SIGCHLD, 0, &pidfd, 0, 0);
    if (child == 0) {
        await_from(SIGUSR1, SI_USER, parent);
        siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_QUEUE};
        info.si_ptr = &received;
        _exit(
            syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, parent, 0), SIGUSR1, &info, 0));
    }
    CHECK_EQUAL(syscall(SYS_pidfd_send_signal, dup(pidfd), SIGUSR1, NULL, 0), 0);
    CHECK(await(SIGUSR1).si_ptr == &received);
    CHECK_EQUAL(wait_status(child, 0), 0);
}

static void *await_in_thread(void *unused) {
    sigset_t set = set_of(SIGUSR1);
    siginfo_t info;
    CHECK_EQUAL(sigwaitinfo(&set, &info), SIGUSR1);
    return info.si_ptr;
}

CASE(each_thread_gets_its_own_value) {
    pthread_t threads[100];
    change_mask(SIG_BLOCK, SIGUSR1);
    for (int i = 0; i < 100; i++)
        threads[i] = start_thread(await_in_thread, NULL);
    for (int i = 0; i < 100; i++)
        pthread_sigqueue(threads[i], SIGUSR1, (union sigval){.sival_ptr = &threads[i]});
    for (int i = 0; i < 100; i++)
        CHECK_EQUAL(join_thread(threads[i]), &threads[i]);
}

CASE(a_child_reports_each_change) {
    pid_t child;
    prepare(SIGCHLD);
    IN_CHILD(child) pause();
    int signals[] = {SIGSTOP, SIGCONT, SIGTERM}, codes[] = {CLD_STOPPED, CLD_CONTINUED, CLD_KILLED};
    for (int i = 0; i < 3; i++) {
        kill(child, signals[i]);
        if (signals[i] == SIGTERM) /* its signal comes even so */
            CHECK_EQUAL(wait_status(child, 0), SIGTERM);
        await_from(SIGCHLD, codes[i], child);
        CHECK_EQUAL(received.si_status, signals[i]);
    }
}

CASE(a_subreaper_hears_of_an_orphan) {
    pid_t child;
    siginfo_t info;
    CHECK_EQUAL(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    IN_CHILD(child) _exit(fork() ? 0 : 3);
    CHECK_EQUAL(wait_status(child, 0), 0);
    CHECK(waitid(P_ALL, 0, &info, WEXITED) == 0 && info.si_status == 3);
}

CASE(timers_signal_as_they_were_set) {
    timer_t timer;
    prepare(SIGALRM);
    alarm_every(500);
    for (int i = 0; i < 5; i++)
        CHECK_EQUAL(await(SIGALRM).si_code, SI_KERNEL);
    usleep(5000);
    alarm(0); /* one is pending by now, and stays so */
    await(SIGALRM);
    prepare(SIGRTMIN);
    struct sigevent event = {{.sival_ptr = &timer}, SIGRTMIN, SIGEV_SIGNAL};
    CHECK_EQUAL(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    for (int i = 0; i < 3; i++) {
        timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 500000}}, NULL);
        CHECK(await(SIGRTMIN).si_code == SI_TIMER && received.si_ptr == &timer);
    }
}

SEQUEL(await_the_alarm) {
    if (!is_blocked(SIGALRM))
        return;
    prepare(SIGALRM);
    await(SIGALRM);
}

CASE(an_alarm_outlasts_exec) {
    change_mask(SIG_BLOCK, SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20000}}, NULL);
    execv(SELF, (char *[]){"self", "await_the_alarm", NULL});
    CHECK(!"exec returned");
}

CASE(a_pipe_that_breaks_during_a_write_signals_the_writer) {
    int ends[2];
    pid_t child;
    char byte;
    CHECK_EQUAL(pipe(ends), 0);
    IN_CHILD(child) CHECK_EQUAL(read(ends[0], &byte, 1), 1);
    close(ends[0]);
    handle(SIGPIPE, record, 0);
    CHECK(write(ends[1], map_anonymous(MIB, READ_WRITE), MIB) > 0);
    CHECK_EQUAL(count, 1);
    change_mask(SIG_BLOCK, SIGPIPE);
    CHECK_FAILS(write(ends[1], "x", 1), EPIPE);
    await_from(SIGPIPE, SI_USER, getpid());
}

static int signalfd_for(int signal, int flags) {
    sigset_t set = set_of(signal);
    change_mask(SIG_BLOCK, signal);
    return signalfd(-1, &set, flags);
}

static struct signalfd_siginfo read_signal(int fd) {
    struct signalfd_siginfo info;
    CHECK_EQUAL(read(fd, &info, sizeof info), sizeof info);
    return info;
}

CASE(signalfd_wakes_poll_and_epoll_and_a_blocked_read) {
    int fd = signalfd_for(SIGRTMIN, 0), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.ptr = &fd}};
    struct pollfd entry = {fd, POLLIN};
    CHECK_EQUAL(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), 0);
    for (int way = 0; way < 3; way++) {
        pid_t child;
        CHECK_EQUAL(poll(&entry, 1, 0) + epoll_wait(epoll, &event, 1, 0), 0);
        IN_CHILD(child) {
            usleep(5000);
            sigqueue(getppid(), SIGRTMIN, (union sigval){.sival_ptr = &received});
        }
        CHECK(way != 0 || poll(&entry, 1, -1) == 1);
        CHECK(way != 1 || (epoll_wait(epoll, &event, 1, -1) == 1 && event.data.ptr == &fd));
        struct signalfd_siginfo info = read_signal(fd);
        CHECK(info.ssi_code == SI_QUEUE && info.ssi_pid == child);
        CHECK_EQUAL(info.ssi_ptr, &received);
    }
}

/* An event loop whose descriptor blocks would hang otherwise. */
CASE(a_signalfd_that_is_ready_has_a_signal) {
    struct signalfd_siginfo info;
    struct pollfd entry = {signalfd_for(SIGUSR1, SFD_NONBLOCK), POLLIN};
    pid_t parent = getpid(), child;
    for (int sender = 0; sender < 4; sender++)
        IN_CHILD(child) {
            for (int i = 0; i < 2000; i++)
                kill(parent, SIGUSR1);
        }
    while (waitpid(-1, NULL, WNOHANG) >= 0)
        if (poll(&entry, 1, 1) == 1)
            CHECK_EQUAL(read(entry.fd, &info, sizeof info), sizeof info);
}

CASE(signalfd_describes_timers_and_children) {
    timer_t timer;
    pid_t child;
    int fd = signalfd_for(SIGUSR1, 0);
    struct sigevent event = {{.sival_ptr = &timer}, SIGUSR1, SIGEV_SIGNAL};
    CHECK_EQUAL(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 500000}}, NULL);
    struct signalfd_siginfo info = read_signal(fd);
    CHECK(info.ssi_code == SI_TIMER && info.ssi_ptr == (uintptr_t)&timer && info.ssi_pid == 0);
    sigset_t set = set_of(SIGCHLD);
    change_mask(SIG_BLOCK, SIGCHLD);
    CHECK_EQUAL(signalfd(fd, &set, 0), fd);
    IN_CHILD(child) _exit(9);
    info = read_signal(dup(fd));
    CHECK(info.ssi_code == CLD_EXITED && info.ssi_pid == child && info.ssi_status == 9);
}

CASE(signalfd_is_a_descriptor_like_another) {
    struct signalfd_siginfo infos[4];
    sigset_t set = set_of(SIGUSR1);
    int fd = signalfd_for(SIGRTMIN, SFD_CLOEXEC);
    CHECK_EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
    CHECK_FAILS(read(fd, infos, sizeof *infos - 1), EINVAL);
    CHECK_FAILS(write(fd, infos, sizeof *infos), EINVAL);
    CHECK_FAILS(signalfd(0, &set, 0), EINVAL);
    CHECK_FAILS(signalfd(99, &set, 0), EBADF);
    CHECK_FAILS(signalfd(-1, &set, 1), EINVAL);
    for (int i = 0; i < 3; i++)
        sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = i});
    CHECK_EQUAL(read(fd, infos, sizeof infos), 3 * sizeof *infos);
    CHECK_EQUAL(infos[2].ssi_int, 2);
    handle(SIGALRM, record, 0);
    alarm_every(2000);
    CHECK_FAILS(read(fd, infos, sizeof infos), EINTR);
    alarm_every(0);
    CHECK_EQUAL(ioctl(fd, FIONBIO, &(int){1}), 0);
    CHECK_FAILS(read(fd, infos, sizeof infos), EAGAIN);
}
