/* Takes each argument as a step, "PROCESS VERB OPERAND...", in the working directory. It prints the
 * step before it starts, and "done" when it has ended. With no argument, it prints all that the
 * directory holds. tests/support/power_cut/promises.py reads both. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK 4096
#define SLOTS 4
#define PROCESSES 3

static struct {
    int fd;
    char *mapping;
    size_t mapped;
} slots[SLOTS];

static struct {
    pid_t id;
    int channel;
} processes[PROCESSES];

static long must(long result, const char *what) {
    if (result < 0)
        err(1, "%s", what);
    return result;
}

/* The size, and then each block that is not all zeros. */
static void print_content(int fd, const char *path) {
    static const unsigned char zeros[BLOCK];
    static unsigned char data[64 * BLOCK];
    struct stat status;
    must(fstat(fd, &status), path);
    printf(" %ld", status.st_size);
    long offset = 0;
    for (long count; (count = must(pread(fd, data, sizeof data, offset), path)); offset += count) {
        memset(data + count, 0, -count & (BLOCK - 1));
        for (long at = 0; at < count; at += BLOCK) {
            if (!memcmp(data + at, zeros, BLOCK))
                continue;
            printf(" %ld ", (offset + at) / BLOCK);
            for (int index = 0; index < 2 * BLOCK; index++)
                putchar_unlocked("0123456789abcdef"[data[at + index / 2] >> (~index & 1) * 4 & 15]);
        }
    }
    if (offset != status.st_size)
        errx(1, "%s has %ld bytes, but its size is %ld", path, offset, status.st_size);
    putchar('\n');
}

static void show(const char *directory) {
    struct dirent **entries;
    int count = must(scandir(directory, &entries, NULL, alphasort), directory);
    for (int index = 0; index < count; index++) {
        const char *name = entries[index]->d_name;
        if (!strcmp(name, ".") || !strcmp(name, ".."))
            continue;
        char *path, target[256] = "";
        struct stat status;
        must(asprintf(&path, "%s/%s", directory, name), name);
        must(lstat(path, &status), path);
        if (S_ISDIR(status.st_mode)) {
            printf("directory %s %lu\n", path, status.st_ino);
            show(path);
        } else if (S_ISLNK(status.st_mode)) {
            must(readlink(path, target, sizeof target - 1), path);
            printf("link %s %lu %s\n", path, status.st_ino, target);
        } else {
            int fd = must(open(path, O_RDONLY), path);
            printf("file %s %lu", path, status.st_ino);
            print_content(fd, path);
            close(fd);
        }
    }
}

static char *pattern(long size, long seed) {
    static char data[1 << 20];
    for (long index = 0; index < size; index++)
        data[index] = 1 + (seed + index) % 251;
    return data;
}

static int open_with(const char *path, const char *flags) {
    return open(path,
                (strstr(flags, "reading") ? O_RDONLY : O_RDWR) |
                    (strstr(flags, "nameless") ? O_TMPFILE : O_CREAT) |
                    (strstr(flags, "truncate") ? O_TRUNC : 0) |
                    (strstr(flags, "append") ? O_APPEND : 0) |
                    (strstr(flags, "dsync") ? O_DSYNC : 0),
                0644);
}

static int sync_directory(const char *path, int (*sync_call)(int)) {
    int fd = must(open(path, O_RDONLY | O_DIRECTORY), path);
    return sync_call(fd) ?: close(fd);
}

static bool succeeds(const char *step) {
    char verb[16], words[4][256] = {""}, path[32];
    sscanf(step, "%*d %15s %255s %255s %255s %255s", verb, words[0], words[1], words[2], words[3]);
    typeof(*slots) *slot = &slots[atoi(words[0])];
    long first = atol(words[1]), second = atol(words[2]), third = atol(words[3]);
    int fd = slot->fd;
    sprintf(path, "/proc/self/fd/%d", fd);
#define STEP(name, success)                                                                        \
    if (!strcmp(verb, name))                                                                       \
    return success
    STEP("open", (slot->fd = open_with(words[1], words[2])) >= 0);
    STEP("close", !close(fd));
    STEP("read", (printf("content"), print_content(fd, step), !fflush(stdout)));
    STEP("write", pwrite(fd, pattern(second, third), second, first) == second);
    STEP("append", write(fd, pattern(first, second), first) == first);
    STEP("truncate", !ftruncate(fd, first));
    STEP("punch", !fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, first, second));
    STEP("map", (slot->mapping = mmap(NULL, slot->mapped = first, PROT_READ | PROT_WRITE,
                                      MAP_SHARED, fd, 0)) != MAP_FAILED);
    STEP("store", memcpy(slot->mapping + first, pattern(second, third), second));
    STEP("msync", !msync(slot->mapping, slot->mapped, MS_SYNC));
    STEP("unmap", !munmap(slot->mapping, slot->mapped));
    STEP("fsync", !fsync(fd));
    STEP("fdatasync", !fdatasync(fd));
    STEP("syncdir", !sync_directory(words[0], fsync));
    STEP("syncfs", !sync_directory(".", syncfs));
    STEP("mkdir", !mkdir(words[0], 0755));
    STEP("rmdir", !rmdir(words[0]));
    STEP("unlink", !unlink(words[0]));
    STEP("link", !link(words[0], words[1]));
    STEP("symlink", !symlink(words[0], words[1]));
    STEP("name", !linkat(AT_FDCWD, path, AT_FDCWD, words[1], AT_SYMLINK_FOLLOW));
    STEP("rename", !rename(words[0], words[1]));
    STEP("exchange", !renameat2(AT_FDCWD, words[0], AT_FDCWD, words[1], RENAME_EXCHANGE));
    STEP("find", dprintf(1, access(words[0], F_OK) ? "absent\n" : "present\n") > 0);
    STEP("pretend", true);
    STEP("exit", (exit(0), false));
    STEP("kill", !raise(SIGKILL));
    errx(1, "no such step: %s", step);
}

static void take(const char *step) {
    dprintf(1, "%s\n", step);
    if (!succeeds(step))
        err(1, "%s", step);
    dprintf(1, "done\n");
}

/* Another process starts at its first step. If it is killed, its steps up to "kill" are left out.
 */
static void hand_over(int number, char **steps, int index) {
    typeof(*processes) *process = &processes[number];
    if (!process->id) {
        int ends[2];
        must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");
        if (!(process->id = must(fork(), "fork"))) {
            close(ends[0]);
            while (read(ends[1], &index, sizeof index) == sizeof index) {
                take(steps[index]);
                must(write(ends[1], "", 1), "write");
            }
            exit(0);
        }
        close(ends[1]);
        process->channel = ends[0];
    }
    char answer;
    if (send(process->channel, &index, sizeof index, MSG_NOSIGNAL) > 0 &&
        read(process->channel, &answer, 1) == 1)
        return;
    if (strstr(steps[index], "exit") || strstr(steps[index], "kill")) {
        int status;
        must(waitpid(process->id, &status, 0), "waitpid");
        if (status != (strstr(steps[index], "kill") ? SIGKILL : 0))
            errx(1, "process %d ended with status %#x", number, status);
        close(process->channel);
        process->id = 0;
    }
}

int main(int count, char **steps) {
    if (count == 1)
        show(".");
    for (int index = 1; index < count; index++) {
        if (!strncmp(steps[index], "doom", 4))
            dprintf(1, "%s\n", steps[index]); /* for the recorder */
        else if (atoi(steps[index]))
            hand_over(atoi(steps[index]), steps, index);
        else
            take(steps[index]);
    }
    for (int number = 0; number < PROCESSES; number++)
        if (processes[number].id)
            errx(1, "the script leaves process %d running", number);
    return 0;
}
