/* Calls whose arguments the loader looks at, with a bad pointer in one place after another. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define BAD 8L
#define TRY(...) show(#__VA_ARGS__, syscall(__VA_ARGS__))

static void show(const char *call, long result) {
    printf("%s: %d\n", call, result < 0 ? errno : 0);
}

int main(void) {
    setbuf(stdout, NULL);
    struct open_how how = {.flags = O_WRONLY};
    TRY(SYS_open, BAD, O_WRONLY);
    TRY(SYS_creat, BAD, 0600);
    TRY(SYS_openat, AT_FDCWD, BAD, O_RDWR);
    TRY(SYS_openat2, AT_FDCWD, BAD, &how, sizeof how);
    TRY(SYS_openat2, AT_FDCWD, "file", BAD, sizeof how);
    TRY(SYS_mknod, BAD, 0600, 0);
    TRY(SYS_mkdir, BAD, 0700);
    TRY(SYS_rmdir, BAD);
    TRY(SYS_truncate, BAD, 0L);
    TRY(SYS_rename, BAD, BAD);
    TRY(SYS_link, BAD, BAD);
    TRY(SYS_symlink, BAD, "link");
    TRY(SYS_symlink, "target", BAD);
    TRY(SYS_readlink, "/proc/self/cwd", BAD, 100L);
    TRY(SYS_getcwd, BAD, 4096L);

    int fd = socket(AF_UNIX, SOCK_DGRAM, 0), pair[2];
    struct sockaddr_un address;
    socklen_t size = sizeof address;
    struct msghdr named = {.msg_name = (void *)BAD, .msg_namelen = sizeof address};
    struct msghdr filled = {.msg_iov = (void *)BAD, .msg_iovlen = 1};
    TRY(SYS_bind, fd, BAD, sizeof address);
    TRY(SYS_connect, fd, BAD, sizeof address);
    TRY(SYS_sendto, fd, "x", 1L, 0, BAD, sizeof address);
    TRY(SYS_sendmsg, fd, BAD, 0);
    TRY(SYS_sendmsg, fd, &named, 0);
    TRY(SYS_sendmmsg, fd, BAD, 1, 0);
    TRY(SYS_getsockname, fd, BAD, &size);
    TRY(SYS_getsockname, fd, &address, BAD);
    TRY(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, BAD);
    TRY(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair);
    TRY(SYS_setsockopt, pair[0], SOL_SOCKET, SO_RCVLOWAT, BAD, 4);
    TRY(SYS_getpeername, pair[0], &address, BAD);
    TRY(SYS_write, pair[0], BAD, 1L);
    TRY(SYS_writev, pair[0], BAD, 1);
    TRY(SYS_sendmsg, pair[0], BAD, 0);
    TRY(SYS_sendmsg, pair[0], &filled, 0);
    TRY(SYS_recvmsg, pair[1], BAD, 0);
    TRY(SYS_prlimit64, 0, 7, BAD, NULL);
    TRY(SYS_prlimit64, 0, 7, NULL, BAD);
}
