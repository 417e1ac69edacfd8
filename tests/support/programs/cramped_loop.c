/* Repeats a system call in a loop that has no long instruction, and no padding near it. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

/* Makes the call `rounds` times, stores 2 at `place` after each, and sums the results. */
long repeat(long first, long second, long third, long number, long rounds, char *place);
/* Only distances, since the rewriter distrusts code whose address is taken. */
extern const long to_after_site, to_addend;
#define AFTER_SITE ((greg_t)repeat + to_after_site)
__asm__(".p2align 12; .type repeat, @function; repeat: .cfi_startproc\n"
        "push %rbx; mov %rcx, %r10; .fill 70, 2, 0x5850\n"
        "mov $0, %ebx\n"
        "loop_start: mov %r10d, %eax; syscall\n"
        "after_site: movb $2, (%r9); add %rax, %rbx; add $0, %rbx\n"
        "addend_end: dec %r8; jnz loop_start\n"
        ".fill 70, 2, 0x5850; mov %rbx, %rax; pop %rbx; ret; .cfi_endproc\n"
        ".pushsection .rodata; to_after_site: .quad after_site - repeat\n"
        "to_addend: .quad addend_end - 1 - repeat; .popsection");

static char scratch;
static int ends[2];
static volatile long calls, faithful_frames, restarts;

static void check_frame(int signal, siginfo_t *info, void *context) {
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    calls++;
    faithful_frames += saved[REG_RIP] == AFTER_SITE && saved[REG_RCX] == saved[REG_RIP];
}

/* Feeds the `read` only when it is about to be restarted, so it ends only if it is. */
static void feed_reader(int signal, siginfo_t *info, void *context) {
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (saved[REG_RIP] == AFTER_SITE - 2)
        restarts += write(ends[1], "x", 1);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(signal, &action, NULL);
}

int main(int count, char **arguments) {
    const char *name = arguments[1];
    if (strcmp(name, "count") == 0) {
        printf("%ld\n", repeat(0, 0, 0, SYS_getpid, 20000, &scratch) / getpid());
    } else if (strcmp(name, "signals") == 0) {
        handle(SIGUSR1, check_frame);
        repeat(getpid(), gettid(), SIGUSR1, SYS_tgkill, 50, &scratch);
        printf("%ld %ld\n", calls, faithful_frames);
    } else if (strcmp(name, "restart") == 0) {
        char byte;
        handle(SIGALRM, feed_reader);
        if (pipe(ends) || setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL))
            return 1;
        long total = repeat(ends[0], (long)&byte, 1, SYS_read, 10, &scratch);
        printf("%ld %d\n", total, restarts >= total);
    } else if (strcmp(name, "fork") == 0) {
        repeat(0, 0, 0, SYS_fork, 2, &scratch);
        while (wait(NULL) > 0)
            ;
        puts("done");
    } else {
        long page = (long)repeat, rights = PROT_READ | PROT_WRITE | PROT_EXEC;
        printf("%ld\n", repeat(page, 4096, rights, SYS_mprotect, 3, (char *)page + to_addend));
    }
}
