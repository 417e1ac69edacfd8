/* Syscall User Dispatch, by which an emulator takes a thread's system calls as SIGSYS. The kernel
 * never sees the program's `syscall` instructions, so the runtime decides. */
#include <linux/audit.h>
#include <linux/prctl.h>

#include "marshal/program_memory.h"
#include "signals/delivery.h"

long user_dispatch_set(uint64_t mode, uint64_t start, uint64_t size, uint64_t selector) {
    bool is_on = mode == PR_SYS_DISPATCH_ON;
    if (is_on ? start && start + size <= start : mode || start || size || selector)
        return -EINVAL;
    current_thread()->user_dispatch = (struct user_dispatch){is_on, start, size, selector};
    return 0;
}

bool user_dispatch_takes_call(struct thread *thread, int number) {
    const struct user_dispatch *dispatch = &thread->user_dispatch;
    char choice = SYSCALL_DISPATCH_FILTER_BLOCK;
    if (thread->context.rip - dispatch->exempt_start < dispatch->exempt_size)
        return false;
    if (dispatch->selector && copy_from_program(&choice, dispatch->selector, sizeof choice))
        die_by_signal(SIGSEGV);
    if (choice == SYSCALL_DISPATCH_FILTER_ALLOW)
        return false;
    siginfo_t info = bare_signal_info(SIGSYS, SYS_USER_DISPATCH);
    info.si_call_addr = (void *)thread->context.rip;
    info.si_syscall = number;
    info.si_arch = AUDIT_ARCH_X86_64;
    thread->needs_attention = true;
    if (choice != SYSCALL_DISPATCH_FILTER_BLOCK || !deliver_fault_signal(thread, &info))
        die_by_signal(SIGSYS);
    return true;
}
