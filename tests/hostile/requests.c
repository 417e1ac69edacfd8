/* requests FOLDER: leads the runtime to ask the host for one thing after another. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096

static void use_a_file(void) {
    char byte;
    int fd = open("file", O_RDWR | O_CREAT, 0600);
    if (fd < 0 || write(fd, "ab", 2) < 0 || pread(fd, &byte, 1, 0) < 0 || ftruncate(fd, 0) < 0)
        printf("errno %d\n", errno);
}

static void use_memory(void) {
    unsigned char resident;
    char *shared = mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    mincore(shared, PAGE, &resident);
    msync(shared, PAGE, MS_SYNC);
    mprotect(shared, PAGE, PROT_READ | PROT_WRITE);
    munmap(mremap(shared, PAGE, 2 * PAGE, MREMAP_MAYMOVE), 2 * PAGE);
    char *own = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(own, PAGE, PROT_READ);
    munmap(own, PAGE);
}

static void use_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    signal(SIGUSR1, SIG_IGN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    /* A value takes a note to any other process, of which this id names none. */
    sigqueue(INT32_MAX, SIGUSR2, (union sigval){});
    if (vfork() == 0)
        _exit(sigqueue(getppid(), SIGUSR2, (union sigval){}));
    sigtimedwait(&set, NULL, &(struct timespec){});
}

static void *spin(void *is_running) {
    for (;;)
        *(volatile int *)is_running = 1;
}

/* A fork must interrupt the thread that spins, wait for it to rest, and wake it. */
static void use_processes(void) {
    static volatile int is_running;
    pthread_t thread;
    pthread_create(&thread, NULL, spin, (void *)&is_running);
    while (!is_running)
        syscall(SYS_futex, &is_running, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){0, 1000000});
    if (fork() == 0)
        _exit(0);
    if (vfork() == 0)
        _exit(0);
    while (wait(NULL) > 0) {
    }
}

int main(int count, char **arguments) {
    unsigned registers[4];
    if (count < 2)
        return 0;
    chdir(arguments[1]);
    use_a_file();
    use_memory();
    use_signals();
    __cpuid(0x12345, registers[0], registers[1], registers[2], registers[3]);
    time(NULL);
    open("/dev/attestation/quote", O_RDONLY);
    use_processes();
    fflush(stdout);
    execl("/proc/self/exe", "requests", NULL);
    return 1;
}
