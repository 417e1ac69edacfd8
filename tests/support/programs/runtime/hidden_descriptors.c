/* The loader's own descriptors must look closed, and survive whatever the program does. */
#include "cases.h"

#include <dirent.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define HIGH 1100

static void check_fork_works(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(munmap(memset(map_anonymous(4 * MIB, READ_WRITE), 1, 4 * MIB), 4 * MIB));
    CHECK_EQUAL(wait_status(child, 0), 0);
    CHECK_EQUAL(munmap(memset(map_anonymous(4 * MIB, READ_WRITE), 1, 4 * MIB), 4 * MIB), 0);
}

static void raise_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

CASE(every_other_descriptor_is_closed) {
    struct stat status;
    for (int fd = 3; fd < HIGH; fd++) {
        CHECK_FAILS(fcntl(fd, F_GETFD), EBADF);
        CHECK_FAILS(fstat(fd, &status), EBADF);
        CHECK_FAILS(dup(fd), EBADF);
        CHECK_FAILS(dup2(fd, 3), EBADF);
        CHECK_FAILS(close(fd), EBADF);
    }
    check_fork_works();
}

CASE(none_is_listed) {
    const char *folders[] = {"/proc/self/fd", "/proc/self/fdinfo", "/dev/fd"};
    for (int i = 0; i < 3; i++) {
        DIR *folder = opendir(folders[i]);
        for (struct dirent *entry; (entry = readdir(folder));)
            puts(entry->d_name);
        closedir(folder);
    }
}

CASE(every_number_can_be_taken) {
    raise_limit();
    for (int fd = 3; fd < HIGH; fd++)
        CHECK_EQUAL(fd % 2 ? dup2(1, fd) : dup3(1, fd, O_CLOEXEC), fd);
    check_fork_works();
    for (int fd = 1000; fd < HIGH; fd++)
        CHECK_EQUAL(write(fd, ".", 1), 1);
}

CASE(children_start_with_no_descriptor_free) {
    raise_limit();
    for (int round = 0; round < 3; round++) {
        while (dup(1) >= 0)
            continue;
        check_fork_works();
        while (dup(1) >= 0)
            continue;
        pid_t child = vfork();
        if (child == 0)
            _exit(0);
        CHECK_EQUAL(wait_status(child, 0), 0);
    }
}

static volatile int latest_descriptor = -1;

static void *close_the_latest(void *unused) {
    for (;; sched_yield()) {
        int fd = latest_descriptor;
        sched_yield();
        close(fd);
    }
}

CASE(threads_close_a_number_twice_while_it_is_opened_again) {
    start_thread(close_the_latest, NULL);
    start_thread(close_the_latest, NULL);
    for (int round = 0; round < 8000; round++) {
        int shared = latest_descriptor = eventfd(0, 0);
        sched_yield();
        latest_descriptor = -1;
        close(shared);
        int first = eventfd(0, 0), second = eventfd(0, 0);
        CHECK(shared >= 0 && first >= 0 && second >= 0);
        close(first);
        close(second);
    }
}

static void *take_high_numbers(void *source) {
    for (int i = 0;; i++) {
        int fd = 1008 + i % 16;
        if (dup2((long)source, fd) == fd)
            close(fd);
    }
}

CASE(a_thread_takes_their_numbers_during_a_fork) {
    start_thread(take_high_numbers, (void *)(long)open("/dev/null", O_RDWR));
    for (int i = 0; i < 20; i++)
        check_fork_works();
}

CASE(close_range_closes_around_them) {
    raise_limit();
    dup2(1, 900);
    dup2(1, HIGH);
    CHECK_EQUAL(syscall(SYS_close_range, 3, ~0U, 0), 0);
    CHECK_FAILS(close(900), EBADF);
    CHECK_FAILS(close(HIGH), EBADF);
    check_fork_works();
}

static void *keep_closing(void *number) {
    for (;;)
        close((long)number);
}

CASE(a_thread_closes_a_number_as_it_is_given_out) {
    long number = dup(1);
    close(number);
    start_thread(keep_closing, (void *)number);
    for (int round = 0; round < 30000; round++) {
        int fd = round % 2 ? dup(1) : open("/dev/null", O_RDONLY);
        CHECK(fd >= number);
        if (fd != number)
            close(fd);
    }
}
