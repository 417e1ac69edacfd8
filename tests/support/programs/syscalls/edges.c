/* The corners of copying: `edges NAME` runs one group. */
#include "calls.h"

#include <linux/aio_abi.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>

#define PAGE 4096
#define LARGE (100 << 20)

static char text[64];

static char *map(size_t size, int rights) {
    return mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void bad_pointers(void) {
    char *unreadable = map(PAGE, PROT_NONE), *read_only = map(PAGE, PROT_READ);
    void *pointers[] = {NULL, (void *)8, unreadable, (void *)-PAGE, (void *)(1L << 46)};
    int ends[2], fd = open("data", O_RDWR | O_CREAT, 0600);
    pipe(ends);
    write(ends[1], "kept", 5);
    for (size_t i = 0; i < sizeof pointers / sizeof *pointers; i++) {
        void *bad = pointers[i];
        CALL(read, ends[0], bad, 4);
        CALL(read, 999, bad, 4);
        CALL(write, fd, bad, 4);
        CALL(readv, ends[0], bad, 1);
        CALL(writev, fd, &(struct iovec){bad, 4}, 1);
        CALL(open, bad, O_RDONLY);
        CALL(stat, "data", bad);
        CALL(stat, "missing", bad);
        CALL(pipe, bad);
        CALL(nanosleep, bad, NULL);
        CALL(poll, bad, 1, 0);
        CALL(getcwd, bad, PAGE);
    }
    CALL(read, ends[0], read_only, 4);
    CALL(read, fd, unreadable, 4); /* at the end of a file nothing is written */
    CALL(write, open("/dev/null", O_WRONLY), unreadable, 4);
    CALL(read, ends[0], text, sizeof text), SHOW_TEXT(text);
    CALL(dup, 0); /* the failed pipe calls left nothing open */
}

static void partly_mapped(void) {
    char *end = map(2 * PAGE, PROT_READ | PROT_WRITE) + PAGE;
    munmap(end, PAGE);
    int ends[2], fd = open("data", O_RDWR | O_CREAT, 0600);
    CALL(write, fd, end - PAGE, 2 * PAGE);
    CALL(pwrite64, fd, "short", 5, 2 * PAGE);
    CALL(pread64, fd, end - 8, PAGE, 2 * PAGE), SHOW_TEXT(end - 8);
    CALL(access, strcpy(end - 5, "data"), F_OK);
    CALL(access, memcpy(end - 4, "data", 4), F_OK);
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    CALL(sendto, ends[0], end - 8, 16, 0, NULL, 0);
    CALL(recvfrom, ends[1], text, 16, MSG_DONTWAIT, NULL, NULL);
}

static void short_answers(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    for (int i = 0; i < 3; i++)
        write(ends[0], "abcde", 5);
    CALL(read, ends[1], memset(text, '.', 20) + 1, 16), SHOW_TEXT(text);
    struct iovec pieces[] = {{text + 1, 2}, {NULL, 0}, {text + 5, 9}, {text + 16, 2}};
    memset(text, '.', 20);
    CALL(readv, ends[1], pieces, 4), SHOW_TEXT(text);
    CALL(recvfrom, ends[1], memset(text, '.', 20), 2, MSG_TRUNC, NULL, NULL), SHOW_TEXT(text);
    struct sockaddr_un address = {AF_UNIX, "socket"};
    socklen_t length = 5;
    bind(ends[0], (void *)&address, sizeof address);
    memset(address.sun_path, '.', 9);
    CALL(getsockname, ends[0], &address, &length), SHOW(length), SHOW_TEXT(address.sun_path);
    CALL(getcwd, text, 1);
    CALL(readv, ends[1], pieces, 1025);
    CALL(readv, ends[1], &(struct iovec){text, -1}, 1);
}

static void large(void) {
    char *data = map(LARGE, PROT_READ | PROT_WRITE);
    for (size_t at = 0; at < LARGE; at += 999983)
        data[at] = (char)at | 1;
    int fd = memfd_create("large", 0);
    CALL(write, fd, data, LARGE);
    char *copy = map(LARGE + 1, PROT_READ | PROT_WRITE) + 1;
    CALL(pread64, fd, copy, LARGE, 0), SHOW(memcmp(data, copy, LARGE));
}

static void congested(void) {
    size_t size = 20 << 20, sent = 0, taken = 0;
    char *data = map(size, PROT_READ | PROT_WRITE), *copy = map(size, PROT_READ | PROT_WRITE);
    for (size_t at = 0; at < size; at += 997)
        data[at] = (char)at;
    int ends[2];
    pipe2(ends, O_NONBLOCK);
    while (taken < size) {
        sent += write(ends[1], data + sent, size - sent);
        taken += read(ends[0], copy + taken, size - taken);
    }
    SHOW(memcmp(data, copy, size));
    dup2(memfd_create("file", 0), ends[1]);
    CALL(write, ends[1], data, size);
}

static void rights(void) {
    int ends[2], passed[3] = {open("data", O_RDWR | O_CREAT, 0600), 0, 1}, one = 1;
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &one, sizeof one);
    _Alignas(struct cmsghdr) char control[128];
    struct iovec piece = {text, 1};
    for (int room = sizeof control; room >= 16; room -= 36) {
        struct msghdr message = {NULL, 0, &piece, 1, control, CMSG_SPACE(sizeof passed)};
        *CMSG_FIRSTHDR(&message) =
            (struct cmsghdr){CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), passed, sizeof passed);
        CALL(sendmsg, ends[0], &message, 0);
        message.msg_controllen = room;
        CALL(recvmsg, ends[1], &message, 0), SHOW(message.msg_controllen), SHOW(message.msg_flags);
        for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each;
             each = CMSG_NXTHDR(&message, each))
            if (each->cmsg_type == SCM_RIGHTS)
                CALL(write, *(int *)CMSG_DATA(each), "x", 1), SHOW(each->cmsg_len);
    }
    struct sock_filter keep_two_bytes = BPF_STMT(BPF_RET, 2);
    struct sock_fprog filter = {1, &keep_two_bytes};
    CALL(setsockopt, ends[1], SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    write(ends[0], "abcde", 5);
    CALL(read, ends[1], text, sizeof text);
}

static void cookies(void) {
    int epoll = epoll_create1(0), ends[2];
    struct epoll_event event, ready[4];
    for (uint64_t round = 1; round < 5; round++) {
        pipe(ends);
        event = (struct epoll_event){EPOLLOUT, {.u64 = round << 40}};
        CALL(epoll_ctl, epoll, EPOLL_CTL_ADD, ends[1], &event);
        event.data.u64++;
        CALL(epoll_ctl, epoll, round % 2 ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, ends[1], &event);
        CALL(epoll_wait, dup(epoll), ready, 4, 0), SHOW(ready[0].data.u64);
        close(ends[0]), close(ends[1]);
    }
    CALL(epoll_wait, epoll, ready, 0, 0);
    CALL(epoll_wait, epoll, NULL, 1, 0);
}

static void ignore(int signal) {
}

static void interrupted(void) {
    struct itimerval often = {{0, 20000}, {0, 20000}};
    struct timespec hour = {3600}, left = {0};
    struct timeval timeout = {3600};
    signal(SIGALRM, ignore);
    setitimer(ITIMER_REAL, &often, NULL);
    CALL(nanosleep, &hour, &left), SHOW(left.tv_sec > 3000);
    CALL(select, 0, NULL, NULL, NULL, &timeout),
        SHOW(timeout.tv_sec > 3000 && timeout.tv_sec < 3600);
    left.tv_sec = 7;
    hour.tv_sec += time(NULL);
    CALL(clock_nanosleep, CLOCK_REALTIME, TIMER_ABSTIME, &hour, &left), SHOW(left.tv_sec);
}

static void limits(void) {
    struct rlimit limit = {1 << 30, 1 << 30};
    CALL(setrlimit, RLIMIT_AS, &limit);
    CALL(getrlimit, RLIMIT_AS, &limit), SHOW(limit.rlim_max);
    SHOW(map(2L << 30, PROT_NONE) == MAP_FAILED), SHOW(map(1 << 20, PROT_NONE) == MAP_FAILED);
    CALL(setrlimit, RLIMIT_AS, &(struct rlimit){2, 1});
    if (getuid() == 0)
        CALL(setresuid, 1234, 5678, 5678), SHOW(getuid()), SHOW(geteuid());
    CALL(setrlimit, RLIMIT_AS, &(struct rlimit){1 << 30, 2L << 30});
}

static void *await_event(void *context) {
    struct io_event event;
    return (void *)(syscall(__NR_io_getevents, context, 1, 1, &event, NULL) == 1 ? event.data : 0);
}

static void asynchronous(void) {
    aio_context_t context = 0;
    struct io_event events[4];
    struct iovec pieces[] = {{text, 2}, {text + 2, 9}};
    int fd = open("data", O_RDWR | O_CREAT, 0600), counter = eventfd(0, 0);
    struct iocb put = {1, .aio_lio_opcode = IOCB_CMD_PWRITE, 0, fd, (long)"abcdef", 6, 2};
    struct iocb get = {2, .aio_lio_opcode = IOCB_CMD_PREADV, 0, fd, (long)pieces, 2, 3};
    struct iocb bad = {3, .aio_fildes = 999};
    put.aio_flags = IOCB_FLAG_RESFD, put.aio_resfd = counter;
    CALL(io_setup, 4, &context);
    CALL(io_submit, context, 3, (struct iocb *[]){&put, &get, &bad});
    CALL(io_submit, context, 1, (struct iocb *[]){&bad});
    CALL(io_getevents, context, 2, 4, events, NULL), SHOW(events[1].res), SHOW_TEXT(text);
    SHOW(events[0].obj == (long)&put), SHOW(read(counter, text, 8)), SHOW(text[0]);
    CALL(io_getevents, context, 1, 4, events, &(struct timespec){0, 1000000});
    for (int round = 0; round < 200; round++) { /* more than the ring holds */
        pthread_t waiter;
        void *data;
        get.aio_data = round;
        pthread_create(&waiter, NULL, await_event, (void *)context);
        syscall(__NR_io_submit, context, 1, (struct iocb *[]){&get});
        pthread_join(waiter, &data);
        SHOW((long)data);
    }
    CALL(io_destroy, context);
    CALL(io_getevents, context, 0, 0, events, NULL);
}

static void locks(void) {
    struct flock lock = {F_WRLCK, SEEK_SET, 1, 2, 3};
    CALL(fcntl, open("data", O_RDWR | O_CREAT, 0600), F_GETLK, &lock), SHOW(lock.l_pid);
}

static void refused(void) {
    CALL(io_uring_setup, 1, text);
    CALL(ioctl, STDIN_FILENO, 0x1234, text);
    CALL(setsockopt, STDIN_FILENO, SOL_SOCKET, SO_ZEROCOPY, text, 4);
    CALL(getsockopt, socket(AF_INET, SOCK_STREAM, 0), SOL_SOCKET, SO_ZEROCOPY, text, &(int){4});
    show_outcome("400", syscall(400), 1);
}

static void writes(void) {
    for (int fd = open("/dev/null", O_WRONLY), i = 0; i < 1000; i++)
        writev(fd, (struct iovec[]){{text, 3}, {text, 5}}, 2);
}

int main(int count, char **arguments) {
#define GROUP(name)                                                                                \
    if (!strcmp(arguments[1], #name))                                                              \
    name()
    GROUP(bad_pointers);
    GROUP(partly_mapped);
    GROUP(short_answers);
    GROUP(large);
    GROUP(congested);
    GROUP(rights);
    GROUP(cookies);
    GROUP(interrupted);
    GROUP(limits);
    GROUP(asynchronous);
    GROUP(locks);
    GROUP(refused);
    GROUP(writes);
}
