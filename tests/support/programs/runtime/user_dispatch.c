/* Syscall User Dispatch: a thread takes its own system calls as SIGSYS. */
#include "cases.h"

#include <linux/audit.h>
#include <sys/prctl.h>

#define ANSWER 4417
#define CODE_OF_USER_DISPATCH 2

static volatile char selector;
static siginfo_t seen;
static greg_t seen_rip, seen_rax;

static void emulate(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    seen = *info;
    seen_rip = registers[REG_RIP];
    seen_rax = registers[REG_RAX];
    registers[REG_RAX] = ANSWER;
}

static long set_dispatch(long mode, long start, long size, volatile char *byte) {
    return prctl(PR_SET_SYSCALL_USER_DISPATCH, mode, start, size, byte);
}

static void take_calls(long exempt_start, long exempt_size) {
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
    CHECK_EQUAL(set_dispatch(PR_SYS_DISPATCH_ON, exempt_start, exempt_size, &selector), 0);
}

static bool is_taken(void) {
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
    long result = syscall(SYS_sched_yield);
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    return result == ANSWER;
}

CASE(the_handler_answers_for_the_kernel) {
    take_calls(0, 0);
    CHECK_EQUAL(syscall(SYS_sched_yield), 0);
    for (int round = 0; round < 100; round++)
        CHECK(is_taken());
    CHECK(seen.si_code == CODE_OF_USER_DISPATCH && seen.si_arch == AUDIT_ARCH_X86_64);
    CHECK(seen.si_syscall == SYS_sched_yield && seen_rax == SYS_sched_yield);
    CHECK_EQUAL(seen.si_call_addr, seen_rip);
    CHECK_EQUAL(set_dispatch(PR_SYS_DISPATCH_OFF, 0, 0, NULL), 0);
    CHECK(!is_taken());
}

CASE(a_range_is_exempt) {
    take_calls(0, 0);
    CHECK(is_taken());
    CHECK((unsigned long)seen_rip - (unsigned long)syscall < 64);
    take_calls(seen_rip, 1);
    CHECK(!is_taken());
    take_calls(seen_rip - 16, 16);
    CHECK(is_taken());
}

static void *check_not_taken(void *unused) {
    CHECK(!is_taken());
    return NULL;
}

CASE(threads_and_children_start_without_it) {
    take_calls(0, 0);
    pthread_join(start_thread(check_not_taken, NULL), NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(is_taken());
    CHECK_EQUAL(wait_status(child, 0), 0);
    CHECK(is_taken());
}

CASE(an_exec_turns_it_off) {
    char *selector_of_this_program = map_anonymous(PAGE, READ_WRITE);
    CHECK_EQUAL(set_dispatch(PR_SYS_DISPATCH_ON, 0, 0, selector_of_this_program), 0);
    CHECK(!execl("/proc/self/exe", "again", "bad_requests_are_refused", NULL));
}

CASE(bad_requests_are_refused) {
    CHECK_FAILS(set_dispatch(PR_SYS_DISPATCH_OFF, 0, 0, &selector), EINVAL);
    CHECK_FAILS(set_dispatch(PR_SYS_DISPATCH_ON, PAGE, -1, &selector), EINVAL);
    CHECK_FAILS(set_dispatch(99, 0, 0, NULL), EINVAL);
}

FATAL_CASE(an_unknown_choice_is_fatal, SIGSYS) {
    take_calls(0, 0);
    selector = 7;
    syscall(SYS_sched_yield);
}

FATAL_CASE(an_unreadable_selector_is_fatal, SIGSEGV) {
    set_dispatch(PR_SYS_DISPATCH_ON, 0, 0, map_anonymous(PAGE, PROT_NONE));
    syscall(SYS_sched_yield);
}
