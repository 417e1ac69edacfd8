/* Two threads block in each of many calls, and the process then forks, spawns, and executes itself.
 * The new program blocks as many again, and exits. Needs a writable working directory. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum call {
    READ_PIPE,
    WRITE_PIPE,
    READ_PAIR,
    WRITE_PAIR,
    SEND_FILE,
    READ_COUNTER,
    READ_SIGNALS,
    OPEN_FIFO,
    LOCK_FILE,
    LOCK_RECORD,
    POLL,
    EPOLL,
    FUTEX,
    OWNED_FUTEX,
    SLEEP,
    SIGNAL,
    CHILD,
    SPIN,
    CALL_COUNT
};

static int empty[2], full[2], also_full[2], quiet_pair[2], full_pair[2];
static int file, counter, signals, epoll, word, owner;
static sigset_t never_sent;
static pid_t holder;

static void *block(void *call) {
    static char bytes[1 << 20];
    struct flock whole = {.l_type = F_WRLCK};
    for (;;) {
        switch ((enum call)(long)call) {
        case READ_PIPE:
            read(empty[0], bytes, 1);
            break;
        case WRITE_PIPE:
            write(full[1], bytes, sizeof bytes);
            break;
        case READ_PAIR:
            recv(quiet_pair[0], bytes, 9, MSG_WAITALL);
            break;
        case WRITE_PAIR:
            send(full_pair[0], bytes, sizeof bytes, 0);
            break;
        case SEND_FILE:
            lseek(file, 0, SEEK_SET), sendfile(also_full[1], file, NULL, sizeof bytes);
            break;
        case READ_COUNTER:
            read(counter, bytes, 8);
            break;
        case READ_SIGNALS:
            read(signals, bytes, 128);
            break;
        case OPEN_FIFO:
            open("fifo", O_RDONLY);
            break;
        case LOCK_FILE:
            flock(file, LOCK_EX);
            break;
        case LOCK_RECORD:
            fcntl(file, F_SETLKW, &whole);
            break;
        case POLL:
            poll(&(struct pollfd){.fd = empty[0], .events = POLLIN}, 1, -1);
            break;
        case EPOLL:
            epoll_wait(epoll, (void *)bytes, 1, -1);
            break;
        case FUTEX:
            syscall(SYS_futex, &word, FUTEX_WAIT, 0, NULL);
            break;
        case OWNED_FUTEX:
            syscall(SYS_futex, &owner, FUTEX_LOCK_PI_PRIVATE, 0, NULL);
            break;
        case SLEEP:
            sleep(1000);
            break;
        case SIGNAL:
            sigwaitinfo(&never_sent, NULL);
            break;
        case CHILD:
            waitpid(holder, NULL, 0);
            break;
        default:
            break;
        }
    }
}

/* A child holds the file's locks until its parent's descriptors close. */
static void hold_locks(const char *path) {
    int ends[2];
    char byte;
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    if ((holder = fork()) == 0) {
        int fd = open(path, O_RDWR);
        close(ends[0]);
        if (flock(fd, LOCK_EX) || fcntl(fd, F_SETLKW, &(struct flock){.l_type = F_WRLCK}))
            abort();
        write(ends[1], "", 1);
        _exit(read(ends[1], &byte, 1));
    }
    close(ends[1]);
    if (read(ends[0], &byte, 1) != 1)
        abort();
}

static void block_threads(const char *path) {
    file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (ftruncate(file, 1 << 20))
        abort();
    hold_locks(path);
    sigaddset(&never_sent, SIGUSR2);
    sigaddset(&never_sent, SIGFPE); /* the loader interrupts threads with it */
    if (pipe(empty) || pipe(full) || pipe(also_full) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, quiet_pair) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, full_pair) || (counter = eventfd(0, 0)) < 0 ||
        (signals = signalfd(-1, &never_sent, 0)) < 0 || (epoll = epoll_create(1)) < 0)
        abort();
    owner = gettid();
    for (long i = 0; i < 2 * CALL_COUNT; i++)
        pthread_create(&(pthread_t){0}, NULL, block, (void *)(i / 2));
    usleep(200000);
}

static void report(const char *what, pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    dprintf(1, "%s %d\n", what, status);
}

/* The arguments are the file to use, and in a later run what for. */
int main(int count, char **arguments) {
    if (count > 2 && arguments[2][0] == 's')
        return 0;
    block_threads(arguments[1]);
    if (count > 2)
        return puts("executed") < 0;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    report("forked", child);
    posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"", "", "spawned", NULL}, NULL);
    report("spawned", child);
    execl("/proc/self/exe", "", arguments[1], "executed", NULL);
    abort();
}
