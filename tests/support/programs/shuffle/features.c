/* What must keep working while code moves. The first argument picks a case. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#ifdef __GLIBC__
#include <execinfo.h>
#endif

#include "features.h"

#define CASE(name) MOVING void moving_##name(void)
#define STACK_SIZE 0x20000
#define AUTODISARM (1U << 31)

static char *self;

MOVING int moving_compare(const void *first, const void *second) {
    syscall(SYS_getpid);
    return *(const int *)first - *(const int *)second;
}

static int (*volatile stored)(const void *, const void *) = moving_compare;

CASE(pointers) {
    int (*volatile taken)(const void *, const void *) = moving_compare;
    int numbers[64];
    for (int i = 0; i < 64; i++)
        numbers[i] = i * 37 % 64;
    qsort(numbers, 64, sizeof *numbers, taken);
    printf("%d %d %d %d\n", numbers[0], numbers[63], taken == moving_compare, taken == stored);
}

static MOVING long moving_switch(int choice, long value) {
    switch (choice) {
    case 0:
        return value + syscall(SYS_getpid) * 0;
    case 1:
        return value * 3;
    case 2:
        return value ^ 0x55;
    case 3:
        return value - 7;
    case 4:
        return value << 2;
    case 5:
        return value / 3;
    case 6:
        return ~value;
    default:
        return value % 1009;
    }
}

static MOVING long moving_threaded(const char *program) {
    static const void *const labels[] = {&&stop, &&add, &&twice, &&wait};
    long value = 1;
    goto *labels[(int)*program++];
add:
    value += 5;
    goto *labels[(int)*program++];
twice:
    value *= 2;
    goto *labels[(int)*program++];
wait:
    moving_churn();
    goto *labels[(int)*program++];
stop:
    return value;
}

CASE(jump_tables) {
    long value = 1;
    for (int i = 0; i < 4000; i++)
        value = moving_switch(i % 8, value);
    printf("%ld %ld\n", value, moving_threaded("\1\2\3\2\1\3\1"));
}

static long moving_odd(long count, long sum);

static MOVING long moving_even(long count, long sum) {
    return count ? moving_odd(count - 1, sum + count) : sum;
}

static long (*volatile next_step)(long, long) = moving_even;

static MOVING long moving_odd(long count, long sum) {
    if (count % 1000 == 1)
        syscall(SYS_getpid);
    return count ? next_step(count - 1, sum ^ count) : sum;
}

CASE(tail_calls) {
    printf("%ld\n", moving_even(1000000, 0)); /* deeper than the stack, if they were calls */
}

static MOVING __attribute__((cold)) void moving_rare(long value) {
    moving_churn();
    printf("rare %ld\n", value);
}

static MOVING long moving_split(long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) {
        if (i % 100 == 99) {
            moving_rare(sum);
            sum /= 2;
        }
        sum += moving_switch(i % 7 + 1, i);
    }
    return sum;
}

CASE(cold_parts) {
    printf("%ld\n", moving_split(300));
}

static MOVING long patched_site(void (*leaf)(void)) {
    long result = SYS_getpid;
    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11", "memory");
    return moving_descend(3, leaf) + (result == getpid());
}

CASE(patched_sites) {
    for (int i = 0; i < 3; i++)
        printf("%ld\n", patched_site(moving_churn));
}

static MOVING void *moving_worker(void *seed) {
    long value = (long)seed;
    for (int round = 0; round < 6; round++)
        value = moving_even(100000, value) % 1009 + moving_descend(10 + round, moving_churn);
    return (void *)value;
}

static void run_in_threads(void *(*work)(void *)) {
    pthread_t workers[4];
    for (long i = 0; i < 4; i++)
        pthread_create(&workers[i], NULL, work, (void *)i);
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(workers[i], &result);
        printf("%ld\n", (long)result);
    }
}

CASE(threads) {
    run_in_threads(moving_worker);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    sigaction(signal, &action, NULL);
}

static volatile sig_atomic_t ticks;

static MOVING void moving_tick(int signal, siginfo_t *info, void *context) {
    moving_descend(3, moving_churn);
    ticks++;
}

static MOVING void moving_await_ticks(void) {
    for (int goal = ticks + 5; ticks < goal;) {
        int before = ticks;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
        while (ticks == before)
            if (moving_even(100, 0) != moving_even(100, 0))
                abort();
    }
}

static void use_alternate_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(STACK_SIZE), .ss_size = STACK_SIZE}, NULL);
}

CASE(signals) {
    handle(SIGALRM, moving_tick, 0);
    printf("%ld\n", moving_descend(20, moving_await_ticks));
}

CASE(alternate_stack) {
    use_alternate_stack();
    handle(SIGALRM, moving_tick, SA_ONSTACK);
    printf("%ld\n", moving_descend(20, moving_await_ticks));
}

static MOVING void moving_raise(void) {
    raise(SIGALRM);
    getppid();
}

CASE(disarmed_stack) {
    char stack[STACK_SIZE]; /* above the frames that the signal interrupts */
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_flags = AUTODISARM, .ss_size = sizeof stack}, NULL);
    handle(SIGALRM, moving_tick, SA_ONSTACK);
    printf("%ld\n", moving_descend(20, moving_raise));
}

/* mov eax, [rdi]; add eax, 1; ret, and nothing that a compiler might put first. */
int moving_load(const int *place);
__asm__(".text; .p2align 4; .type moving_load, @function; moving_load: .cfi_startproc;"
        "mov (%rdi), %eax; add $1, %eax; nopl 0(%rax, %rax); ret;"
        ".cfi_endproc; .size moving_load, . - moving_load; .p2align 4");

static MOVING void moving_skip_load(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    printf("at offset %ld\n", (long)(registers[REG_RIP] - (greg_t)moving_load));
    moving_churn();
    registers[REG_RIP] += 2;
    registers[REG_RAX] = 41;
}

CASE(handler_changes_rip) {
    handle(SIGSEGV, moving_skip_load, 0);
    for (int i = 0; i < 3; i++)
        printf("%d\n", moving_load(NULL));
}

static sigjmp_buf way_back;

static MOVING void moving_jump_back(void) {
    moving_churn();
    siglongjmp(way_back, 7);
}

static MOVING void moving_jump_from_handler(int signal, siginfo_t *info, void *context) {
    moving_jump_back();
}

static MOVING void moving_fault(void) {
    moving_load(NULL);
}

static MOVING void catch_jumps(void) {
    for (volatile int round = 0; round < 4; round++) {
        if (sigsetjmp(way_back, 1))
            printf("back %d\n", round);
        else
            moving_descend(10, round % 2 ? moving_fault : moving_jump_back);
    }
}

CASE(longjmp) {
    handle(SIGSEGV, moving_jump_from_handler, 0);
    printf("%ld\n", moving_descend(5, catch_jumps));
}

static pid_t child;

static MOVING void moving_wait(void) {
    int status;
    waitpid(child, &status, 0);
    printf("status %#x\n", status);
}

static MOVING void moving_split_process(void) {
    moving_churn();
    child = fork();
    moving_churn();
}

CASE(fork) {
    long result = moving_descend(12, moving_split_process);
    if (!child)
        _exit(result % 100);
    moving_wait();
}

static MOVING void borrow_process(void) {
    if (!(child = vfork())) {
        moving_descend(4, moving_churn);
        execl(self, self, "cold_parts", NULL);
        _exit(1);
    }
    moving_wait();
}

static MOVING void moving_spawn(void) {
    fflush(stdout);
    posix_spawn(&child, self, NULL, NULL, (char *[]){self, "pointers", NULL}, NULL);
    moving_wait();
    moving_churn();
}

CASE(vfork) {
    printf("%ld\n", moving_descend(6, borrow_process));
    printf("%ld\n", moving_descend(6, moving_spawn));
}

static MOVING void moving_replace(void) {
    moving_churn();
    execl(self, self, "jump_tables", NULL);
}

CASE(exec) {
    moving_descend(6, moving_replace);
}

CASE(dlclose) {
    for (int round = 0; round < 4; round++) {
        void *plugin = dlopen(PLUGIN, RTLD_NOW);
        long (*call_back)(void (*)(void)) = dlsym(plugin, "moving_call_back");
        printf("%ld\n", call_back(moving_churn));
        printf("%d\n", dlclose(plugin));
        moving_churn();
    }
}

static MOVING void *moving_errand(void *kind) {
    long sum = 0;
    for (int round = 0; round < 3; round++) {
        int status = 0;
        pid_t pid = 0;
        if (kind == (void *)0 && !(pid = fork()))
            _exit(moving_descend(4, moving_churn) % 100);
        if (kind == (void *)1)
            posix_spawn(&pid, self, NULL, NULL, (char *[]){self, "no such case", NULL}, NULL);
        if (pid) {
            waitpid(pid, &status, 0);
        } else {
            void *plugin = dlopen(PLUGIN, RTLD_NOW);
            status = ((long (*)(void (*)(void)))dlsym(plugin, "moving_call_back"))(moving_churn);
            dlclose(plugin);
        }
        sum += status;
    }
    return (void *)sum;
}

/* One thread forks, one spawns, and two load and unload a library. */
CASE(all_at_once) {
    run_in_threads(moving_errand);
}

MOVING int moving_name_caller(void) {
    Dl_info found = {};
    return dladdr(__builtin_return_address(0), &found) && strstr(found.dli_fname, "features");
}

CASE(callers_of_dl) {
    /* By its name, or the build would see that it reads its return address, and pin this one. */
    int (*name_caller)(void) = dlsym(RTLD_DEFAULT, "moving_name_caller");
    for (int round = 0; round < 3; round++) {
        moving_churn();
        printf("%d %d\n", dlsym(RTLD_NEXT, "puts") == puts, name_caller());
        printf("%d\n", dlsym(RTLD_NEXT, "moving_compare") == NULL);
    }
}

static MOVING void moving_clean_up(void *name) {
    moving_churn();
    puts(name);
}

static volatile int is_waiting;

static MOVING void moving_block(void) {
    is_waiting = 1;
    pause();
}

static MOVING void moving_spin(void) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (is_waiting = 1;;)
        moving_even(100, 0);
}

static MOVING void moving_leave(void) {
    is_waiting = 1;
    moving_churn();
    pthread_exit(PTHREAD_CANCELED);
}

static MOVING void *cancelled(void *leaf) {
    pthread_cleanup_push(moving_clean_up, "cleaned up");
    moving_descend(8, leaf);
    pthread_cleanup_pop(0);
    return NULL;
}

CASE(cancellation) {
    void (*const leaves[])(void) = {moving_block, moving_spin, moving_leave};
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        void *result;
        is_waiting = 0;
        pthread_create(&thread, NULL, cancelled, leaves[i]);
        do
            moving_churn();
        while (!is_waiting);
        if (leaves[i] != moving_leave)
            pthread_cancel(thread);
        pthread_join(thread, &result);
        printf("%d\n", result == PTHREAD_CANCELED);
    }
}

/* The handler's frame becomes a coroutine, as in GNU Pth and QEMU. */
static sigjmp_buf coroutine;

static MOVING void jump_to_main(void) {
    if (!sigsetjmp(coroutine, 0))
        siglongjmp(way_back, 1);
}

static MOVING void capture_stack(int signal, siginfo_t *info, void *context) {
    if (sigsetjmp(coroutine, 0)) {
        printf("%ld\n", moving_descend(9, jump_to_main));
        siglongjmp(way_back, 1);
    }
}

static MOVING void jump_to_coroutine(void) {
    if (!sigsetjmp(way_back, 0))
        siglongjmp(coroutine, 1);
}

CASE(coroutine_from_a_handler) {
    use_alternate_stack();
    handle(SIGUSR1, capture_stack, SA_ONSTACK);
    raise(SIGUSR1);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    for (int round = 0; round < 2; round++) {
        moving_churn();
        jump_to_coroutine();
    }
}

/* The handler returns to the other of two contexts, as preemptive green threads do. */
static gregset_t waiting_registers;

static MOVING void swap_registers(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    for (int i = 0; i <= REG_RIP; i++) {
        greg_t own = registers[i];
        registers[i] = waiting_registers[i];
        waiting_registers[i] = own;
    }
}

static MOVING void moving_give_way(void) {
    ticks += kill(getpid(), SIGUSR1);
}

static MOVING void moving_green_thread(void) {
    for (;;)
        printf("%ld\n", moving_descend(9, moving_give_way));
}

CASE(handler_changes_stack) {
    waiting_registers[REG_RSP] = (greg_t)malloc(STACK_SIZE) + STACK_SIZE - 8;
    waiting_registers[REG_RIP] = (greg_t)moving_green_thread;
    handle(SIGUSR1, swap_registers, 0);
    for (int round = 0; round < 3; round++) {
        moving_churn();
        moving_give_way();
    }
}

#ifdef __GLIBC__
CASE(origin) {
    int (*open_sibling)(void) = dlsym(dlopen(PLUGIN, RTLD_NOW), "moving_open_sibling");
    printf("%d\n", open_sibling());
}

MOVING void moving_print_trace(void) {
    void *frames[32];
    moving_churn();
    int count = backtrace(frames, 32);
    char **names = backtrace_symbols(frames, count);
    for (int i = 0; i < count; i++)
        printf("%.*s\n", (int)strcspn(strchr(names[i], '('), "["), strchr(names[i], '('));
}

static MOVING void moving_trace_fault(int signal, siginfo_t *info, void *context) {
    moving_print_trace();
    exit(0);
}

CASE(backtrace) {
    moving_descend(3, moving_print_trace);
    handle(SIGSEGV, moving_trace_fault, 0);
    moving_descend(3, moving_fault);
}

static ucontext_t scheduler, tasks[3], *running;

static MOVING void yield(void) {
    ticks += swapcontext(running, &scheduler);
}

static MOVING void moving_task(int number) {
    for (int round = 0; round < 2; round++)
        printf("%d: %ld\n", number, moving_descend(5 + number + round, yield));
}

static MOVING void resume(void) {
    ticks += swapcontext(&scheduler, running);
}

static MOVING void prepare_task(int number) {
    getcontext(&tasks[number]);
    tasks[number].uc_stack = (stack_t){.ss_sp = malloc(STACK_SIZE), .ss_size = STACK_SIZE};
    tasks[number].uc_link = &scheduler;
    makecontext(&tasks[number], (void (*)(void))moving_task, 1, number);
}

CASE(makecontext) {
    for (int number = 0; number < 3; number++)
        prepare_task(number);
    for (int turn = 0; turn < 9; turn++) {
        running = &tasks[turn % 3];
        moving_descend(2, resume);
        moving_churn();
    }
}
#endif

#ifdef OWN_COROUTINES
void switch_stack(void **saved, void *next);
__asm__(".text; switch_stack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret; .p2align 4");

static void *main_stack, *task_stack;

static MOVING void moving_own_yield(void) {
    switch_stack(&task_stack, main_stack);
    ticks++;
}

static MOVING void moving_own_task(void) {
    for (int round = 0;; round++)
        printf("%ld\n", moving_descend(7 + round, moving_own_yield));
}

CASE(own_coroutines) {
    void **top = (void **)((char *)calloc(1, STACK_SIZE) + STACK_SIZE);
    top[-2] = moving_own_task;
    task_stack = top - 8;
    for (int turn = 0; turn < 4; turn++) {
        switch_stack(&main_stack, task_stack);
        moving_churn();
    }
}
#endif

int main(int count, char **arguments) {
    self = arguments[0];
#define TRY(name)                                                                                  \
    if (!strcmp(arguments[1], #name))                                                              \
    return moving_##name(), 0
    TRY(pointers);
    TRY(jump_tables);
    TRY(tail_calls);
    TRY(cold_parts);
    TRY(patched_sites);
    TRY(threads);
    TRY(signals);
    TRY(alternate_stack);
    TRY(disarmed_stack);
    TRY(handler_changes_rip);
    TRY(longjmp);
    TRY(fork);
    TRY(vfork);
    TRY(exec);
    TRY(dlclose);
    TRY(all_at_once);
    TRY(callers_of_dl);
    TRY(cancellation);
    TRY(coroutine_from_a_handler);
    TRY(handler_changes_stack);
#ifdef __GLIBC__
    TRY(origin);
    TRY(backtrace);
    TRY(makecontext);
#endif
#ifdef OWN_COROUTINES
    TRY(own_coroutines);
#endif
    return 2;
}
