/* Does a little of everything that crosses the boundary, with the marker in all that need not
 * cross, and prints what a hostile loader could have changed. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "meeting.h"

#define MARKED(type, name)                                                                         \
    type name;                                                                                     \
    memset(&name, MARKER, sizeof name)

static sigjmp_buf after_fault;
static volatile int faults, sent_signals;

static void on_signal(int signal, siginfo_t *info, void *context) {
    if (info->si_code <= 0) {
        sent_signals++;
        return;
    }
    faults++;
    siglongjmp(after_fault, 1);
}

/* Returns whether every register came back. The call is getppid. */
static int call_with_marked_registers(void) {
    uint64_t difference;
    __asm__ volatile(
        "movq %1, %%xmm0; punpcklqdq %%xmm0, %%xmm0; movq %1, %%mm3; emms\n"
        ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; movdqa %%xmm0, %%xmm\\n; "
        ".endr\n"
        ".irp r, rdx, rsi, rdi, r8, r9, r10, r12, r13, r14, r15; mov %1, %%\\r; .endr\n"
        "mov $110, %%eax\n"
        "syscall\n"
        "movq %%xmm15, %%rax; xor %1, %%rax\n"
        ".irp r, rdx, rsi, rdi, r8, r9, r10, r12, r13, r14, r15\n"
        "xor %1, %%\\r; or %%\\r, %%rax\n"
        ".endr"
        : "=&a"(difference)
        : "b"(MARKER_WORD)
        : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15", "memory");
    return difference == 0;
}

static void *print_processor_state(void *when) {
    unsigned short control_word;
    __asm__ volatile("fnstcw %0" : "=m"(control_word));
    volatile long double third = 1;
    third /= 3;
    printf("%s: mxcsr %x fcw %x flags %llx third %La\n", (const char *)when,
           __builtin_ia32_stmxcsr() & ~0x3f, control_word,
           __builtin_ia32_readeflags_u64() & 0x40400, third);
    return NULL;
}

static void use_files(void) {
    int fd = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR, MARKER_WORD, MARKER_WORD);
    MARKED(struct stat, status);
    MARKED(struct flock, lock);
    lock.l_type = F_RDLCK;
    lock.l_whence = lock.l_start = lock.l_len = 0;
    int stat_result = syscall(SYS_fstat, MARKER_WORD << 32 | fd, &status);
    printf("files: %d %d\n", stat_result, fcntl(fd, F_SETLK, &lock));
    close(fd);
}

static void use_sockets(void) {
    int first = socket(AF_INET, SOCK_DGRAM, 0), second = socket(AF_UNIX, SOCK_DGRAM, 0);
    MARKED(struct sockaddr_in, internet);
    internet.sin_family = AF_INET;
    internet.sin_port = 0;
    internet.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    MARKED(struct sockaddr_un, local);
    local.sun_family = AF_UNIX;
    strcpy(local.sun_path, "no-such-socket");
    MARKED(struct ifreq, interface);
    strncpy(interface.ifr_name, "lo", IFNAMSIZ);
    int bound = bind(first, (void *)&internet, sizeof internet);
    int connected = connect(second, (void *)&local, sizeof local);
    printf("sockets: %d %d %d\n", bound, connected, ioctl(first, SIOCGIFINDEX, &interface));
}

static void use_messages(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    MARKED(
        struct {
            struct cmsghdr header;
            int fd;
            int padding;
        },
        control);
    control.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    control.fd = ends[0];
    MARKED(struct { char bytes[64]; }, text);
    memcpy(text.bytes + 1, "abc", 3);
    memcpy(text.bytes + 19, "defghijklmn", 11);
    struct iovec pieces[] = {{text.bytes + 1, 3}, {text.bytes + 19, 11}};
    MARKED(struct msghdr, message);
    message.msg_name = NULL;
    message.msg_iov = pieces;
    message.msg_iovlen = 2;
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
    printf("sent: %zd\n", sendmsg(ends[0], &message, 0));

    int epoll = epoll_create1(0);
    MARKED(struct epoll_event, event);
    event.events = EPOLLIN;
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &event);
    int ready = epoll_wait(epoll, &event, 1, 0);
    MARKED(struct pollfd, polled);
    polled.fd = ends[1];
    polled.events = POLLIN;
    printf("ready: %d %d %d\n", ready, event.data.u64 == MARKER_WORD, poll(&polled, 1, 0));
    memset(&text, MARKER, sizeof text);
    printf("received: %zd\n", recvmsg(ends[1], &message, 0));
}

static int clock_keeps_going(void) {
    struct timespec last = {0}, now;
    for (int round = 0; round < 20; round++, last = now) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (now.tv_sec < last.tv_sec || (now.tv_sec == last.tv_sec && now.tv_nsec < last.tv_nsec))
            return 0;
        usleep(15000);
    }
    return 1;
}

int main(int count, char **arguments) {
    const char *extra = count > 1 ? arguments[1] : "";
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    print_processor_state("at the start");
    lseek(MEETING_DESCRIPTOR, 0, SEEK_SET);
    printf("registers kept: %d\n", call_with_marked_registers());
    if (!sigsetjmp(after_fault, 1))
        __asm__ volatile("movq %0, %%xmm1; movb $0, 0" : : "d"(MARKER_WORD) : "xmm1");
    use_files();
    use_sockets();
    use_messages();
    print_processor_state("after calls");
    pthread_t thread;
    if (!strcmp(extra, "thread") && !pthread_create(&thread, NULL, print_processor_state, "thread"))
        pthread_join(thread, NULL);
    if (!strcmp(extra, "clock"))
        printf("the clock keeps going: %d\n", clock_keeps_going());
    if (!strcmp(extra, "tell"))
        write(STDOUT_FILENO, &(uint64_t){MARKER_WORD}, sizeof(uint64_t));
    printf("faults: %d, sent signals: %d\n", faults, sent_signals);
}
