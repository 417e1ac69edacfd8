/* A signal ends a process that has stored through a shared mapping of a file in the working
 * directory. The store must stay. Each wait status is printed, for its core flag. */
#include "cases.h"

#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>

#define READY_DESCRIPTOR 9

static int file, ready[2];
static volatile long *stored;

static void store(void) {
    stored = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, file = open("file", O_RDWR), 0);
    CHECK(stored != MAP_FAILED);
    *stored = 1;
}

static void say_ready(void) {
    CHECK_EQUAL(write(READY_DESCRIPTOR, "", 1), 1);
}

static void prepare(void) {
    file = open("file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(ftruncate(file, PAGE) == 0 && close(file) == 0 && pipe(ready) == 0);
    CHECK_EQUAL(dup2(ready[1], READY_DESCRIPTOR), READY_DESCRIPTOR);
    close(ready[1]);
}

static void send_when_ready(pid_t child, int signal) {
    CHECK_EQUAL(read(ready[0], &(char){0}, 1), 1);
    usleep(5000);
    CHECK_EQUAL(kill(child, signal), 0);
}

static long check_end(pid_t child, int signal) {
    int status = wait_status(child, 0);
    CHECK_EQUAL(WTERMSIG(status), signal);
    dprintf(1, "%#x\n", status);
    long value = 0;
    CHECK_EQUAL(read(file = open("file", O_RDONLY), &value, sizeof value), sizeof value);
    CHECK(value > 0);
    close(file);
    close(ready[0]);
    return value;
}

static pid_t start_child(void (*body)(int), int signal) {
    prepare();
    pid_t child = fork();
    if (!child) {
        store();
        body(signal);
        _exit(1);
    }
    return child;
}

static void ends_itself(void (*body)(int), int signal) {
    check_end(start_child(body, signal), signal);
}

static void is_ended(void (*body)(int), int signal) {
    pid_t child = start_child(body, signal);
    send_when_ready(child, signal);
    check_end(child, signal);
}

#define BODY(name, ...)                                                                            \
    static void name(int number) {                                                                 \
        __VA_ARGS__;                                                                               \
    }

BODY(raising, raise(number))
BODY(killing, kill(getpid(), number))
BODY(queueing, sigqueue(getpid(), number, (union sigval){7}))
BODY(aborting, abort())
BODY(faulting, *(volatile int *)8 = 0)
BODY(timing, alarm_every(1000), pause())
BODY(breaking_a_pipe, int ends[2]; pipe(ends), close(ends[0]), write(ends[1], "", 1))
BODY(passing_the_limit, setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}),
     pwrite(open("large", O_WRONLY | O_CREAT, 0600), "", 1, 2 * MIB))

CASE(every_signal_that_ends_a_process) {
    const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,   SIGTRAP, SIGBUS,    SIGFPE,
                           SIGUSR1, SIGUSR2, SIGTERM, SIGXCPU,  SIGPROF, SIGSTKFLT, SIGVTALRM,
                           SIGIO,   SIGPWR,  SIGSYS,  SIGRTMIN, SIGRTMAX};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        ends_itself(raising, numbers[i]);
}

CASE(signals_that_the_process_causes) {
    ends_itself(killing, SIGTERM);
    ends_itself(queueing, SIGRTMIN);
    ends_itself(aborting, SIGABRT);
    ends_itself(faulting, SIGSEGV);
    ends_itself(timing, SIGALRM);
    ends_itself(breaking_a_pipe, SIGPIPE);
    ends_itself(passing_the_limit, SIGXFSZ);
}

static pthread_mutex_t taken = PTHREAD_MUTEX_INITIALIZER;

BODY(reading, int ends[2]; pipe(ends), say_ready(), read(ends[0], &number, 1))
BODY(sleeping, say_ready(), sleep(100))
BODY(polling, say_ready(), poll(NULL, 0, -1))
BODY(locking, pthread_mutex_lock(&taken), say_ready(), pthread_mutex_lock(&taken))
BODY(spinning, say_ready(); for (;;) *stored = 1)
BODY(writing, say_ready(); for (;;) pwrite(file, "", 1, PAGE))
BODY(suspending, sigset_t none = set_of(SIGURG);
     change_mask(SIG_BLOCK, number), say_ready(), sigsuspend(&none))

static void waiting(int number) {
    int ends[2];
    CHECK(pipe(ends) == 0 && munmap((void *)stored, PAGE) == 0 && close(file) == 0);
    if (!fork())
        _exit(close(ends[1]) + read(ends[0], &number, 1));
    store();
    *stored = 2;
    say_ready();
    wait(NULL);
}

CASE(a_relatives_signal_wherever_the_process_is) {
    void (*bodies[])(int) = {reading, sleeping, polling, locking, spinning, writing, suspending};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
        is_ended(bodies[i], SIGTERM);
    pid_t child = start_child(waiting, SIGTERM);
    send_when_ready(child, SIGTERM);
    CHECK_EQUAL(check_end(child, SIGTERM), 2);
}

static void note(int number, siginfo_t *info, void *context) {
    ++*stored;
}

BODY(unblocking, change_mask(SIG_BLOCK, number), raise(number), ++*stored,
     change_mask(SIG_UNBLOCK, number))
BODY(resetting, handle(number, note, SA_RESETHAND), raise(number), raise(number))
BODY(ignoring, signal(number, SIG_IGN), raise(number), ++*stored, signal(number, SIG_DFL),
     raise(number))
BODY(being_spared, raise(SIGCHLD), raise(SIGWINCH), raise(SIGURG), raise(SIGCONT), ++*stored,
     raise(number))

CASE(masks_and_actions_hold_until_the_end) {
    void (*bodies[])(int) = {unblocking, resetting, ignoring, being_spared};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
        CHECK_EQUAL(check_end(start_child(bodies[i], SIGTERM), SIGTERM), 2);
}

static void *count_aloud(void *told) {
    for (;;) {
        long value = ++*stored;
        CHECK_EQUAL(pwrite((int)(long)told, &value, sizeof value, 0), sizeof value);
    }
}

static void *rest(void *unused) {
    for (;;)
        pause();
}

static void *kill_own_process(void *number) {
    kill(getpid(), (int)(long)number);
    *stored = 0;
    _exit(1);
}

static int told;

BODY(counting, start_thread(count_aloud, (void *)(long)told), start_thread(rest, NULL), say_ready(),
     pause())
BODY(leaving, start_thread(rest, NULL), say_ready(), pthread_exit(NULL))
BODY(delegating, start_thread(kill_own_process, (void *)(long)number), pause())
BODY(aiming, pthread_kill(start_thread(rest, NULL), number), pause())
BODY(faulting_beside_a_thread, start_thread(rest, NULL), faulting(number))

CASE(threads_lose_no_store_that_they_have_told_of) {
    told = open("told", O_RDWR | O_CREAT, 0600);
    for (int round = 0; round < 5; round++) {
        pid_t child = start_child(counting, SIGTERM);
        send_when_ready(child, SIGTERM);
        long kept = check_end(child, SIGTERM), last = 0;
        CHECK(pread(told, &last, sizeof last, 0) >= 0 && kept >= last);
        CHECK_EQUAL(ftruncate(told, 0), 0);
        ends_itself(delegating, SIGTERM);
    }
    is_ended(leaving, SIGTERM);
    ends_itself(aiming, SIGUSR1);
    ends_itself(faulting_beside_a_thread, SIGSEGV);
}

BODY(exiting, start_thread(count_aloud, (void *)(long)told), usleep(5000), _exit(3))

CASE(nor_do_they_at_an_exit) {
    told = open("told", O_RDWR | O_CREAT, 0600);
    for (int round = 0; round < 10; round++) {
        long kept = check_end(start_child(exiting, 0), 0), last = 0;
        CHECK(pread(told, &last, sizeof last, 0) >= 0 && kept >= last);
        CHECK_EQUAL(ftruncate(told, 0), 0);
    }
}

BODY(dumping, setrlimit(RLIMIT_CORE, &(struct rlimit){16 * PAGE, 16 * PAGE}), raise(number))

CASE(a_core_is_dumped) {
    ends_itself(dumping, SIGQUIT);
}

/* For other cases to start, and for a signal from outside. */
CASE(store_and_wait) {
    bool is_alone = fcntl(READY_DESCRIPTOR, F_GETFD) < 0;
    if (is_alone)
        close(lettered_file("file", 1));
    store();
    CHECK_EQUAL(write(is_alone ? STDOUT_FILENO : READY_DESCRIPTOR, "\n", 1), 1);
    pause();
}

static char *waiter[] = {"fatal_signals", "store_and_wait", NULL};

BODY(replacing, *stored = 0, handle(number, note, 0), execv("/proc/self/exe", waiter))

CASE(after_an_exec_or_a_spawn) {
    is_ended(replacing, SIGTERM);
    pid_t child;
    prepare();
    CHECK_EQUAL(posix_spawn(&child, "/proc/self/exe", NULL, NULL, waiter, environ), 0);
    send_when_ready(child, SIGTERM);
    check_end(child, SIGTERM);
}

CASE(a_vfork_childs_end_spares_its_parent) {
    prepare();
    store();
    pid_t child = vfork();
    if (!child) {
        kill(getpid(), SIGTERM);
        _exit(1);
    }
    CHECK_EQUAL(munmap((void *)stored, PAGE), 0);
    check_end(child, SIGTERM);
}

static void *exec_again(void *unused) {
    say_ready();
    usleep(4800);
    execl("/proc/self/exe", "fatal_signals", "store_and_wait", NULL);
    _exit(1);
}

BODY(racing_an_exec, start_thread(exec_again, NULL), pause())

CASE(an_exec_does_not_swallow_the_signal) {
    for (int round = 0; round < 10; round++)
        is_ended(racing_an_exec, SIGTERM);
}

CASE(a_program_outside_gets_the_dispositions_and_the_stores) {
    prepare();
    pid_t child = fork();
    if (!child) {
        store();
        signal(SIGHUP, SIG_IGN);
        execl("/bin/sh", "sh", "-c", "kill -HUP $$; kill -TERM $$", NULL);
        _exit(1);
    }
    check_end(child, SIGTERM);
}

CASE(as_the_first_process) {
    CHECK(getpid() == 1 && raise(SIGTERM) == 0);
    is_ended(sleeping, SIGTERM);
}

CASE(print_the_store) {
    long value = 0;
    CHECK_EQUAL(read(open("file", O_RDONLY), &value, sizeof value), sizeof value);
    printf("%ld\n", value);
}
