/* The victim of loader/family.c. The arguments choose what it does; it prints what it was told. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mqueue.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "meeting.h"

static char **words;
static volatile int count;
static siginfo_t received;

static bool asks(const char *word) {
    for (char **each = words; *each; each++)
        if (!strcmp(*each, word))
            return true;
    return false;
}

static void meet(long word) {
    syscall(SYS_lseek, MEETING_DESCRIPTOR, word, 0);
}

static void record(int signal, siginfo_t *info, void *context) {
    received = *info;
    count++;
}

static void handle(int signal) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = record, .sa_flags = SA_SIGINFO}, NULL);
}

static pid_t child_that_ends(int status) {
    pid_t child = fork();
    if (child == 0)
        _exit(status);
    return child;
}

static pid_t reaped_child(void) {
    pid_t child = child_that_ends(0);
    waitpid(child, NULL, 0);
    return child;
}

static void *tell_id(void *id) {
    *(volatile int *)id = gettid();
    pause();
    return NULL;
}

static int other_thread(void) {
    volatile int id = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, tell_id, (void *)&id);
    while (!id)
        usleep(100);
    return id;
}

static void go_on_in_child(void) {
    int status;
    if (fork() == 0)
        return;
    wait(&status);
    _exit(WEXITSTATUS(status));
}

/* Names the id of a relative, and then makes a process or a thread. */
static void ids(void) {
    pid_t id = asks("sibling") || asks("uncle") ? reaped_child()
               : asks("parents-thread")         ? other_thread()
                                                : getpid();
    if (asks("grandparent") || asks("uncle"))
        go_on_in_child();
    meet(id);
    if (asks("thread")) {
        other_thread();
    } else {
        pid_t child = asks("vfork") ? vfork() : fork();
        if (child == 0)
            _exit(getpid() == id && write(1, "repeated\n", 9));
        if (child < 0)
            exit(3);
    }
    puts("made");
}

static void wrapping(void) {
    sigset_t set, pending;
    pid_t last = reaped_child(), id;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigprocmask(SIG_BLOCK, &set, NULL);
    meet(last);
    if (asks("thread"))
        id = other_thread();
    else if ((id = asks("vfork") ? vfork() : fork()) == 0)
        _exit(0);
    int children = 0;
    while (wait(NULL) > 0)
        children++;
    bool has_signal = sigtimedwait(&set, &received, &(struct timespec){}) > 0;
    printf("fresh %d, children %d, false signal %d\n", id <= last || id > last + 40, children,
           has_signal && received.si_pid != id);
}

static void waiting(void) {
    pid_t stranger = asks("reaped") ? reaped_child() : getppid(), child = child_that_ends(7);
    siginfo_t info;
    meet(stranger);
    if (asks("waitid"))
        waitid(asks("named") ? P_PID : P_ALL, child, &info, WEXITED);
    else
        info.si_pid = waitpid(asks("named") ? child : -1, NULL, 0);
    puts(info.si_pid == child ? "the child" : "a stranger");
}

/* Awaits the signal whose number is the second argument, by the route that it is asked for. */
static void listening(void) {
    int signal = atoi(words[1]);
    struct signalfd_siginfo entry = {};
    sigset_t set, pending;
    timer_t timer;
    sigemptyset(&set);
    sigaddset(&set, signal);
    handle(signal);
    if (asks("cancelled"))
        alarm(100), alarm(0);
    if (asks("unset"))
        timer_create(CLOCK_MONOTONIC, NULL, &timer);
    if (!asks("handler"))
        sigprocmask(SIG_BLOCK, &set, NULL);
    meet(asks("unset") ? (long)timer : getpid());
    if (asks("sigpending"))
        count = sigpending(&pending) == 0 && sigismember(&pending, signal);
    if (asks("sigtimedwait"))
        count = sigtimedwait(&set, &received, &(struct timespec){}) == signal;
    if (asks("signalfd")) {
        count = read(signalfd(-1, &set, SFD_NONBLOCK), &entry, sizeof entry) > 0;
        received.si_pid = entry.ssi_pid;
        received.si_ptr = (void *)entry.ssi_ptr;
    }
    printf("signals %d, from itself %d, value %lx\n", count, received.si_pid == getpid(),
           (long)received.si_ptr);
}

/* One signal is sent. The host then gives it again, to its receiver or to another process. */
static void replaying(void) {
    pid_t parent = getpid();
    handle(SIGRTMIN);
    if (asks("own")) {
        sigqueue(parent, SIGRTMIN, (union sigval){});
    } else if (asks("sender")) {
        pid_t child = fork();
        while (child == 0)
            pause();
        kill(child, SIGRTMIN);
    } else if (asks("vfork-child")) {
        go_on_in_child();
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, SIGRTMIN);
        sigprocmask(SIG_BLOCK, &set, NULL);
        if (vfork() == 0)
            _exit(kill(getppid(), SIGRTMIN));
        if (vfork() != 0)
            _exit(0);
        sigprocmask(SIG_UNBLOCK, &set, NULL);
    } else if (asks("later-child")) {
        kill(0, SIGRTMIN);
        go_on_in_child();
    } else {
        if (fork() == 0)
            _exit(sigqueue(parent, SIGRTMIN, (union sigval){}));
        while (!count)
            usleep(100);
    }
    count = 0;
    for (int i = 0; i < 3; i++)
        meet(0);
    printf("signals %d\n", count);
    fflush(stdout);
    kill(0, asks("sender") ? SIGKILL : 0);
}

static void sending_addresses(void) {
    union sigval value = {.sival_ptr = &received};
    struct sigevent event = {value, SIGUSR1, SIGEV_SIGNAL};
    siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_QUEUE, .si_value = value};
    sigset_t set;
    timer_t timer;
    char name[32];
    handle(SIGUSR1);
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(sigwaitinfo(&set, &info) < 0 || info.si_ptr != &received);
    meet((long)&received);

    int status, kept = 0;
    sigqueue(child, SIGUSR1, value);
    kept += waitpid(child, &status, 0) == child && status == 0;
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL);
    kept += sigwaitinfo(&set, &received) > 0 && received.si_ptr == &received;
    pthread_sigqueue(pthread_self(), SIGUSR1, value);
    kept += sigwaitinfo(&set, &received) > 0 && received.si_ptr == &received;
    syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, getpid(), 0), SIGUSR1, &info, 0);
    kept += sigwaitinfo(&set, &received) > 0 && received.si_ptr == &received;
    info.si_code = SEGV_MAPERR; /* as a crash handler raises its signal again */
    info.si_addr = &received;
    syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGUSR1, &info);
    kept += sigwaitinfo(&set, &received) > 0 && received.si_addr == &received;
    if (asks("queue")) {
        snprintf(name, sizeof name, "/relatives-%d", getpid());
        mqd_t queue = mq_open(name, O_CREAT | O_RDWR, 0600, NULL);
        mq_unlink(name);
        if (mq_notify(queue, &event) == 0 && mq_send(queue, "x", 1, 0) == 0)
            kept += sigwaitinfo(&set, &received) > 0 && received.si_ptr == &received;
    }
    printf("kept %d\n", kept);
}

int main(int argc, char **argv) {
    words = argv + 1;
    void (*run)(void) = asks("ids")         ? ids
                        : asks("wrapping")  ? wrapping
                        : asks("waiting")   ? waiting
                        : asks("listening") ? listening
                        : asks("replaying") ? replaying
                                            : sending_addresses;
    run();
}
