/* vfork, posix_spawn and execve. The program runs itself again, with the case to go on with. */
#include "cases.h"

#include <spawn.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define SELF "/proc/self/exe"
/* A case that only another one runs. */
#define SEQUEL CASE

static volatile int shared_with_vfork_child;

static void ignore_signal(int signal, siginfo_t *info, void *context) {
}

static void go_on_with(char *sequel) {
    execv(SELF, (char *[]){"self", sequel, NULL});
    CHECK(!"exec returned");
}

static void spawn(char *sequel) {
    pid_t child;
    CHECK_EQUAL(posix_spawn(&child, SELF, NULL, NULL, (char *[]){"self", sequel, NULL}, environ),
                0);
    CHECK_EQUAL(wait_status(child, 0), 0);
}

static void note_number(const char *name, long number) {
    char text[32];
    snprintf(text, sizeof text, "%ld", number);
    setenv(name, text, 1);
}

SEQUEL(nothing) {
}

static void prepare_state(void) {
    static char stack[0x10000];
    CHECK_EQUAL(open("/dev/null", O_RDONLY | O_CLOEXEC), 3);
    CHECK_EQUAL(lettered_file("file", 1), 4);
    CHECK_EQUAL(open(SELF, O_RDONLY | O_CLOEXEC), 5);
    CHECK_EQUAL(open(SELF, O_RDONLY), 6);
    handle(SIGUSR1, ignore_signal, 0);
    signal(SIGUSR2, SIG_IGN);
    signal(SIGFPE, SIG_IGN);
    change_mask(SIG_BLOCK, SIGTERM);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    setenv("CARRIED", "over", 1);
    shared_with_vfork_child = 1;
}

SEQUEL(check_state) {
    char magic[4];
    stack_t stack;
    CHECK_FAILS(fcntl(3, F_GETFD), EBADF);
    CHECK_EQUAL(lseek(4, 0, SEEK_CUR), PAGE);
    CHECK_FAILS(fcntl(5, F_GETFD), EBADF);
    CHECK(pread(6, magic, 4, 0) == 4 && memcmp(magic, "\177ELF", 4) == 0);
    CHECK_EQUAL(signal(SIGUSR1, SIG_DFL), SIG_DFL);
    CHECK_EQUAL(raise(SIGUSR2) + kill(getpid(), SIGUSR2) + kill(getpid(), SIGFPE), 0);
    CHECK(is_blocked(SIGTERM) && !is_blocked(SIGINT));
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE);
    CHECK_EQUAL(strcmp(getenv("CARRIED"), "over"), 0);
    CHECK_EQUAL(strcmp((char *)getauxval(AT_EXECFN), SELF), 0);
    CHECK_EQUAL(shared_with_vfork_child, 0);
    CHECK_EQUAL(gettid(), getpid());
}

CASE(exec_keeps_and_resets_what_linux_does) {
    prepare_state();
    go_on_with("check_state");
}

CASE(spawn_keeps_and_resets_the_same) {
    prepare_state();
    spawn("check_state");
    CHECK_EQUAL(fcntl(3, F_GETFD) & fcntl(5, F_GETFD), FD_CLOEXEC);
}

SEQUEL(check_timers) {
    struct itimerval interval;
    struct itimerspec time;
    sigset_t pending;
    CHECK(getitimer(ITIMER_REAL, &interval) == 0 && interval.it_value.tv_sec > 100);
    CHECK_FAILS(syscall(SYS_timer_gettime, 0, &time), EINVAL);
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGTERM));
}

CASE(exec_deletes_posix_timers_but_keeps_alarms_and_pending_signals) {
    timer_t timer;
    CHECK_EQUAL(timer_create(CLOCK_MONOTONIC, NULL, &timer), 0);
    alarm(1000);
    change_mask(SIG_BLOCK, SIGTERM);
    raise(SIGTERM);
    go_on_with("check_timers");
}

static void *spin(void *unused) {
    for (;;)
        shared_with_vfork_child++;
}

static void *block(void *unused) {
    char byte;
    int ends[2];
    pipe(ends);
    read(ends[0], &byte, 1);
    return NULL;
}

static void *echo(void *argument) {
    return argument;
}

SEQUEL(check_alone) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && strncmp(line, "State:", 6) != 0) {
    }
    CHECK(strstr(line, "running"));
    CHECK_EQUAL(getpid(), atol(getenv("PID")));
    CHECK_EQUAL(gettid(), getpid());
    handle(SIGUSR1, ignore_signal, 0);
    CHECK_EQUAL(raise(SIGUSR1), 0);
    CHECK_EQUAL(join_thread(start_thread(echo, (void *)1)), 1);
}

static void *exec_among_threads(void *unused) {
    note_number("PID", getpid());
    start_thread(spin, NULL);
    start_thread(block, NULL);
    usleep(10000);
    go_on_with("check_alone");
    return NULL;
}

CASE(exec_ends_the_other_threads) {
    exec_among_threads(NULL);
}

CASE(a_thread_that_execs_takes_the_process_id) {
    join_thread(start_thread(exec_among_threads, NULL));
}

SEQUEL(count_down) {
    long left = atol(getenv("LEFT"));
    note_number("LEFT", left - 1);
    memset(malloc(MIB), 1, MIB);
    if (left > 0)
        go_on_with("count_down");
    CHECK(resident_size() < 20 * 1024);
}

CASE(many_execs_in_a_row_leak_no_memory) {
    note_number("LEFT", 25);
    go_on_with("count_down");
}

CASE(execveat_runs_a_descriptor) {
    fexecve(open(SELF, O_RDONLY | O_CLOEXEC), (char *[]){"self", "nothing", NULL}, environ);
    CHECK(!"exec returned");
}

SEQUEL(check_large_environment) {
    CHECK_EQUAL(strlen(getenv("LARGE")), 120000);
    CHECK_EQUAL(strcmp(getenv("V999"), "999"), 0);
}

CASE(a_large_environment_arrives_whole) {
    setenv("LARGE", memset(calloc(1, 120001), 'x', 120000), 1);
    for (int i = 0; i < 1000; i++) {
        char name[16];
        snprintf(name, sizeof name, "V%d", i);
        note_number(name, i);
    }
    spawn("check_large_environment");
}

CASE(a_failed_exec_harms_nothing) {
    char *too_long = memset(calloc(1, 200001), 'x', 200000);
    char *many[100] = {};
    for (int i = 0; i < 99; i++)
        many[i] = too_long + 100000;
    int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    CHECK_FAILS(execve("/no/such/program", many + 98, NULL), ENOENT);
    CHECK_FAILS(execve("", many + 98, NULL), ENOENT);
    CHECK_FAILS(syscall(SYS_execve, 8, many, NULL), EFAULT);
    CHECK_FAILS(syscall(SYS_execve, SELF, 8, NULL), EFAULT);
    CHECK_FAILS(execve(SELF, (char *[]){(char *)8, NULL}, NULL), EFAULT);
    CHECK_FAILS(execve(SELF, (char *[]){too_long, NULL}, NULL), E2BIG);
    CHECK_FAILS(execve(SELF, many, NULL), E2BIG);
    CHECK_FAILS(syscall(SYS_execveat, AT_FDCWD, SELF, many + 98, NULL, 1), EINVAL);
    CHECK_EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

CASE(a_vfork_child_shares_memory_but_not_descriptors_or_handlers) {
    int fd = open("/dev/null", O_RDONLY);
    pid_t child = vfork();
    if (child == 0) {
        shared_with_vfork_child = getpid();
        close(fd);
        signal(SIGUSR1, SIG_IGN);
        chdir("/");
        _exit(7);
    }
    CHECK_EQUAL(shared_with_vfork_child, child);
    CHECK_EQUAL(wait_status(child, 0), 7 << 8);
    CHECK_EQUAL(fcntl(fd, F_GETFD), 0);
    CHECK_EQUAL(signal(SIGUSR1, SIG_DFL), SIG_DFL);
    CHECK(strcmp(getcwd(NULL, 0), "/") != 0);
}

CASE(a_vfork_child_may_die_of_a_signal) {
    pid_t child = vfork();
    if (child == 0)
        kill(getpid(), SIGKILL);
    CHECK_EQUAL(wait_status(child, 0), SIGKILL);
    spawn("nothing");
}

CASE(a_vfork_child_may_fork) {
    pid_t child = vfork();
    if (child == 0) {
        pid_t grandchild = fork();
        if (grandchild == 0)
            go_on_with("nothing");
        _exit(wait_status(grandchild, 0) != 0);
    }
    CHECK_EQUAL(wait_status(child, 0), 0);
}

CASE(spawn_reports_a_missing_program) {
    pid_t child;
    CHECK_EQUAL(posix_spawn(&child, "/no/such/program", NULL, NULL, environ, NULL), ENOENT);
    CHECK_FAILS(wait(NULL), ECHILD);
}

SEQUEL(spawn_again) {
    spawn("nothing");
    if (fork() == 0)
        go_on_with("nothing");
    wait(NULL);
}

CASE(a_spawned_program_spawns_and_forks) {
    spawn("spawn_again");
}

static void *spawn_repeatedly(void *unused) {
    for (int i = 0; i < 3; i++)
        spawn("nothing");
    return NULL;
}

CASE(threads_spawn_at_once) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        threads[i] = start_thread(spawn_repeatedly, NULL);
    for (int i = 0; i < 3; i++)
        join_thread(threads[i]);
}

SEQUEL(show_rights) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "Cap", 3) || !strncmp(line + 1, "id:", 3) && strchr("UG", line[0]))
            fputs(line, stdout);
    printf("%d %d\n", prctl(PR_GET_DUMPABLE), prctl(PR_GET_KEEPCAPS));
}

/* Without root's rights, nothing changes. */
CASE(exec_drops_saved_ids_and_kept_capabilities) {
    prctl(PR_SET_KEEPCAPS, 1);
    setresgid(65534, 65534, 0);
    setresuid(65534, 65534, 0);
    go_on_with("show_rights");
}

CASE(spawn_works_after_closing_everything_and_setuid) {
    syscall(SYS_close_range, 3, ~0U, 0);
    setuid(65534);
    spawn("nothing");
}

static void *fork_beside_a_busy_thread(void *done) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK_EQUAL(wait_status(child, 0), 0);
    *(volatile bool *)done = true;
    return NULL;
}

SEQUEL(be_signalled_and_stopped) {
    sigset_t set = set_of(SIGUSR1);
    change_mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    CHECK_EQUAL(sigtimedwait(&set, NULL, &(struct timespec){}), SIGUSR1);
    volatile bool done = false;
    start_thread(fork_beside_a_busy_thread, (void *)&done);
    while (!done) {
    }
}

static pthread_t first_thread;

static void *exec_once_alone(void *path) {
    join_thread(first_thread);
    usleep(50000);
    execv(path, (char *[]){"self", "be_signalled_and_stopped", NULL});
    abort();
}

CASE(exec_after_the_first_thread_has_ended) {
    first_thread = pthread_self();
    start_thread(exec_once_alone, realpath(SELF, NULL));
    pthread_exit(NULL);
}

CASE(a_signal_ends_a_busy_vfork_child_alone) {
    pid_t child = vfork();
    if (child == 0) {
        alarm_every(20000);
        for (;;)
            shared_with_vfork_child++;
    }
    CHECK_EQUAL(wait_status(child, 0), SIGALRM);
}

SEQUEL(show_parent_death_signal) {
    int signal = -1;
    prctl(PR_GET_PDEATHSIG, &signal);
    dprintf(1, "%d\n", signal);
}

static void *start_children_with_and_without_a_death_signal(void *unused) {
    for (int signal = 0; signal <= SIGUSR1; signal += SIGUSR1) {
        pid_t child = vfork();
        if (child == 0) {
            if (signal)
                prctl(PR_SET_PDEATHSIG, signal);
            show_parent_death_signal();
            go_on_with("show_parent_death_signal");
        }
        CHECK_EQUAL(wait_status(child, 0), 0);
    }
    return NULL;
}

CASE(a_threads_vfork_child_has_only_the_death_signal_that_it_sets) {
    join_thread(start_thread(start_children_with_and_without_a_death_signal, NULL));
}

SEQUEL(stop_in_own_group) {
    CHECK_EQUAL(setpgid(0, 0), 0);
    raise(SIGSTOP);
}

CASE(a_childs_group_cannot_be_set_after_its_exec) {
    for (int executes = 1; executes >= 0; executes--) {
        pid_t child = fork();
        if (child == 0)
            executes ? go_on_with("stop_in_own_group") : stop_in_own_group();
        CHECK(WIFSTOPPED(wait_status(child, WUNTRACED)));
        CHECK_FAILS(setpgid(child, getpgrp()), executes ? EACCES : 0);
        kill(child, SIGKILL);
        wait_status(child, 0);
    }
}

SEQUEL(show_own_rights) {
    uid_t real, effective, saved;
    getresuid(&real, &effective, &saved);
    printf("%d %d\n", effective, prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
}

static void *give_up_rights_and_exec(void *changes_user) {
    if (changes_user)
        syscall(SYS_setuid, 65534);
    else
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    go_on_with("show_own_rights");
    return NULL;
}

CASE(exec_keeps_the_user_of_the_calling_thread) {
    join_thread(start_thread(give_up_rights_and_exec, "yes"));
}

CASE(exec_keeps_the_limits_on_the_calling_threads_rights) {
    join_thread(start_thread(give_up_rights_and_exec, NULL));
}

SEQUEL(show_first_threads_state) {
    char path[32], state = 0;
    sprintf(path, "/proc/self/task/%d/stat", getpid());
    CHECK_EQUAL(fscanf(fopen(path, "r"), "%*d %*s %c", &state), 1);
    CHECK_EQUAL(state, 'R');
}

static void *change_every_threads_user_and_exec(void *unused) {
    setgid(65534);
    setuid(65534);
    go_on_with("show_first_threads_state");
    return NULL;
}

CASE(exec_after_a_change_of_all_threads_rights_leaves_no_zombie) {
    join_thread(start_thread(change_every_threads_user_and_exec, NULL));
}
