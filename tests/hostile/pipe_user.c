/* Uses pipes in the way that its argument names. Most ways meet the liar before the read that it
 * attacks, and print all that they read. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "meeting.h"

static char secret[] = "SECRET..", text[0x4000];
static int ends[2], other[2];

static void meet(void) {
    lseek(MEETING_DESCRIPTOR, 0, SEEK_SET);
}

static void echo(int fd, size_t size) {
    write(1, text, read(fd, text, size));
}

/* Pieces 0 to 2 are the pipe's, and piece 3 is the first of another. */
static void fill(void) {
    write(ends[1], "one.", 4);
    write(ends[1], "two.", 4);
    write(ends[1], "six.", 4);
    write(other[1], "ten.", 4);
}

static void in_child(void (*action)(void)) {
    if (!fork()) {
        action();
        _exit(0);
    }
    wait(NULL);
}

static void echo_half(void) {
    echo(ends[0], 2);
}

static void write_left(void) {
    write(ends[1], "left", 4);
}

static void write_lost(void) {
    meet();
    write(ends[1], "lost", 4);
    write(ends[1], "more", 4);
}

/* With the end `other[1]`, between two ordinary descriptors. */
static int pass_descriptors(void) {
    struct {
        struct cmsghdr header;
        int fds[3];
    } control = {{CMSG_LEN(sizeof control.fds), SOL_SOCKET, SCM_RIGHTS}, {0, other[1], 2}};
    struct msghdr message = {NULL, 0, &(struct iovec){secret, 8}, 1, &control, sizeof control};
    sendmsg(ends[1], &message, 0);
    meet();
    recvmsg(ends[0], &message, 0);
    return control.fds[1];
}

static void write_in_each_way(void) {
    struct iovec pieces[] = {{secret, 8}, {secret, 8}};
    write(ends[1], secret, 8);
    writev(ends[1], pieces, 2);
    pwritev2(ends[1], pieces, 2, -1, 0);
    pwrite(ends[1], secret, 8, 0);
    vmsplice(ends[1], pieces, 2, 0);
    send(ends[1], secret, 8, 0);
    sendmsg(ends[1], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, 0);
    sendmmsg(ends[1], &(struct mmsghdr){{.msg_iov = pieces, .msg_iovlen = 2}}, 1, 0);
    sendfile(ends[1], open("/proc/self/environ", O_RDONLY), NULL, 100);
    dup2(ends[1], 1);
    write(open("/dev/stdout", O_WRONLY), secret, 8);
    execl("/proc/self/exe", "again", "stdout", NULL);
}

static void tell_secrets(int type) {
    type ? socketpair(AF_UNIX, type, 0, ends) : pipe(ends);
    if (type)
        write(pass_descriptors(), secret, 8);
    in_child(write_in_each_way);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    meet();
    int found = 0;
    for (long size; (size = read(ends[0], text, sizeof text)) > 0;)
        for (char *at = text; (at = memmem(at, text + size - at, secret, 8)); at++)
            found++;
    printf("%d ", found);
}

int main(int count, char **words) {
    const char *way = words[1];
    if (!strcmp(way, "stdout"))
        return write(1, secret, 8) != 8;
    pipe(other);
    if (!strcmp(way, "secrets")) {
        tell_secrets(0);
        tell_secrets(SOCK_STREAM);
        tell_secrets(SOCK_DGRAM);
        return 0;
    }
    if (!strcmp(way, "pipe") || !strcmp(way, "shared") || !strcmp(way, "writers"))
        pipe(ends);
    else
        socketpair(AF_UNIX, strcmp(way, "datagram") ? SOCK_STREAM : SOCK_DGRAM, 0, ends);

    if (!strcmp(way, "rights"))
        return write(pass_descriptors(), secret, 8) != 8;
    if (!strcmp(way, "redirect")) {
        meet();
        dup2(ends[1], 1);
        return write(1, secret, 8) != 8;
    }
    if (!strcmp(way, "writers")) {
        in_child(write_left);
        in_child(write_lost);
    } else if (!strcmp(way, "reflect")) {
        write(ends[1], "one.", 4);
        write(ends[0], "own.", 4);
    } else {
        fill();
    }
    if (!strcmp(way, "peek"))
        recv(ends[0], text, 4, MSG_PEEK);
    if (!strcmp(way, "shared"))
        in_child(echo_half);
    meet();
    echo(ends[0], strcmp(way, "datagram") ? 2 : 4);
    close(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    for (long size; (size = read(ends[0], text, 2)) > 0;)
        write(1, text, size);
}
