/* Ids and signals where the kernel's ids are small, and come round again. */
#include "cases.h"

#include <sched.h>

static volatile int count;

static void add_one(int signal, siginfo_t *info, void *context) {
    count++;
}

/* Runs as the first process of a namespace, whose next id it may therefore set. */
CASE(a_server_keeps_forking_while_ids_wrap_round) {
    CHECK_EQUAL(getpid(), 1);
    handle(SIGCHLD, add_one, SA_RESTART);
    for (int i = 1; i <= 2500; i++) {
        pid_t child = i % 10 ? vfork() : fork();
        if (child == 0)
            _exit(0);
        CHECK_EQUAL(wait_status(child, 0), 0);
        CHECK_EQUAL(count, i);
        if (i % 700 == 0 || i == 1499) {
            int fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
            CHECK(write(fd, "1", 1) == 1 && close(fd) == 0);
        }
    }
}

CASE(the_first_process_of_a_new_namespace_gets_signals_and_orphans) {
    sigset_t set = set_of(SIGUSR1);
    siginfo_t info;
    handle(SIGUSR1, add_one, 0);
    change_mask(SIG_BLOCK, SIGUSR1);
    CHECK_EQUAL(unshare(CLONE_NEWPID), 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK_EQUAL(getpid(), 1);
        CHECK(sigwaitinfo(&set, &info) == SIGUSR1 && info.si_pid == 0);
        if (fork() == 0)
            _exit(fork() < 0);
        while (wait(NULL) > 0)
            count++;
        _exit(count != 2);
    }
    CHECK_EQUAL(kill(child, SIGUSR1), 0);
    CHECK_EQUAL(wait_status(child, 0), 0);
}
