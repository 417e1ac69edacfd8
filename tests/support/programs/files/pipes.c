/* Uses pipes and socket pairs in the way that its argument names, and prints what it sees. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE 3000000
#define SHOW(call) show(#call, (long)(call))

static unsigned char pattern[LARGE], got[LARGE];
static int ends[2];
static char **words;
static volatile int signals;

static void show(const char *call, long result) {
    printf("%s = %ld %s\n", call, result, result < 0 ? strerrorname_np(errno) : "");
}

static void show_read(int fd, size_t size) {
    char text[100];
    long count = read(fd, text, size);
    printf("read %ld %.*s\n", count, (int)count,
           count < 0 ? strerrorname_np(errno)
           : count   ? text
                     : "");
}

static void pair(int type) {
    socketpair(AF_UNIX, type, 0, ends);
}

static int waiting(int fd) {
    int count = -1;
    ioctl(fd, FIONREAD, &count);
    return count;
}

static int events(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT | POLLRDHUP};
    poll(&entry, 1, 0);
    return entry.revents;
}

static long read_all(int fd, size_t step) {
    long done = 0;
    for (long count; (count = read(fd, got + done, step < LARGE - done ? step : LARGE - done)) > 0;)
        done += count;
    return done;
}

static void reap(void) {
    for (int status; wait(&status) > 0;)
        if (status)
            printf("status %d\n", status);
}

static void count_signal(int signal) {
    signals++;
}

static void handle(int signal, int flags) {
    sigaction(signal, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL);
}

static void tick_every(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void basics(void) {
    struct stat status;
    pipe(ends);
    SHOW(fstat(ends[0], &status) || !S_ISFIFO(status.st_mode));
    SHOW(fcntl(ends[1], F_GETFL));
    SHOW(fcntl(ends[0], F_GETPIPE_SZ));
    SHOW(write(ends[1], "", 0));
    SHOW(writev(ends[1], (struct iovec[]){{"one ", 4}, {NULL, 0}, {"two", 3}}, 3));
    SHOW(write(ends[1], " three", 6));
    SHOW(write(ends[0], "x", 1));
    SHOW(read(ends[1], got, 1));
    SHOW(write(ends[1], (void *)8, 1));
    SHOW(read(ends[0], (void *)8, 1));
    SHOW(read(ends[0], got, 0));
    SHOW(pread(ends[0], got, 1, 0));
    SHOW(pwrite(ends[1], "x", 1, 0));
    SHOW(lseek(ends[0], 0, SEEK_CUR));
    SHOW(send(ends[1], "x", 1, 0));
    SHOW(readv(ends[0], (struct iovec *)got, 2000));
    show_read(ends[0], 2);
    SHOW(waiting(ends[0]));
    SHOW(readv(ends[0], (struct iovec[]){{got + 3, 3}, {got, 3}}, 2));
    printf("%.6s\n", got);
    show_read(dup(ends[0]), 50);
    SHOW(vmsplice(ends[1], &(struct iovec){"spliced", 7}, 1, 0));
    SHOW(vmsplice(ends[0], &(struct iovec){got, 3}, 1, 0));
    close(ends[1]);
    show_read(ends[0], 50);
    show_read(ends[0], 50);
    SHOW(pipe((int *)8));
}

static void readiness(void) {
    struct epoll_event event;
    int level = epoll_create1(0), edge = epoll_create1(0);
    for (int is_pair = 0; is_pair < 2; is_pair++) {
        is_pair ? pair(SOCK_STREAM | SOCK_NONBLOCK) : (void)pipe2(ends, O_NONBLOCK);
        epoll_ctl(level, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN});
        epoll_ctl(edge, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN | EPOLLET});
        for (const char *step = "rwrrwrrrrwcrrr"; *step; step++) {
            *step == 'r'   ? show_read(ends[0], 2)
            : *step == 'w' ? SHOW(write(ends[1], "abcd", 4))
                           : SHOW(close(ends[1]));
            fd_set set = {};
            FD_SET(ends[0], &set);
            int selected = select(ends[0] + 1, &set, NULL, NULL, &(struct timeval){});
            printf("%d %d %d %d %d\n", events(ends[0]), selected, waiting(ends[0]),
                   epoll_wait(level, &event, 1, 0), epoll_wait(edge, &event, 1, 0));
        }
        close(ends[0]);
    }
}

static void capacity(void) {
    const size_t sizes[] = {1, 100, 3000, 4096, 5000, 40000, LARGE};
    for (int is_pair = 0; is_pair < 2; is_pair++)
        for (const size_t *size = sizes; size < sizes + 7; size++) {
            is_pair ? pair(SOCK_STREAM | SOCK_NONBLOCK) : (void)pipe2(ends, O_NONBLOCK);
            long done = 0;
            for (long count; (count = write(ends[1], pattern + done, *size - done % *size)) > 0;)
                done += count;
            printf("%ld %s %d\n", done, strerrorname_np(errno), events(ends[1]));
            SHOW(read_all(ends[0], 7001) - done || memcmp(got, pattern, done));
        }
    pipe(ends);
    SHOW(fcntl(ends[1], F_SETPIPE_SZ, 1 << 20));
    SHOW(write(ends[1], pattern, 1 << 20));
    SHOW(read(ends[0], got, LARGE));
    SHOW(memcmp(got, pattern, 1 << 20));
}

static void large(void) {
    for (int is_pair = 0; is_pair < 2; is_pair++) {
        is_pair ? pair(SOCK_STREAM) : (void)pipe(ends);
        struct iovec halves[] = {{pattern, 1234567}, {pattern + 1234567, LARGE - 1234567}};
        if (!fork())
            _exit(writev(ends[1], halves, 2) != LARGE);
        close(ends[1]);
        SHOW(is_pair ? recv(ends[0], got, LARGE, MSG_WAITALL) : read_all(ends[0], 9999));
        SHOW(memcmp(got, pattern, LARGE));
        reap();
    }
}

/* Each reader takes a few bytes of one write, and ends. */
static void readers_in_turn(void) {
    pipe(ends);
    write(ends[1], "abcdefghijklmnop", 16);
    for (int i = 0; i < 3; i++) {
        if (!fork()) {
            show_read(ends[0], 2);
            _exit(0);
        }
        reap();
        show_read(ends[0], 1);
    }
    dup2(ends[0], 0);
    posix_spawn(&(pid_t){0}, words[0], NULL, NULL, (char *[]){words[0], "read_three", NULL}, NULL);
    reap();
    execl(words[0], words[0], "read_three", NULL);
}

static void read_three(void) {
    show_read(0, 3);
}

/* Three writers and three readers; every block must arrive whole, and once. */
static void crowd(void) {
    enum { BLOCK = 4096, EACH = 300 };
    int reports[2];
    pipe(ends);
    pipe(reports);
    for (int writer = 0; writer < 3; writer++)
        if (!fork()) {
            for (int block[BLOCK / 4], i = 0; i < EACH; i++) {
                for (int j = 0; j < BLOCK / 4; j++)
                    block[j] = writer * EACH + i;
                if (write(ends[1], block, BLOCK) != BLOCK)
                    _exit(1);
            }
            _exit(0);
        }
    close(ends[1]);
    for (int reader = 0; reader < 3; reader++)
        if (!fork()) {
            for (int block[BLOCK / 4]; read(ends[0], block, BLOCK) == BLOCK;)
                if (!memcmp(block, block + 1, BLOCK - 4))
                    write(reports[1], block, 4);
            _exit(0);
        }
    close(reports[1]);
    int seen[3 * EACH] = {}, once = 0;
    for (int number; read(reports[0], &number, 4) == 4;)
        seen[number]++;
    for (int i = 0; i < 3 * EACH; i++)
        once += seen[i] == 1;
    SHOW(once);
    reap();
}

static void *write_large(void *unused) {
    return (void *)write(ends[1], pattern, LARGE);
}

static void *fork_often(void *unused) {
    for (int i = 0; i < 10; i++)
        if (!fork())
            _exit(0);
    return NULL;
}

static void threads(void) {
    pthread_t writer, forker;
    void *written;
    long done = 0;
    pipe(ends);
    pthread_create(&writer, NULL, write_large, NULL);
    pthread_create(&forker, NULL, fork_often, NULL);
    while (done < LARGE)
        done += read(ends[0], got + done, 500);
    pthread_join(writer, &written);
    pthread_join(forker, NULL);
    SHOW(written);
    SHOW(memcmp(got, pattern, LARGE));
    reap();
    pthread_create(&writer, NULL, write_large, NULL);
    read(ends[0], got, 1);
    dup2(ends[0], 0);
    execl(words[0], words[0], "read_three", NULL);
}

static void interruptions(void) {
    pipe(ends);
    handle(SIGALRM, 0);
    tick_every(20000);
    SHOW(read(ends[0], got, 1));
    tick_every(200000);
    SHOW(write(ends[1], pattern, LARGE));
    tick_every(20000);
    SHOW(write(ends[1], "x", 1));
    handle(SIGALRM, SA_RESTART);
    SHOW(read(ends[0], got, LARGE));
    if (!fork())
        _exit(usleep(100000) || write(ends[1], "late", 4) != 4);
    show_read(ends[0], 9);
    reap();
    pair(SOCK_STREAM);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){5}, sizeof(struct timeval));
    SHOW(read(ends[0], got, 1));
    tick_every(0);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 9000}, 16);
    SHOW(read(ends[0], got, 1));
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 9000}, 16);
    SHOW(write(ends[0], pattern, LARGE) < LARGE);
    SHOW(write(ends[0], pattern, LARGE));
}

static void broken(void) {
    handle(SIGPIPE, 0);
    pipe(ends);
    if (!fork())
        _exit(read(ends[0], got, 1) != 1);
    close(ends[0]);
    SHOW(write(ends[1], pattern, LARGE));
    SHOW(signals);
    SHOW(write(ends[1], "x", 1));
    SHOW(signals);
    reap();
    pair(SOCK_STREAM);
    write(ends[0], "unread", 6);
    write(ends[1], "last", 4);
    close(ends[1]);
    for (int i = 0; i < 3; i++)
        show_read(ends[0], 9);
    SHOW(send(ends[0], "x", 1, MSG_NOSIGNAL));
    SHOW(signals);
    signal(SIGPIPE, SIG_DFL);
    write(ends[0], "x", 1);
}

static void streams(void) {
    struct sockaddr_un address;
    socklen_t size = sizeof address;
    pair(SOCK_STREAM);
    send(ends[0], "ping", 4, 0);
    send(ends[0], "!", 1, 0);
    send(ends[1], "pong", 4, 0);
    SHOW(recv(ends[1], got, 50, MSG_PEEK | MSG_WAITALL));
    printf("%.5s\n", got);
    SHOW(recvfrom(ends[1], got, 2, 0, (void *)&address, &size));
    SHOW(size);
    show_read(ends[1], 50);
    SHOW(recv(ends[1], got, 1, MSG_DONTWAIT));
    setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &(int){6}, sizeof(int));
    if (!fork())
        _exit(usleep(50000) || write(ends[1], "more", 4) != 4);
    show_read(ends[0], 50);
    reap();
    write(ends[0], "end", 3);
    shutdown(ends[0], SHUT_WR);
    SHOW(recv(ends[1], got, 50, MSG_WAITALL));
    SHOW(events(ends[1]));
    show_read(ends[1], 50);
    SHOW(send(ends[0], "x", 1, MSG_NOSIGNAL));
}

static void datagrams(void) {
    for (int type = SOCK_DGRAM; type <= SOCK_SEQPACKET; type += SOCK_SEQPACKET - SOCK_DGRAM) {
        pair(type);
        write(ends[0], "first", 5);
        SHOW(write(ends[0], "", 0));
        SHOW(write(ends[0], pattern, 100000));
        SHOW(write(ends[0], pattern, 9000));
        SHOW(write(ends[0], pattern, LARGE));
        write(ends[0], "dropped", 7);
        write(ends[0], "last", 4);
        SHOW(waiting(ends[1]));
        SHOW(recv(ends[1], NULL, 0, MSG_PEEK | MSG_TRUNC));
        show_read(ends[1], 3);
        show_read(ends[1], 9);
        SHOW(read(ends[1], got, LARGE) - 100000 || memcmp(got, pattern, 100000));
        struct msghdr message = {.msg_iov = &(struct iovec){got, 4100}, .msg_iovlen = 1};
        memset(got, 0, 9000);
        SHOW(recvmsg(ends[1], &message, MSG_TRUNC));
        SHOW(message.msg_flags);
        SHOW(memcmp(got, pattern, 4100) || got[4100]);
        SHOW(read(ends[1], got, 0));
        SHOW(recv(ends[1], got, 0, 0));
        show_read(ends[1], 50);
        shutdown(ends[1], SHUT_RD);
        show_read(ends[1], 50);
    }
}

static long send_descriptors(int socket, const char *text, const int *fds, int count) {
    struct {
        struct cmsghdr header;
        int fds[4];
    } control = {{CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(control.fds, fds, count * sizeof(int));
    struct iovec piece = {(void *)text, strlen(text)};
    return sendmsg(socket, &(struct msghdr){NULL, 0, &piece, 1, &control, sizeof control}, 0);
}

static void receive_descriptors(int socket, size_t size, int fds[4], int flags) {
    struct {
        struct cmsghdr header;
        int fds[4];
    } control = {};
    struct msghdr message = {NULL, 0, &(struct iovec){got, size}, 1, &control, sizeof control};
    int count = recvmsg(socket, &message, flags);
    printf("%.*s with %zu\n", count, got, control.header.cmsg_len);
    memcpy(fds, control.fds, sizeof control.fds);
}

static void make_and_close(int count) {
    for (int i = 0; i < count; i++) {
        int other[2];
        if (i % 2 ? pipe(other) : socketpair(AF_UNIX, SOCK_STREAM, 0, other))
            exit(1);
        write(other[1], "stale", 5);
        close(other[0]);
        close(other[1]);
    }
}

/* The child gets ends that it never had, after their sender has closed them. */
static void pass_over(int sender, int receiver) {
    int gate[2], data[2], inner[2], fds[4];
    pipe(gate);
    if (!fork()) {
        read(gate[0], got, 1);
        receive_descriptors(receiver, 10, fds, MSG_WAITALL | MSG_CMSG_CLOEXEC);
        receive_descriptors(receiver, 50, (int[4]){}, 0);
        SHOW(fcntl(fds[1], F_GETFD));
        show_read(fds[1], 50);
        show_read(fds[2], 50);
        _exit(write(fds[2], "answer", 6) != 6);
    }
    pipe(data);
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, inner);
    write(data[1], "12345", 5);
    read(data[0], got, 2);
    write(inner[0], "question", 8);
    write(sender, "before ", 7);
    send_descriptors(sender, "rights", (int[]){1, data[0], inner[1]}, 3);
    write(sender, " after", 6);
    close(data[0]), close(data[1]), close(inner[1]);
    make_and_close(200);
    write(gate[1], "", 1);
    reap();
    show_read(inner[0], 50);
}

static struct sockaddr_un own_address(void) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, 50, "pipes-%d", getpid());
    return address;
}

static void passing(void) {
    pair(SOCK_STREAM);
    pass_over(ends[0], ends[1]);
    struct sockaddr_un address = own_address();
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    bind(listener, (void *)&address, sizeof address);
    listen(listener, 1);
    connect(client, (void *)&address, sizeof address);
    pass_over(client, accept(listener, NULL, NULL));
}

static int reopen(const char *format, int fd, int flags) {
    char path[50];
    snprintf(path, sizeof path, format, fd);
    return open(path, flags);
}

static void reopening(void) {
    pipe(ends);
    write(ends[1], "one ", 4);
    int writer = reopen("/proc/self/fd/%d", ends[0], O_WRONLY | O_TRUNC);
    write(writer, "two ", 4);
    write(ends[1], "three", 5);
    show_read(reopen("/dev/fd/%d", ends[0], O_RDONLY), 2);
    dup2(ends[0], 0);
    int reader = open("/dev/stdin", O_RDONLY);
    close(0), close(ends[0]), close(ends[1]);
    make_and_close(200);
    show_read(reader, 50);
    if (!fork())
        _exit(write(writer, pattern, LARGE) != LARGE);
    close(writer);
    SHOW(read_all(reader, LARGE) - LARGE || memcmp(got, pattern, LARGE));
    reap();
}

static void close_on_exec(void) {
    pipe2(ends, O_CLOEXEC);
    execl(words[0], words[0], "use_closed", NULL);
}

static void use_closed(void) {
    SHOW(dup2(3, 0));
    SHOW(write(4, "x", 1));
}

static void send_file(void) {
    pipe(ends);
    SHOW(sendfile(ends[1], open(words[2], O_RDONLY), NULL, 50));
    show_read(ends[0], 50);
}

/* What a killed process was moving may be lost, but the pipe goes on. */
static void kills(void) {
    pipe(ends);
    for (int round = 0; round < 20; round++) {
        pid_t writer = fork();
        while (!writer)
            write(ends[1], pattern, 4096);
        pid_t reader = fork();
        while (!reader)
            read(ends[0], got, 4096);
        usleep(3000);
        kill(writer, SIGKILL), kill(reader, SIGKILL);
        while (wait(NULL) > 0) {
        }
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        for (long count; (count = read(ends[0], got, 4096)) > 0;)
            if (count != 4096 || memcmp(got, pattern, 4096))
                puts("damaged");
        fcntl(ends[0], F_SETFL, 0);
        write(ends[1], "alive", 5);
        show_read(ends[0], 50);
    }
}

static void many(void) {
    int open_ones[300][2];
    for (int i = 0; i < 300; i++) {
        i % 2 ? pipe(open_ones[i]) : socketpair(AF_UNIX, SOCK_STREAM, 0, open_ones[i]);
        write(open_ones[i][1], pattern + i, i % 5 ? 9 : 65536);
        if (i % 3 == 0)
            close(open_ones[i][1]);
    }
    make_and_close(17000);
    int right = 0;
    for (int i = 0; i < 300; i++)
        right += read(open_ones[i][0], got, 9) == 9 && !memcmp(got, pattern + i, 9);
    SHOW(right);
}

static void until_refused(void) {
    int count = 0;
    while (count < 100 && !pipe(ends))
        count++;
    printf("%d %s\n", count, strerrorname_np(errno));
}

static void refusals(void) {
    int other[2];
    struct mmsghdr message = {{.msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1}};
    struct sockaddr_un address = own_address();
    bind(socket(AF_UNIX, SOCK_DGRAM, 0), (void *)&address, sizeof address);
    pipe(other);
    write(other[1], "kept", 4);
    pair(SOCK_DGRAM);
    SHOW(splice(other[0], NULL, 1, NULL, 4, 0));
    SHOW(splice(0, NULL, other[1], NULL, 4, 0));
    SHOW(tee(other[0], 1, 4, 0));
    SHOW(sendfile(1, other[0], NULL, 4));
    SHOW(sendmmsg(ends[0], &message, 1, 0));
    SHOW(recvmmsg(ends[0], &message, 1, MSG_DONTWAIT, NULL));
    SHOW(send(ends[0], "x", 1, MSG_OOB));
    SHOW(pipe2((int[2]){}, O_DIRECT));
    SHOW(fcntl(other[1], F_SETFL, O_DIRECT));
    SHOW(setsockopt(ends[0], SOL_SOCKET, SO_PEEK_OFF, &(int){0}, sizeof(int)));
    SHOW(connect(ends[0], (void *)&address, sizeof address));
    SHOW(sendto(ends[0], "x", 1, 0, (void *)&address, sizeof address));
    SHOW(send_descriptors(atoi(words[2]), "x", other, 1));
    dup2(other[0], 0);
    SHOW(open(words[3], O_RDONLY));
    show_read(other[0], 50);
}

static void *write_once(void *unused) {
    return (void *)write(ends[1], pattern, 60000);
}

/* Once the bytes can be seen, the write has begun, and closing its descriptor cannot undo it. */
static void closing_under_a_write(void) {
    int whole = 0;
    for (int round = 0; round < 100; round++) {
        pthread_t writer;
        pipe(ends);
        pthread_create(&writer, NULL, write_once, NULL);
        poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
        close(ends[1]);
        void *written;
        pthread_join(writer, &written);
        whole += read_all(ends[0], LARGE) == (long)written;
        close(ends[0]);
    }
    SHOW(whole);
}

enum { LOG = 50, LOGGED_BYTES = 20000 };
static volatile int has_logged;

static void *log_bytes(void *unused) {
    for (int i = 0; i < LOGGED_BYTES; i++)
        if (write(LOG, "x", 1) != 1)
            puts("a write failed");
    has_logged = 1;
    return NULL;
}

/* One thread logs while another turns the log from pipe to pipe and to a file. */
static void replacing_under_a_write(void) {
    int other[2], file = open(words[2], O_RDWR | O_TRUNC | O_APPEND);
    pipe(ends);
    pipe(other);
    const int targets[] = {ends[1], other[1], file}, sources[] = {ends[0], other[0], file};
    dup2(file, LOG);
    pthread_t logger;
    pthread_create(&logger, NULL, log_bytes, NULL);
    for (int turn = 0; !has_logged; turn++)
        dup2(targets[turn % 3], LOG);
    pthread_join(logger, NULL);
    close(LOG);
    close(ends[1]);
    close(other[1]);
    lseek(file, 0, SEEK_SET);
    long right = 0, all = 0;
    for (int i = 0; i < 3; i++)
        for (long left = read_all(sources[i], LARGE); left--; all++)
            right += got[left] == 'x';
    printf("%ld of %ld\n", right, all);
}

static void send_from_pair(void) {
    pair(SOCK_STREAM);
    write(ends[0], "kept", 4);
    SHOW(sendfile(1, ends[1], NULL, 4));
}

#define WAY(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} ways[] = {
    WAY(basics),
    WAY(readiness),
    WAY(capacity),
    WAY(large),
    WAY(readers_in_turn),
    WAY(read_three),
    WAY(crowd),
    WAY(threads),
    WAY(interruptions),
    WAY(broken),
    WAY(streams),
    WAY(datagrams),
    WAY(passing),
    WAY(reopening),
    WAY(close_on_exec),
    WAY(use_closed),
    WAY(send_file),
    WAY(kills),
    WAY(many),
    WAY(until_refused),
    WAY(refusals),
    WAY(closing_under_a_write),
    WAY(replacing_under_a_write),
    WAY(send_from_pair),
};

int main(int count, char **arguments) {
    words = arguments;
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int i = 0; i < LARGE; i++)
        pattern[i] = 'a' + (i + i / 4099) % 26;
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        if (!strcmp(ways[i].name, words[1]))
            return ways[i].run(), 0;
    return 2;
}
