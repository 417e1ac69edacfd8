/* Shares a memfd or an anonymous mapping in the way that its argument names, and says what the
 * other side saw. */
#define _GNU_SOURCE
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void need(int holds) {
    if (!holds)
        exit(puts(strerrorname_np(errno)) < 0);
}

static char *map(int fd) {
    int flags = MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0);
    char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, flags, fd, 0);
    need(memory != MAP_FAILED);
    return memory;
}

static void send_descriptor(int fd) {
    struct {
        struct cmsghdr header;
        int fd;
    } rights = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}, fd};
    struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights};
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && sendmsg(ends[0], &message, 0) == 0);
}

int main(int count, char **words) {
    const char *way = words[count - 1];
    if (!strcmp(way, "spawned"))
        return pwrite(3, "shared", 6, 0) != 6;
    int fd = strcmp(way, "fork-anonymous") ? memfd_create("", 0) : -1;
    need(fd < 0 || ftruncate(fd, 4096) == 0);
    char *memory = strcmp(way, "fork-descriptor") ? map(fd) : NULL;
    if (!strcmp(way, "fork-mapping"))
        close(fd);
    pid_t child = 0;
    if (!strncmp(way, "fork", 4)) {
        need((child = fork()) >= 0);
        if (!child)
            _exit(!strcpy(memory ?: map(fd), "shared"));
    } else if (!strcmp(way, "spawn")) {
        errno =
            posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"spawned", NULL}, NULL);
        need(!errno);
    } else {
        if (!strcmp(way, "send"))
            send_descriptor(fd);
        strcpy(strcmp(way, "two-views") ? memory : map(fd), "shared");
    }
    need(!child || waitpid(child, NULL, 0) == child);
    return puts(memory ?: map(fd)) < 0;
}
