/* A server whose requests name cases. Each spins or asks the processor, and answers with a number
 * that a replay gets only if it stops every thread where the recording did. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <cpuid.h>
#include <fcntl.h>
#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 300
#define TABLE_WORDS (1 << 18)

static volatile int flag, turn, lock, job;
static volatile uint64_t counter;
static uint64_t table[TABLE_WORDS];

static void *raise_flag_later(void *unused) {
    usleep(5000);
    flag = 1;
    return NULL;
}

static uint64_t until_flag(uint64_t (*spin)(void)) {
    pthread_t other;
    flag = 0;
    pthread_create(&other, NULL, raise_flag_later, NULL);
    uint64_t result = spin();
    pthread_join(other, NULL);
    return result;
}

static uint64_t plain(void) {
    while (!flag) {
    }
    return 1;
}

__attribute__((noipa)) static uint64_t counting(void) {
    uint64_t count = 0;
    while (!flag)
        count++;
    return count;
}

static uint64_t in_memory(void) {
    while (!flag)
        __asm__ volatile("incq %0" : "+m"(counter));
    return counter;
}

static uint64_t in_vector(void) {
    double count = 0;
    while (!flag)
        count += 1;
    return count;
}

/* No instruction has room for a jump, and the way in leads to the middle. */
static uint64_t short_instructions(void) {
    uint64_t count = 0;
    __asm__ volatile("jmp 2f; 1: inc %0; 2: cmpb $0, (%1); je 1b" : "+a"(count) : "d"(&flag));
    return count;
}

/* The first pass jumps past a prefix, into the instruction that is best for a patch. */
static uint64_t past_prefix(void) {
    __asm__ volatile("lea 1f(%%rip), %%rax; jmp 2f;"
                     "1: .byte 0x3e; 2: cmpl $0, %0; jne 3f; jmp *%%rax; 3:" ::"m"(flag)
                     : "rax");
    return 1;
}

/* Only the carry flag tells the first pass from the others. */
static uint64_t first_pass(void) {
    uint64_t was_first = 0, seen = 0;
    __asm__ volatile("stc; .rept 260; nop; .endr;"
                     "1: mov %2, %k1; jc 2f; test %k1, %k1; jz 1b; jmp 3f;"
                     "2: mov %1, %0; clc; jmp 1b; 3:"
                     : "+r"(was_first), "+r"(seen)
                     : "m"(flag));
    return 1 + was_first;
}

/* Reads fresh memory where a replay's search would first put its code. */
static uint64_t near_filter(void) {
    const size_t size = 64 << 20, distance = 0x06060606;
    const volatile char *place = (const char *)counting + distance;
    void *start = (void *)(((uintptr_t)place - size / 2) & -4096);
    if (mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) !=
        start)
        abort();
    uint64_t sum = 0;
    for (int at = 256; at > 0; at--)
        sum += place[at];
    sum += counting();
    munmap(start, size);
    return sum;
}

__attribute__((noipa)) static int flag_is_raised(void) {
    return flag;
}

static uint64_t through_call(void) {
    uint64_t count = 0;
    while (!flag_is_raised())
        count++;
    return count;
}

/* The runtime answers this call without an OCALL. */
static uint64_t through_runtime(void) {
    uint64_t count = 0;
    while (!flag)
        count += getpid() > 0;
    return count;
}

static uint64_t yielding(void) {
    uint64_t count = 0;
    for (; !flag; count++)
        sched_yield();
    return count;
}

/* These two make OCALLs that are no system calls. */
static uint64_t on_pipe(void) {
    int ends[2];
    uint64_t count = pipe2(ends, O_NONBLOCK);
    while (!flag)
        count += read(ends[0], &(char){0}, 1) < 0;
    close(ends[0]), close(ends[1]);
    return count;
}

static uint64_t on_actions(void) {
    uint64_t count = 0;
    for (; !flag; count++)
        signal(SIGUSR1, count % 2 ? SIG_IGN : SIG_DFL);
    return count;
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static uint64_t on_clock(void) {
    uint64_t count = 0;
    for (uint64_t end = nanoseconds() + 10000000; nanoseconds() < end || !flag;)
        count++;
    return count;
}

static uint64_t over_table(void) {
    uint64_t sum = 1;
    while (!flag)
        sum = sum * 6364136223846793005 + 1 + table[sum >> 46]++;
    return sum;
}

static void raise_flag(int signal) {
    flag = 1;
}

static uint64_t until_signal(uint64_t (*spin)(void)) {
    flag = 0;
    signal(SIGALRM, raise_flag);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL);
    return spin();
}

/* The holder sleeps, so the other thread finds the lock taken. */
static void *take_lock(void *pauses) {
    for (int round = 0; round < 5; round++) {
        while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) {
            counter++;
            if (pauses)
                _mm_pause();
        }
        usleep(200);
        __atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
        usleep(100);
    }
    return NULL;
}

static uint64_t with_two(void *(*work)(void *), void *first, void *second) {
    pthread_t other;
    pthread_create(&other, NULL, work, second);
    work(first);
    pthread_join(other, NULL);
    return counter;
}

static uint64_t spinlock(void) {
    return with_two(take_lock, NULL, NULL);
}

static uint64_t pausing_spinlock(void) {
    return with_two(take_lock, "", "");
}

/* A pipe is locked between two OCALLs, and a turn may end there. */
static void *use_pipe(void *ends) {
    for (int round = 0; round < 5000; round++) {
        counter += write(((int *)ends)[1], "", 1) + read(((int *)ends)[0], &(char){0}, 1);
        if (round % 3 == 0)
            umask(077);
    }
    return NULL;
}

static uint64_t sharing_pipe(void) {
    int ends[2];
    uint64_t result = pipe(ends) ?: with_two(use_pipe, ends, ends);
    close(ends[0]), close(ends[1]);
    return result;
}

static void *take_turns(void *is_second) {
    for (int round = 0; round < ROUNDS; round++) {
        while (turn != !!is_second)
            counter++;
        turn = !is_second;
    }
    return NULL;
}

static uint64_t ping_pong(void) {
    return with_two(take_turns, NULL, "");
}

/* The registers are the same before a job as after it. */
static void *poll_or_post(void *posts) {
    for (int round = 0; posts && round < 5; round++) {
        job = 1;
        usleep(300);
        counter = counter * 3 + job;
    }
    flag = !!posts;
    while (!flag)
        __asm__ volatile("1: cmpl $0, %0; je 2f; movl $0, %0; 2:" : "+m"(job));
    return NULL;
}

static void *post_jobs(void *unused) {
    usleep(1000);
    return poll_or_post("");
}

static uint64_t polling(void) {
    pthread_t other;
    pthread_create(&other, NULL, post_jobs, NULL);
    poll_or_post(NULL);
    pthread_join(other, NULL);
    return counter;
}

/* The result tells how the two threads were interleaved. */
static void *compute(void *unused) {
    for (uint64_t i = 0; i < 100000000; i++)
        counter = counter * 3 + i;
    return NULL;
}

static uint64_t racing(void) {
    return with_two(compute, NULL, NULL);
}

static uint64_t for_ever(void) {
    __asm__ volatile("1: jmp 1b");
    return 0;
}

static uint64_t random_instructions(void) {
    uint64_t wide, seed;
    uint32_t half;
    uint8_t is_valid;
    register uint64_t narrow __asm__("r9") = -1;
    __asm__ volatile("rdrand %0; rdseed %1; rdrand %2; rdrand %w3; setc %4"
                     : "=r"(wide), "=r"(seed), "=r"(half), "+r"(narrow), "=r"(is_valid));
    return is_valid && narrow >> 16 == UINT64_MAX >> 16 ? wide ^ seed ^ half ^ narrow : 0;
}

static uint64_t random_bytes(void) {
    uint64_t sum = getrandom(table, sizeof table, 0);
    for (size_t i = 0; i < TABLE_WORDS; i++)
        sum ^= table[i];
    return sum ^ (uint64_t)&sum ^ (uint64_t)malloc(1 << 20);
}

/* The rewriter leaves a site with a prefix to trap, and on the model it would just run. */
static uint64_t time_stamps(void) {
    uint32_t low, other, core;
    __asm__ volatile(".byte 0x66; rdtsc" : "=a"(low)::"rdx");
    __asm__ volatile(".byte 0x66; rdtscp" : "=a"(other), "=c"(core)::"rdx");
    return ((uint64_t)low << 32 | other) ^ core ^ __rdtsc();
}

static uint64_t core_number(void) {
    uint64_t by_rdpid = 1;
    uint32_t by_lsl = 1, a, b, c, d;
    __asm__ volatile("rdpid %0; lsl %2, %1" : "+r"(by_rdpid), "+r"(by_lsl) : "r"(0x7b));
    __asm__ volatile(".byte 0x66; cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(1));
    return by_rdpid + by_lsl + (b >> 24);
}

static uint64_t features(void) {
    uint32_t a, b, c, d, enabled, signature;
    __asm__ volatile("xgetbv" : "=a"(enabled) : "c"(0) : "rdx");
    __asm__ volatile(".byte 0x66; cpuid" : "=a"(signature) : "a"(1) : "rbx", "rcx", "rdx");
    __cpuid_count(7, 0, a, b, c, d);
    return (uint64_t)signature << 32 | enabled << 16 | b;
}

static uint64_t cache_and_state_sizes(void) {
    uint32_t a, b, c, d;
    __cpuid_count(0xd, 0, a, b, c, d);
    return (uint64_t)sysconf(_SC_LEVEL3_CACHE_SIZE) << 32 | b;
}

static void sum_frame(int signal, siginfo_t *info, void *context) {
    const uint64_t *words = (const void *)((ucontext_t *)context)->uc_mcontext.fpregs;
    for (size_t i = 0; i < 832 / sizeof *words; i++)
        counter = counter * 31 + words[i];
    for (size_t i = 0; i < NGREG; i++)
        counter = counter * 31 + ((ucontext_t *)context)->uc_mcontext.gregs[i];
    flag = 1;
}

static uint64_t signal_frame(void) {
    flag = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = sum_frame, .sa_flags = SA_SIGINFO}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL);
    return counting() ^ counter;
}

static uint64_t stale_stack(void) {
    uint64_t sum = 0;
    const uint64_t *top = __builtin_frame_address(0);
    for (int i = 64; i < 4096; i++)
        sum = sum * 31 + top[-i];
    return sum;
}

static uint64_t alone(uint64_t (*run)(void)) {
    return run();
}

#define CASE(way, function) {#way " " #function "\n", way, function}
static const struct {
    const char *request;
    uint64_t (*way)(uint64_t (*)(void)), (*function)(void);
} cases[] = {
    CASE(until_flag, plain),
    CASE(until_flag, counting),
    CASE(until_flag, in_memory),
    CASE(until_flag, in_vector),
    CASE(until_flag, short_instructions),
    CASE(until_flag, past_prefix),
    CASE(until_flag, near_filter),
    CASE(until_flag, through_call),
    CASE(until_flag, through_runtime),
    CASE(until_flag, yielding),
    CASE(until_flag, on_pipe),
    CASE(until_flag, on_actions),
    CASE(until_flag, on_clock),
    CASE(until_flag, over_table),
    CASE(until_signal, plain),
    CASE(until_signal, first_pass),
    CASE(until_signal, counting),
    CASE(alone, spinlock),
    CASE(alone, pausing_spinlock),
    CASE(alone, sharing_pipe),
    CASE(alone, ping_pong),
    CASE(alone, polling),
    CASE(alone, racing),
    CASE(alone, for_ever),
    CASE(alone, random_instructions),
    CASE(alone, random_bytes),
    CASE(alone, time_stamps),
    CASE(alone, core_number),
    CASE(alone, features),
    CASE(alone, cache_and_state_sizes),
    CASE(alone, signal_frame),
    CASE(alone, stale_stack),
};

int main(void) {
    struct sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1))
        return 1;
    int client = accept(listener, NULL, NULL);
    FILE *requests = fdopen(client, "r");
    for (char line[64]; fgets(line, sizeof line, requests);)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            if (strcmp(line, cases[i].request) == 0)
                dprintf(client, "%lu\n", cases[i].way(cases[i].function));
    return 0;
}
