/* What a shuffle leaves behind, and what it must not disturb. The first argument picks a case. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noipa))
#define CALLS 64 /* as in the manifest */

static NOINLINE uintptr_t caller(void) {
    return (uintptr_t)__builtin_return_address(0);
}

/* The build pins what it sees to be at risk, so addresses pass through here. */
static NOINLINE uintptr_t unseen(uintptr_t address) {
    return address;
}

static NOINLINE uintptr_t address_of_caller(void) {
    return (uintptr_t)caller;
}

/* Inverted, so that no word on the stack keeps it alive. */
static NOINLINE uintptr_t hidden_place(void) {
    return ~((uintptr_t (*)(void))unseen(address_of_caller()))();
}

static NOINLINE void shuffle(void) {
    for (int i = 0; i < CALLS; i++)
        syscall(SYS_getpid);
}

static NOINLINE long sum_of_squares(long count) {
    long sum = 0;
    for (volatile long i = 0; i < count; i++)
        sum += i * i;
    return sum;
}

static void say_caught(int signal) {
    printf("caught %d\n", signal);
    exit(0);
}

static void catch_faults(void) {
    signal(SIGSEGV, say_caught);
    signal(SIGILL, say_caught);
    signal(SIGTRAP, say_caught);
}

static void old_body(void) {
    catch_faults();
    ((void (*)(void))unseen(unseen((uintptr_t)sum_of_squares) + 20))();
}

static void old_copy(void) {
    catch_faults();
    volatile uintptr_t hidden = hidden_place();
    shuffle();
    ((void (*)(void))unseen(~hidden))();
}

/* A word on the stack keeps alive only what follows a call. */
static void planted_address(void) {
    catch_faults();
    volatile uintptr_t planted = ~hidden_place() + 1;
    shuffle();
    ((void (*)(void))planted)();
}

static void write_to_copy(void) {
    catch_faults();
    *(volatile char *)~hidden_place() = 0;
}

static void write_to_old_copy(void) {
    catch_faults();
    volatile uintptr_t hidden = hidden_place();
    shuffle();
    *(volatile char *)~hidden = 0;
}

static void make_writable(void) {
    void *page = (void *)((uintptr_t)sum_of_squares & -4096);
    int result = mprotect(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    printf("%d %s\n", result, strerror(errno));
}

/* As a program might that wants to shed the pages of code that it has run. */
static void discard_own_code(void) {
    for (int round = 0; round < 3; round++) {
        printf("%d\n", madvise((void *)(~hidden_place() & -4096), 4096, MADV_DONTNEED));
        shuffle();
    }
}

static void child_moves(void) {
    shuffle();
    uintptr_t before = hidden_place();
    int status = 0;
    if (fork() == 0)
        _exit(hidden_place() != before);
    wait(&status);
    printf("%d\n", WEXITSTATUS(status));
}

static void only_computes(void) {
    int moves = 0;
    for (uintptr_t last = hidden_place(), now; moves < 5; last = now)
        moves += (now = hidden_place()) != last;
    puts("moved");
}

static NOINLINE __attribute__((aligned(0x10000))) long far_away(long value) {
    return value + 1;
}

static void calls_through_pointer(void) {
    long (*volatile function)(long) = far_away, value = 0;
    while (value < 10000)
        value = function(value);
}

static sigjmp_buf recovery;

static void note_fault(int signal, siginfo_t *info, void *context) {
    char *rip = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    printf("%d %d at %td\n", signal, info->si_code, rip - (char *)note_fault);
    siglongjmp(recovery, 1);
}

static volatile int zero;

static void run_ud2(void) {
    __builtin_trap();
}

static void run_int3(void) {
    __asm__ volatile("nop; int3; nop");
}

static void run_hlt(void) {
    __asm__ volatile("hlt");
    __builtin_unreachable();
}

static void divide(void) {
    zero = 7 / zero;
}

static void store(void) {
    *(volatile int *)(uintptr_t)zero = 0;
}

static void faults(void) {
    static void (*const kinds[])(void) = {run_ud2, run_int3, run_hlt, divide, store};
    struct sigaction action = {.sa_sigaction = note_fault, .sa_flags = SA_SIGINFO};
    for (int signal = SIGILL; signal <= SIGSEGV; signal++)
        sigaction(signal, &action, NULL);
    for (volatile int kind = 0; kind < 5; kind++)
        if (!sigsetjmp(recovery, 1)) {
            shuffle();
            kinds[kind]();
        }
}

/* Each frame is caught by a shuffle of its own, so forwarders pile up. */
static NOINLINE long descend(long depth) {
    shuffle();
    volatile long below = depth ? descend(depth - 1) : 0;
    return below * 3 % 1000003 + depth;
}

static void many_generations(void) {
    printf("%ld\n", descend(600));
}

enum { BLOCK = 0x30000, BLOCKS = 150 };
static int ends[2];

static void *write_blocks(void *unused) {
    static char block[BLOCK];
    long short_writes = 0;
    for (int i = 0; i < BLOCKS; i++) {
        sum_of_squares(i * 20);
        short_writes += write(ends[1], block, BLOCK) != BLOCK;
    }
    close(ends[1]);
    return (void *)short_writes;
}

static void *wait_once(void *unused) {
    return (void *)(long)poll(NULL, 0, 100);
}

/* With no handler, Linux cuts no write short, and ends no wait early or never. */
static void calls_stay_whole(void) {
    pthread_t writer, waiter;
    void *short_writes, *waited;
    char bytes[0x1000];
    long total = 0;
    pipe(ends);
    pthread_create(&writer, NULL, write_blocks, NULL);
    pthread_create(&waiter, NULL, wait_once, NULL);
    for (long count; (count = read(ends[0], bytes, sizeof bytes)) > 0;)
        total += count;
    while (pthread_tryjoin_np(waiter, &waited))
        shuffle();
    pthread_join(writer, &short_writes);
    printf("%ld %ld %ld\n", total, (long)short_writes, (long)waited);
}

static void write_byte(int signal) {
    write(ends[1], "x", 1);
}

/* The loader's tick can arrive together with the program's signal. */
static void reads_restart(void) {
    int failures = 0;
    pipe(ends);
    signal(SIGALRM, write_byte);
    for (int round = 0; round < 10000; round++) {
        char byte;
        ualarm(20 + round % 40, 0);
        while (read(ends[0], &byte, 1) < 0)
            failures++;
    }
    printf("%d\n", failures);
}

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(old_body),         CASE(calls_through_pointer), CASE(old_copy),
                 CASE(planted_address),  CASE(write_to_copy),         CASE(write_to_old_copy),
                 CASE(make_writable),    CASE(child_moves),           CASE(only_computes),
                 CASE(faults),           CASE(many_generations),      CASE(calls_stay_whole),
                 CASE(discard_own_code), CASE(reads_restart)};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(arguments[1], cases[i].name) == 0)
            cases[i].run();
}
