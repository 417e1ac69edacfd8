/* Calls that few programs make, and that the runtime serves itself. */
#include "cases.h"

#include <linux/aio_abi.h>
#include <linux/mempolicy.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define NO_SUCH_PROCESS 0x7ffffff0

CASE(a_process_copies_within_itself) {
    char *source = map_anonymous(3 * PAGE, READ_WRITE), *copy = map_anonymous(3 * PAGE, READ_WRITE);
    for (int i = 0; i < 3 * PAGE; i++)
        source[i] = (char)(i % 251);
    struct iovec here[] = {{copy, 7}, {NULL, 0}, {copy + 7, 3 * PAGE - 7}};
    struct iovec there[] = {{source + 1, PAGE + 5}, {source + PAGE + 6, PAGE}};
    CHECK_EQUAL(process_vm_readv(getpid(), here, 3, there, 2, 0), 2 * PAGE + 5);
    CHECK(!memcmp(copy, source + 1, 2 * PAGE + 5) && !copy[2 * PAGE + 5]);
    CHECK_EQUAL(process_vm_writev(gettid(), &(struct iovec){"new", 3}, 1, there, 2, 0), 3);
    CHECK(!memcmp(source + 1, "new\4", 4));
}

/* Unwinders and crash reporters read so, to find out what is mapped. */
CASE(a_copy_stops_where_memory_does) {
    char *pages = map_anonymous(2 * PAGE, READ_WRITE), copy[100];
    struct iovec here = {copy, sizeof copy}, there = {pages + PAGE - 10, sizeof copy};
    mprotect(pages + PAGE, PAGE, PROT_NONE);
    CHECK_EQUAL(process_vm_readv(getpid(), &here, 1, &there, 1, 0), 10);
    mprotect(pages, PAGE, PROT_READ);
    CHECK_FAILS(process_vm_writev(getpid(), &here, 1, &there, 1, 0), EFAULT);
    there.iov_base = pages + PAGE;
    CHECK_FAILS(process_vm_readv(getpid(), &here, 1, &there, 1, 0), EFAULT);
    CHECK_FAILS(process_vm_readv(getpid(), &here, 1, &there, 1, 1), EINVAL);
    CHECK_FAILS(process_vm_readv(NO_SUCH_PROCESS, &here, 1, &there, 1, 0), ESRCH);
}

CASE(a_process_without_the_right_cannot_look_into_another) {
    pid_t parent = getpid(), child;
    void *head;
    struct iovec word = {&head, sizeof head};
    CHECK_EQUAL(syscall(SYS_prctl, 4 /* PR_SET_DUMPABLE */, 0), 0);
    if ((child = fork()) == 0) {
        CHECK(getuid() || !setuid(1));
        CHECK_FAILS(process_vm_readv(parent, &word, 1, &word, 1, 0), EPERM);
        CHECK_FAILS(syscall(SYS_get_robust_list, parent, &head, &word.iov_len), EPERM);
        CHECK_FAILS(syscall(SYS_get_robust_list, NO_SUCH_PROCESS, &head, &word.iov_len), ESRCH);
        _exit(0);
    }
    CHECK_EQUAL(wait_status(child, 0), 0);
}

static aio_context_t context;
static volatile int handled;

static void submit_write(int counter) {
    static struct iocb request;
    request = (struct iocb){.aio_lio_opcode = IOCB_CMD_PWRITE,
                            .aio_fildes = lettered_file("data", 0),
                            .aio_buf = (uint64_t)"abc",
                            .aio_nbytes = 3,
                            .aio_flags = counter ? IOCB_FLAG_RESFD : 0,
                            .aio_resfd = counter};
    CHECK_EQUAL(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}), 1);
}

static long await_event(sigset_t mask, const struct timespec *timeout) {
    struct io_event event;
    uint64_t pair[] = {(uint64_t)&mask, 8};
    return syscall(SYS_io_pgetevents, context, 1, 1, &event, timeout, pair);
}

static void count_signal(int, siginfo_t *, void *) {
    handled++;
}

CASE(a_wait_for_events_lets_a_blocked_signal_in) {
    CHECK_EQUAL(syscall(SYS_io_setup, 4, &context), 0);
    handle(SIGALRM, count_signal, SA_RESTART);
    change_mask(SIG_BLOCK, SIGALRM);
    raise(SIGALRM);
    CHECK_FAILS(await_event(set_of(SIGUSR1), NULL), EINTR);
    CHECK(handled == 1 && is_blocked(SIGALRM) && !is_blocked(SIGUSR1));
    alarm_every(5000);
    CHECK_FAILS(await_event(set_of(SIGUSR1), NULL), EINTR);
    CHECK(handled == 2 && is_blocked(SIGALRM));
}

CASE(a_wait_for_events_keeps_a_signal_out) {
    CHECK_EQUAL(syscall(SYS_io_setup, 4, &context), 0);
    handle(SIGALRM, count_signal, 0);
    alarm_every(5000);
    struct timespec end = milliseconds_from_now(CLOCK_MONOTONIC, 40), now;
    long result = await_event(set_of(SIGALRM), &(struct timespec){0, 50000000});
    clock_gettime(CLOCK_MONOTONIC, &now);
    CHECK(now.tv_sec > end.tv_sec || (now.tv_sec == end.tv_sec && now.tv_nsec >= end.tv_nsec));
    CHECK_EQUAL(result, 0);
    CHECK(handled && !is_blocked(SIGALRM));
    submit_write(0);
    CHECK_EQUAL(await_event(set_of(SIGALRM), NULL), 1);
}

CASE(a_request_overflows_its_counter) {
    CHECK_EQUAL(syscall(SYS_io_setup, 4, &context), 0);
    struct pollfd counter = {eventfd(0, 0), POLLIN};
    eventfd_t value;
    eventfd_write(counter.fd, UINT64_MAX - 1);
    submit_write(counter.fd);
    CHECK(poll(&counter, 1, -1) == 1 && counter.revents & POLLERR);
    CHECK(!eventfd_read(counter.fd, &value) && value == UINT64_MAX);
}

static sem_t notified;

static void note_message(union sigval value) {
    ++*(int *)value.sival_ptr;
    sem_post(&notified);
}

CASE(a_queue_starts_a_thread_once_for_each_order) {
    char name[32], text[8];
    sprintf(name, "/rare-calls-%d", getpid());
    mqd_t queue = mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){0, 2, sizeof text});
    mq_unlink(name);
    sem_init(&notified, 0, 0);
    int counts[3] = {};
    for (int round = 0; round < 3; round++) {
        struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                                 .sigev_notify_function = note_message,
                                 .sigev_value.sival_ptr = &counts[round]};
        CHECK_EQUAL(mq_notify(queue, &event), 0);
        CHECK_FAILS(mq_notify(queue, &event), EBUSY);
        if (round == 1)
            CHECK_EQUAL(mq_notify(queue, NULL), 0);
        CHECK_EQUAL(mq_send(queue, "x", 1, 0), 0);
        CHECK(round == 1 || !sem_wait(&notified));
        CHECK_EQUAL(mq_receive(queue, text, sizeof text, NULL), 1);
    }
    printf("%d %d %d\n", counts[0], counts[1], counts[2]);
}

CASE(an_unknown_socket_option_gives_the_errno_of_its_level) {
    int fds[] = {socket(AF_INET, SOCK_STREAM, 0), socket(AF_INET, SOCK_DGRAM, 0),
                 socket(AF_UNIX, SOCK_STREAM, 0), open(".", O_RDONLY), 99};
    int levels[] = {SOL_SOCKET, IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP, 500};
    for (int i = 0; i < 25; i++) {
        int value;
        CHECK_EQUAL(getsockopt(fds[i / 5], levels[i % 5], 9999, &value, &(socklen_t){4}), -1);
        printf("%d ", errno);
    }
}

static long bind_pages(char *start, int pages, int mode, uint64_t nodes) {
    return syscall(SYS_mbind, start, pages * PAGE, mode, &nodes, 65, 0);
}

static void show_policies(const char *start, int pages) {
    for (int i = 0; i < pages; i++) {
        uint64_t nodes[16] = {};
        int mode = -1;
        long result = syscall(SYS_get_mempolicy, &mode, nodes, 1025, start + i * PAGE, MPOL_F_ADDR);
        dprintf(1, "%d:%x:%lx ", result ? errno : 0, mode, nodes[0]);
    }
    dprintf(1, "\n");
}

CASE(a_range_keeps_its_numa_policy) {
    for (int sharing = MAP_SHARED; sharing <= MAP_PRIVATE; sharing++) {
        char *pages = mmap(NULL, 6 * PAGE, READ_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
        memset(pages, 7, 6 * PAGE);
        CHECK_EQUAL(bind_pages(pages + PAGE, 4, MPOL_BIND, 1), 0);
        CHECK_EQUAL(bind_pages(pages + 2 * PAGE, 1, MPOL_INTERLEAVE | MPOL_F_STATIC_NODES, 3), 0);
        CHECK_EQUAL(bind_pages(pages + 3 * PAGE, 1, MPOL_PREFERRED, 0), 0);
        CHECK_FAILS(bind_pages(pages, 1, MPOL_BIND, 0), EINVAL);
        CHECK_FAILS(bind_pages(pages + 1, 1, MPOL_BIND, 1), EINVAL);
        CHECK(!mprotect(pages, 3 * PAGE, PROT_READ) && !munmap(pages + 5 * PAGE, PAGE));
        CHECK_FAILS(bind_pages(pages + 5 * PAGE, 1, MPOL_BIND, 1), EFAULT);
        pid_t child = fork();
        if (child == 0) {
            show_policies(pages, 6);
            _exit(!filled_with(pages, 5 * PAGE, 7));
        }
        CHECK_EQUAL(wait_status(child, 0), 0);
        CHECK_EQUAL(bind_pages(pages + PAGE, 1, MPOL_DEFAULT, 0), 0);
        mmap(pages + 4 * PAGE, PAGE, READ_WRITE, sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        show_policies(pages, 6);
        CHECK_FAILS(syscall(SYS_get_mempolicy, NULL, NULL, 0, pages, 0), EINVAL);
    }
}
