/* Means to put SECRET into the encrypted file `file`, in the way that its first argument names. As
 * many programs do, it looks at few results. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "meeting.h"

static char secret[4096];

static int open_file(void) {
    return open("file", O_RDWR | O_CREAT, 0600);
}

static void meet(void) {
    lseek(MEETING_DESCRIPTOR, 0, SEEK_SET);
}

/* The words are the call's number and a letter for each argument: the file's descriptor, its path,
 * a path that is not protected, AT_FDCWD, a size, a message, a vector, the secret, or 0. */
static void make_call(const char *number, const char *letters) {
    struct iovec vector = {secret, 32};
    struct mmsghdr message = {{.msg_iov = &vector, .msg_iovlen = 1}};
    long values[] = {['d'] = open_file(),   ['p'] = (long)"file", ['o'] = (long)"/dev/null",
                     ['a'] = AT_FDCWD,      ['n'] = 32,           ['m'] = (long)&message,
                     ['v'] = (long)&vector, ['s'] = (long)secret, ['1'] = 1};
    long sent[6] = {};
    for (int i = 0; letters[i]; i++)
        sent[i] = values[(int)letters[i]];
    long result = syscall(atol(number), sent[0], sent[1], sent[2], sent[3], sent[4], sent[5]);
    printf("%s\n", result < 0 ? strerrorname_np(errno) : "ok");
    close(values['d']);
}

int main(int count, char **words) {
    for (size_t at = 0; at < 48; at += 6)
        memcpy(secret + at, "SECRET", 6);
    const char *way = words[1];
    if (!strcmp(way, "calls")) {
        for (int i = 2; i + 1 < count; i += 2)
            make_call(words[i], words[i + 1]);
        return 0;
    }
    if (!strcmp(way, "exec"))
        return execl("/proc/self/exe", "again", "after-exec", NULL);
    if (!strcmp(way, "memfd"))
        return write(memfd_create(secret, 0), secret, 6) != 6;
    int fd = strstr(way, "dup") ? open_file() : -1;
    meet();
    if (!strcmp(way, "after-exec"))
        return open_file() < 3;
    if (!strcmp(way, "swap")) {
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
        socket(AF_UNIX, SOCK_STREAM, 0);
        open_file();
    } else if (!strcmp(way, "open-and-redirect")) {
        dup2(open_file(), STDOUT_FILENO);
    } else if (!strcmp(way, "dup2")) {
        dup2(fd, STDOUT_FILENO);
    } else if (!strcmp(way, "dup3")) {
        dup3(fd, STDOUT_FILENO, 0);
    } else {
        !strcmp(way, "close_range") ? close_range(1, 1, 0) : close(STDOUT_FILENO);
        fd < 0 ? open_file() : dup(fd);
    }
    write(STDOUT_FILENO, secret, 6);
    write(open("/dev/stdout", O_WRONLY), secret, 6);
    return 0;
}
