/* What a fork child inherits, and what it does not. */
#include "probe.h"

#include <fenv.h>
#include <grp.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define NOBODY 65534

#define IN_CHILD(...)                                                                              \
    do {                                                                                           \
        pid_t child = fork();                                                                      \
        CHECK(child >= 0);                                                                         \
        if (child == 0) {                                                                          \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        CHECK_EQUAL(wait_status(child, 0), 0);                                                     \
    } while (0)

static int initialised = 1;
static __thread int per_thread;
static volatile int signals_seen;

static void count_signal(int signal, siginfo_t *info, void *context) {
    signals_seen++;
}

CASE(memory_is_copied_and_not_shared) {
    char *large = memset(malloc(8 * MIB), 'h', 8 * MIB);
    char *small = strdup("small");
    char local[64] = "local";
    initialised = per_thread = 2;
    IN_CHILD(CHECK(filled_with(large, 8 * MIB, 'h')); CHECK_EQUAL(strcmp(small, "small"), 0);
             CHECK_EQUAL(strcmp(local, "local"), 0); CHECK_EQUAL(initialised + per_thread, 4);
             initialised = large[0] = 3; free(small));
    CHECK_EQUAL(initialised, 2);
    CHECK_EQUAL(large[0], 'h');
}

CASE(rights_and_hidden_contents_are_kept) {
    char *pages = memset(map_anonymous(3 * PAGE, READ_WRITE), 0xc3, 3 * PAGE);
    mprotect(pages, PAGE, PROT_NONE);
    mprotect(pages + PAGE, PAGE, PROT_READ | PROT_EXEC);
    IN_CHILD(CHECK_EQUAL(probe(READ, pages), SEGV_ACCERR);
             CHECK_EQUAL(probe(WRITE, pages + PAGE), SEGV_ACCERR);
             CHECK_EQUAL(probe(EXECUTE, pages + PAGE), 0);
             CHECK_EQUAL(probe(EXECUTE, pages + 2 * PAGE), SEGV_ACCERR);
             mprotect(pages, PAGE, PROT_READ); CHECK(filled_with(pages, PAGE, 0xc3)));
    CHECK_EQUAL(probe(READ, pages), SEGV_ACCERR);
}

CASE(a_private_file_mapping_keeps_its_changes) {
    char *pages = mmap(NULL, 3 * PAGE, READ_WRITE, MAP_PRIVATE, lettered_file("file", 3), 0);
    memset(pages + PAGE, 0, PAGE);
    IN_CHILD(CHECK(filled_with(pages, PAGE, 'a')); CHECK(filled_with(pages + PAGE, PAGE, 0)));
}

CASE(a_huge_reservation_costs_nothing) {
    char *memory = mmap(NULL, 64 * GIB, READ_WRITE, ANONYMOUS | MAP_NORESERVE, -1, 0);
    memory[33 * GIB] = 1;
    IN_CHILD(CHECK_EQUAL(memory[33 * GIB], 1); CHECK_EQUAL(memory[5 * GIB], 0));
}

CASE(advice_about_fork_is_followed) {
    char *pages = memset(map_anonymous(2 * PAGE, READ_WRITE), 1, 2 * PAGE);
    CHECK_EQUAL(madvise(pages, PAGE, MADV_WIPEONFORK), 0);
    CHECK_EQUAL(madvise(pages + PAGE, PAGE, MADV_DONTFORK), 0);
    IN_CHILD(CHECK(filled_with(pages, PAGE, 0));
             CHECK_EQUAL(probe(READ, pages + PAGE), SEGV_MAPERR));
}

CASE(ids_are_the_childs_own) {
    pid_t parent = getpid();
    IN_CHILD(CHECK_EQUAL(getppid(), parent); CHECK(getpid() != parent);
             CHECK_EQUAL(gettid(), getpid()));
}

CASE(the_rounding_mode_is_inherited) {
    fesetround(FE_UPWARD);
    IN_CHILD(CHECK_EQUAL(fegetround(), FE_UPWARD));
}

CASE(random_numbers_differ) {
    long *numbers = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    getrandom(&numbers[0], 8, 0);
    IN_CHILD(getrandom(&numbers[1], 8, 0));
    getrandom(&numbers[2], 8, 0);
    CHECK(numbers[1] != 0 && numbers[1] != numbers[2]);
}

CASE(descriptors_share_their_offset) {
    int fd = lettered_file("file", 1);
    IN_CHILD(CHECK_EQUAL(lseek(fd, 5, SEEK_SET), 5));
    CHECK_EQUAL(lseek(fd, 0, SEEK_CUR), 5);
}

CASE(handlers_and_the_mask_are_inherited_but_not_pending_signals) {
    handle(SIGUSR1, count_signal, 0);
    change_mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    IN_CHILD(CHECK(is_blocked(SIGUSR1)); change_mask(SIG_UNBLOCK, SIGUSR1);
             CHECK_EQUAL(signals_seen, 0); kill(getpid(), SIGUSR1); CHECK_EQUAL(signals_seen, 1));
    change_mask(SIG_UNBLOCK, SIGUSR1);
    CHECK_EQUAL(signals_seen, 1);
}

CASE(a_signal_sent_at_once_reaches_the_child) {
    handle(SIGUSR1, count_signal, 0);
    pid_t child = fork();
    while (child == 0 && !signals_seen)
        usleep(1000);
    if (child == 0)
        _exit(7);
    kill(child, SIGUSR1);
    CHECK_EQUAL(wait_status(child, 0), 7 << 8);
}

static void fork_in_handler(int signal, siginfo_t *info, void *context) {
    signals_seen = fork();
}

CASE(a_child_returns_from_the_handler_that_forked) {
    handle(SIGUSR1, fork_in_handler, 0);
    raise(SIGUSR1);
    if (signals_seen == 0)
        _exit(7);
    CHECK_EQUAL(wait_status(signals_seen, 0), 7 << 8);
}

CASE(forks_survive_a_storm_of_signals) {
    handle(SIGALRM, count_signal, SA_RESTART);
    alarm_every(500);
    for (int i = 0; i < 5; i++)
        IN_CHILD(CHECK_EQUAL(initialised, 1));
    alarm_every(0);
}

static volatile long first_count, second_count;

static void *count_forever(void *unused) {
    for (;;) {
        first_count++;
        second_count++;
        if (first_count % 1000 == 0)
            munmap(memset(map_anonymous(PAGE, READ_WRITE), 1, PAGE), PAGE);
    }
}

static void *sleep_undisturbed(void *unused) {
    CHECK_EQUAL(poll(NULL, 0, -1), 0);
    return NULL;
}

static void *fork_repeatedly(void *unused) {
    for (int i = 0; i < 4; i++)
        IN_CHILD(CHECK(first_count - second_count <= 1 && second_count <= first_count);
                 CHECK_EQUAL(gettid(), getpid()); map_anonymous(PAGE, READ_WRITE)[0] = 1);
    return NULL;
}

CASE(the_snapshot_shows_one_moment_while_threads_run) {
    start_thread(count_forever, NULL);
    start_thread(sleep_undisturbed, NULL);
    pthread_t other_forker = start_thread(fork_repeatedly, NULL);
    fork_repeatedly(NULL);
    join_thread(other_forker);
}

CASE(threads_rest_although_no_signal_can_be_queued) {
    CHECK_EQUAL(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}), 0);
    start_thread(count_forever, NULL);
    while (!second_count)
        usleep(100);
    fork_repeatedly(NULL);
}

static void *echo(void *argument) {
    return argument;
}

static void *fork_and_start_threads(void *unused) {
    IN_CHILD(for (long i = 0; i < 3; i++)
                 CHECK_EQUAL(join_thread(start_thread(echo, (void *)i)), i));
    return NULL;
}

CASE(the_child_of_a_thread_starts_threads) {
    join_thread(start_thread(fork_and_start_threads, NULL));
}

static void descend(int generations) {
    if (generations > 0)
        IN_CHILD(descend(generations - 1));
}

CASE(children_fork_again) {
    descend(6);
}

CASE(an_orphan_carries_on) {
    int ends[2];
    char byte;
    pipe(ends);
    IN_CHILD(pid_t parent = getpid(); if (fork() == 0) {
        while (getppid() == parent)
            usleep(1000);
        IN_CHILD(write(ends[1], "x", 1));
    });
    close(ends[1]);
    CHECK_EQUAL(read(ends[0], &byte, 1), 1);
}

CASE(fork_works_after_closing_everything) {
    IN_CHILD(for (int fd = 0; fd < 2048; fd++) close(fd); syscall(SYS_close_range, 0, ~0U, 0);
             IN_CHILD(CHECK_EQUAL(open("/dev/null", O_RDONLY), 0)));
}

CASE(fork_works_with_no_descriptor_to_spare) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 16;
    setrlimit(RLIMIT_NOFILE, &limit);
    while (dup(0) >= 0) {
    }
    IN_CHILD(CHECK_FAILS(dup(0), EMFILE));
}

/* Without root's rights the first three calls fail, and the case shows less. */
CASE(fork_works_after_chroot_and_setuid) {
    chroot(".");
    setgroups(0, NULL);
    setuid(NOBODY);
    uid_t user = getuid();
    IN_CHILD(CHECK_EQUAL(getuid(), user); descend(1));
    CHECK_FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
}

CASE(a_reaper_that_drops_its_rights_has_only_its_own_children) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    setuid(NOBODY);
    descend(1);
    CHECK_FAILS(wait(NULL), ECHILD);
}

CASE(a_refused_fork_leaves_no_child) {
    setuid(NOBODY);
    setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0});
    CHECK_FAILS(fork(), EAGAIN);
    CHECK_FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
}

CASE(clone3_lets_no_ordinary_user_choose_an_id) {
    pid_t id = 1;
    struct clone_args request = {.set_tid = (uintptr_t)&id};
    setuid(65534);
    CHECK_FAILS(syscall(SYS_clone3, &request, sizeof request), EINVAL);
    request.set_tid_size = 1;
    CHECK_FAILS(syscall(SYS_clone3, &request, sizeof request), EPERM);
}

CASE(clone3_gives_a_pidfd_and_sets_both_ids) {
    int pidfd = -1;
    pid_t in_parent = 0, in_child = 0;
    struct clone_args request = {
        .flags = CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID,
        .pidfd = (uintptr_t)&pidfd,
        .parent_tid = (uintptr_t)&in_parent,
        .child_tid = (uintptr_t)&in_child,
        .exit_signal = SIGCHLD,
    };
    pid_t child = syscall(SYS_clone3, &request, sizeof request);
    if (child == 0)
        _exit(in_child == getpid() ? 7 : 1);
    siginfo_t info;
    CHECK_EQUAL(in_parent, child);
    CHECK_EQUAL(pidfd, 3);
    CHECK_EQUAL(waitid(P_PIDFD, pidfd, &info, WEXITED), 0);
    CHECK_EQUAL(info.si_status, 7);
}

CASE(the_parent_sees_stops_and_fatal_signals) {
    pid_t child = fork();
    if (child == 0) {
        raise(SIGSTOP);
        pause();
    }
    CHECK(WIFSTOPPED(wait_status(child, WUNTRACED)));
    kill(child, SIGCONT);
    CHECK(WIFCONTINUED(wait_status(child, WCONTINUED)));
    kill(child, SIGTERM);
    CHECK_EQUAL(wait_status(child, 0), SIGTERM);
}
