/* Processes that share an open file. Each case works on files in the working directory. */
#define _GNU_SOURCE
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include "cases.h"

enum { WORKERS = 3, RECORDS = 200 };

static int file_with(const char *name, const char *text) {
    int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(pwrite(fd, text, strlen(text), 0) == (long)strlen(text));
    return fd;
}

static long position(int fd) {
    return lseek(fd, 0, SEEK_CUR);
}

static void await_children(void) {
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
}

#define IN_CHILD(condition)                                                                        \
    do {                                                                                           \
        if (!fork())                                                                               \
            _exit(!(condition));                                                                   \
        await_children();                                                                          \
    } while (0)

static void check_content(int fd, const char *expected) {
    char text[64] = "";
    CHECK(pread(fd, text, sizeof text - 1, 0) >= 0 && !strcmp(text, expected));
}

CASE(every_call_sees_a_childs_move) {
    int fd = file_with("file", "0123456789"), copy = file_with("copy", ""), unread;
    char byte;
    IN_CHILD(lseek(fd, 2, SEEK_SET) == 2);
    CHECK(read(fd, &byte, 1) == 1 && byte == '2');
    IN_CHILD(read(fd, &byte, 1) == 1 && byte == '3');
    CHECK(ioctl(fd, FIONREAD, &unread) == 0 && unread == 6);
    IN_CHILD(sendfile(copy, fd, NULL, 2) == 2);
    CHECK(copy_file_range(fd, NULL, copy, NULL, 1, 0) == 1);
    int ends[2];
    CHECK(pipe(ends) == 0);
    IN_CHILD(splice(fd, NULL, ends[1], NULL, 1, 0) == 1);
    CHECK(write(fd, "x", 1) == 1);
    IN_CHILD(pwrite(fd, "y", 1, 0) == 1 && position(copy) == 3);
    CHECK(position(fd) == 9);
    check_content(fd, "y1234567x9");
    check_content(copy, "456");
}

CASE(a_lock_starts_at_the_shared_position) {
    int fd = file_with("file", "0123456789");
    IN_CHILD(lseek(fd, 5, SEEK_SET) == 5);
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_start = 1, .l_len = 2};
    CHECK(fcntl(fd, F_SETLK, &range) == 0);
    IN_CHILD(fcntl(fd, F_GETLK, &range) == 0 && range.l_type == F_WRLCK && range.l_start == 6);
}

CASE(status_flags_are_shared) {
    int fd = file_with("file", "old");
    IN_CHILD(fcntl(fd, F_SETFL, O_APPEND) == 0);
    CHECK(write(fd, "new", 3) == 3);
    check_content(fd, "oldnew");
    IN_CHILD(fcntl(fd, F_SETFL, 0) == 0);
    CHECK(!(fcntl(fd, F_GETFL) & O_APPEND));
}

CASE(a_file_opened_to_overwrite_is_not_appended_to) {
    int fd = open("file", O_WRONLY | O_CREAT | O_TRUNC, 0600), other = open("file", O_RDWR);
    CHECK(write(other, "other", 5) == 5 && write(fd, "12", 2) == 2);
    check_content(other, "12her");
}

CASE(a_sealed_memory_file_is_shared) {
    int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
    CHECK(write(fd, "text", 4) == 4);
    CHECK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0);
    IN_CHILD(lseek(fd, 1, SEEK_SET) == 1);
    CHECK(position(fd) == 1);
}

static void *write_records(void *fd) {
    for (int i = 0; i < RECORDS; i++)
        CHECK(write((int)(long)fd, &i, sizeof i) == sizeof i);
    return NULL;
}

CASE(writers_and_readers_at_once_lose_and_repeat_nothing) {
    int fd = file_with("file", ""), ends[2], record, counts[RECORDS] = {};
    for (int i = 0; i < WORKERS; i++) {
        if (!fork()) {
            pthread_t thread;
            CHECK(pthread_create(&thread, NULL, write_records, (void *)(long)fd) == 0);
            write_records((void *)(long)fd);
            _exit(pthread_join(thread, NULL));
        }
    }
    await_children();
    CHECK_EQUAL(position(fd), 2 * WORKERS * RECORDS * sizeof record);
    CHECK(lseek(fd, 0, SEEK_SET) == 0 && pipe(ends) == 0);
    for (int i = 0; i < WORKERS; i++) {
        if (!fork()) {
            while (read(fd, &record, sizeof record) > 0)
                CHECK(write(ends[1], &record, sizeof record) > 0);
            _exit(0);
        }
    }
    close(ends[1]);
    while (read(ends[0], &record, sizeof record) > 0)
        counts[record]++;
    await_children();
    for (int i = 0; i < RECORDS; i++)
        CHECK(counts[i] == 2 * WORKERS);
}

CASE(a_killed_reader_keeps_nobody_waiting) {
    static char bytes[1 << 20];
    int fd = file_with("file", "");
    CHECK(write(fd, bytes, sizeof bytes) == sizeof bytes);
    for (int round = 0; round < 5; round++) {
        CHECK(lseek(fd, 1, SEEK_SET) == 1);
        pid_t child = fork();
        while (!child)
            CHECK(lseek(fd, 0, SEEK_SET) == 0 && read(fd, bytes, sizeof bytes) > 0);
        while (position(fd) == 1)
            ;
        usleep(3000);
        CHECK(kill(child, SIGKILL) == 0 && position(fd) % sizeof bytes == 0);
        CHECK(wait(NULL) == child);
    }
}

static void spawn_case(const char *name, int output) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    char *words[] = {"positions", (char *)name, NULL};
    CHECK(posix_spawn(NULL, "/proc/self/exe", &actions, NULL, words, environ) == 0);
}

/* Each round takes a slot, so the rounds come upon all that are free. */
CASE(files_come_and_go_around_the_output) {
    CHECK(write(STDOUT_FILENO, "a", 1) == 1);
    for (int round = 1; round < 12; round++) {
        int fd = file_with("passing", "");
        IN_CHILD(lseek(fd, round, SEEK_SET) == round);
        CHECK(position(fd) == round && close(fd) == 0);
    }
    IN_CHILD(write(STDOUT_FILENO, "b", 1) == 1);
    CHECK(write(STDOUT_FILENO, "c", 1) == 1);
    _exit(0);
}

CASE(a_spawned_program_shares_a_close_on_exec_file_that_it_was_given) {
    int fd = open("file", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    CHECK(write(fd, "<", 1) == 1);
    spawn_case("files_come_and_go_around_the_output", fd);
    await_children();
    CHECK(write(fd, ">", 1) == 1);
    check_content(fd, "<abc>");
}

CASE(a_position_outlives_the_process_that_shared_it) {
    int fd = file_with("file", ""), ends[2];
    CHECK(pipe(ends) == 0);
    if (!fork()) {
        spawn_case("files_come_and_go_around_the_output", open("file", O_WRONLY));
        _exit(0);
    }
    close(ends[1]);
    await_children();
    for (int round = 0; round < 12; round++) {
        int other = file_with("other", "");
        IN_CHILD(write(other, "x", 1) == 1);
        CHECK(position(other) == 1 && close(other) == 0);
    }
    CHECK(read(ends[0], &(char){0}, 1) == 0);
    check_content(fd, "abc");
}

CASE(a_vfork_child_and_an_exec_in_place_share_it) {
    int fd = file_with("file", "");
    if (!vfork())
        _exit(write(fd, "v", 1) != 1);
    if (!fork()) {
        dup2(fd, STDOUT_FILENO);
        execl("/proc/self/exe", "positions", "files_come_and_go_around_the_output", NULL);
        _exit(1);
    }
    await_children();
    CHECK(write(fd, ".", 1) == 1);
    check_content(fd, "vabc.");
}

CASE(the_program_cannot_close_or_replace_what_carries_it) {
    int fd = file_with("file", "");
    IN_CHILD(write(fd, "a", 1) == 1);
    for (int other = 1000; other < 1024; other++)
        CHECK(dup2(STDERR_FILENO, other) == other);
    CHECK(close_range(fd + 1, ~0U, 0) == 0);
    IN_CHILD(write(fd, "b", 1) == 1);
    CHECK(position(fd) == 2);
}
