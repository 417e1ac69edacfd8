/* racer FIRST SECOND ROUNDS SEED FATAL_PERCENT [FILE]
 *
 * In each round a new process has two threads do FIRST and SECOND at nearly the same moment, while
 * its whole group gets signals. With SECOND `none` it has one thread. In FATAL_PERCENT of the
 * rounds the signal is one that ends whoever has lost its handler. The process stores to FILE
 * without syncing, and the store must outlast it. Prints "ok", or what went wrong. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "dice.h"

#define HANG_SECONDS 40
#define REPEATS 2
#define OUTSIDE_PROGRAM "/bin/true"

enum { EXECUTED = 7, EXITED, FINISHED, CHILD_RAN, BROKEN };

static char **words, own_path[4096];
static long round_number;
static int storm_signal, lifeline;
static bool an_exec_races;
static pthread_barrier_t start;

static void require(bool holds, const char *what) {
    if (holds)
        return;
    dprintf(1, "round %ld: %s (errno %d)\n", round_number, what, errno);
    _exit(BROKEN);
}

static void *nothing(void *argument) {
    return argument;
}

static void on_signal(int signal) {
}

static bool died_of(int status, int signal) {
    return WIFSIGNALED(status) && WTERMSIG(status) == signal;
}

static void await_child(pid_t child) {
    int status;
    require(child > 0, "no child was made");
    require(waitpid(child, &status, 0) == child, "the child is lost");
    require(status == CHILD_RAN << 8 || died_of(status, SIGINT), "the child ended badly");
}

static void do_exec(void) {
    execl(own_path, "executed", NULL);
    require(false, "exec failed");
}

static void do_exec_outside(void) {
    execl(OUTSIDE_PROGRAM, OUTSIDE_PROGRAM, NULL);
    require(false, "exec failed");
}

static void do_exit(void) {
    _exit(EXITED);
}

static void do_die(void) {
    kill(getpid(), SIGTERM);
    for (;;)
        pause();
}

static void do_leave(void) {
    pthread_exit(NULL);
}

static void do_fork(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(CHILD_RAN);
    await_child(child);
}

static void do_spawn(void) {
    pid_t child;
    errno = posix_spawn(&child, own_path, NULL, NULL, (char *[]){"spawned", NULL}, NULL);
    await_child(errno ? -1 : child);
}

static void use_memory(void) {
    size_t size = 16 * 4096;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "mmap failed");
    memset(pages, 1, size);
    munmap(pages, size);
}

/* The child takes locks that it shares with its parent's threads. */
static void do_vfork(void) {
    pid_t child = vfork();
    if (child == 0) {
        use_memory();
        _exit(CHILD_RAN);
    }
    await_child(child);
}

/* Linux refuses a new thread while another is in an exec. */
static void do_thread(void) {
    pthread_t thread;
    while ((errno = pthread_create(&thread, NULL, nothing, NULL)))
        require(errno == EAGAIN && an_exec_races, "no thread was made");
    pthread_join(thread, NULL);
}

static void do_nap(void) {
    for (int i = 0; i < 10; i++)
        usleep(10);
}

static const struct action {
    const char *name;
    void (*run)(void);
    int status; /* of the process, if this ends it; or -1 */
} actions[] = {
    {"exec", do_exec, EXECUTED << 8},
    {"outside", do_exec_outside, 0},
    {"exit", do_exit, EXITED << 8},
    {"die", do_die, SIGTERM},
    {"leave", do_leave, -1},
    {"fork", do_fork, -1},
    {"spawn", do_spawn, -1},
    {"vfork", do_vfork, -1},
    {"thread", do_thread, -1},
    {"nap", do_nap, -1},
    {"none", NULL, -1},
};

static struct side {
    const struct action *action;
    long delay;
} sides[2];
static int sides_at_work;

static bool process_is_ended(void) {
    return sides[0].action->status >= 0 || sides[1].action->status >= 0;
}

static void finish_side(void *unused) {
    if (!__atomic_sub_fetch(&sides_at_work, 1, __ATOMIC_SEQ_CST) && !process_is_ended())
        _exit(FINISHED);
}

static void *run_side(void *argument) {
    const struct side *side = argument;
    pthread_barrier_wait(&start);
    if (side->delay)
        usleep(side->delay);
    pthread_cleanup_push(finish_side, NULL);
    for (int i = 0; i < REPEATS || process_is_ended(); i++)
        side->action->run();
    pthread_cleanup_pop(true);
    for (;;)
        pause();
}

static void *keep_busy(void *unused) {
    for (;; usleep(50)) {
        use_memory();
        require(write(lifeline, "", 1) == 1, "the pipe took no byte");
    }
}

/* Through a mapping, unless a fork would be refused for that. */
static void store_round_number(const char *path) {
    int fd = open(path, O_RDWR);
    require(fd >= 0, "the file did not open");
    if (sides[0].action->run == do_fork || sides[1].action->run == do_fork) {
        require(write(fd, &round_number, sizeof round_number) > 0, "the file took no write");
        return;
    }
    long *stored = mmap(NULL, sizeof *stored, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(stored != MAP_FAILED, "the file was not mapped");
    *stored = round_number;
}

static void run_round(struct dice *dice, const char *path) {
    pthread_t thread;
    int count = sides_at_work = sides[1].action->run ? 2 : 1;
    int first_threads_side = count == 2 ? roll(dice, 3) : 0; /* 2 for neither */
    if (path)
        store_round_number(path);
    pthread_barrier_init(&start, NULL, count);
    if (count == 2 && one_in(dice, 2))
        pthread_create(&thread, NULL, keep_busy, NULL);
    for (int i = 0; i < count; i++) {
        sides[i].delay = one_in(dice, 3) ? 0 : roll(dice, 4ULL << roll(dice, 11));
        if (i != first_threads_side)
            pthread_create(&thread, NULL, run_side, &sides[i]);
    }
    if (first_threads_side < count)
        run_side(&sides[first_threads_side]);
    if (one_in(dice, 4))
        pthread_exit(NULL);
    for (;;)
        pause();
}

/* What an exec leaves must be a whole process. */
static int after_exec(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    require(gettid() == getpid(), "the thread is not the first");
    raise(SIGUSR1);
    while (sigwaitinfo(&set, NULL) != SIGUSR1) {
    }
    do_thread();
    return EXECUTED;
}

_Noreturn static void fail(const char *what, int status) {
    dprintf(1, "%s beside %s, seed %s, round %ld: %s (status %#x)\n", words[1], words[2], words[4],
            round_number, what, status);
    kill(0, SIGKILL);
    abort();
}

/* Every process of the round has the pipe, so this also waits for orphans. */
static void signal_until_closed(int reading_end, struct dice *dice) {
    time_t deadline = time(NULL) + HANG_SECONDS;
    uint64_t longest_gap = 200000ULL << roll(dice, 5);
    for (char bytes[4096];; longest_gap += longest_gap < 50000000 ? longest_gap / 50 : 0) {
        if (time(NULL) > deadline)
            fail("it hung", 0);
        kill(0, storm_signal);
        struct timespec gap = {.tv_nsec = longest_gap / 2 + roll_word(dice) % (longest_gap / 2)};
        struct pollfd closed = {.fd = reading_end};
        ppoll(&closed, 1, &gap, NULL);
        if (read(reading_end, bytes, sizeof bytes) == 0)
            return;
    }
}

static bool is_possible(int status) {
    if (!process_is_ended())
        return status == FINISHED << 8;
    return status == sides[0].action->status || status == sides[1].action->status ||
           (an_exec_races && died_of(status, SIGINT));
}

static void supervise_round(struct dice *dice, const char *path) {
    int ends[2], status;
    require(pipe2(ends, 0) == 0 && fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0, "no pipe");
    lifeline = ends[1];
    pid_t child = fork();
    if (child == 0)
        run_round(dice, path);
    require(child > 0, "fork failed");
    close(lifeline);
    signal_until_closed(ends[0], dice);
    close(ends[0]);
    if (waitpid(child, &status, 0) != child || !is_possible(status))
        fail("it ended in a way that it cannot", status);
    long stored;
    int fd = path ? open(path, O_RDONLY) : -1;
    if (path && (read(fd, &stored, sizeof stored) != sizeof stored || stored != round_number))
        fail("its store is lost", status);
    if (path)
        close(fd);
}

static const struct action *action_named(const char *name) {
    for (size_t i = 0; i < sizeof actions / sizeof *actions; i++)
        if (!strcmp(actions[i].name, name))
            return &actions[i];
    abort();
}

int main(int count, char **arguments) {
    if (count == 1)
        return strcmp(arguments[0], "executed") ? CHILD_RAN : after_exec();
    words = arguments;
    require(readlink("/proc/self/exe", own_path, sizeof own_path - 1) > 0, "it has no path");
    const char *path = arguments[6];
    require(getpgrp() == getpid() || setpgid(0, 0) == 0, "it has no group of its own");
    for (int i = 0; i < 2; i++) {
        sides[i].action = action_named(arguments[1 + i]);
        an_exec_races |= sides[i].action->run == do_exec || sides[i].action->run == do_exec_outside;
    }
    signal(SIGINT, on_signal);
    signal(SIGWINCH, on_signal);
    if (path) {
        int fd = creat(path, 0600);
        require(write(fd, &round_number, sizeof round_number) > 0 && !close(fd), "no file");
    }
    for (round_number = 1; round_number <= atol(arguments[3]); round_number++) {
        struct dice dice = {.state = atol(arguments[4]) << 32 | round_number};
        storm_signal = (int)roll(&dice, 100) < atoi(arguments[5]) ? SIGINT : SIGWINCH;
        supervise_round(&dice, path);
    }
    puts("ok");
}
