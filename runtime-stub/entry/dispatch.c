#include "entry/dispatch.h"

#include "marshal/forward.h"
#include "marshal/signatures.h"
#include "memory/memory.h"
#include "policy/policy.h"
#include "signals/signals.h"
#include "state/process.h"
#include "state/shuffle_hooks.h"
#include "syscall_names.h"

static long run(uint64_t number, const uint64_t arguments[6]) {
    if (policy_denies_syscall(number) && !current_process()->runs_starter) {
        refuse(REFUSED_SYSCALL, syscall_names[number]);
        return -EPERM;
    }
    if (syscall_table[number].group && !policy_allows_syscall_group(syscall_table[number].group))
        return -EPERM;
    syscall_handler *handler = syscall_handlers[number];
    return handler ? handler(number, arguments) : forward_syscall(number, arguments);
}

static long dispatch_syscall(uint64_t number, const uint64_t arguments[6]) {
    if (number >= SYSCALL_COUNT || !syscall_names[number])
        return refuse_syscall(number, ENOSYS);
    return enclave.trace ? run_traced(run, number, arguments) : run(number, arguments);
}

static enum interruption interruption_of(const struct thread *thread, long result) {
    if (result == OCALL_NOT_STARTED)
        return RESTART_ALWAYS;
    if (result == OCALL_RESTARTABLE)
        return RESTART_IF_ASKED;
    if (result == -EINTR && (host_signal_is_waiting(thread) || thread->signals.held))
        return RESTART_UNLESS_HANDLED;
    return NOT_INTERRUPTED;
}

bool run_syscall(struct context *context) {
    struct thread *thread = current_thread();
    uint64_t *registers = context->registers;
    uint64_t number = (uint32_t)registers[RAX]; /* as the kernel reads it */
    const uint64_t arguments[6] = {registers[RDI], registers[RSI], registers[RDX],
                                   registers[R10], registers[R8],  registers[R9]};
    registers[RCX] = context->rip;
    registers[R11] = context->rflags;
    if (SHUFFLE_HOOK(shuffle_takes_call(context)))
        return false;
    if (thread->user_dispatch.is_on && user_dispatch_takes_call(thread, (int)number))
        return false;

    /* Reading the TSC would add half to a call that stays inside. */
    if (spare_size && thread->has_asked_host)
        memory_age_spares();
    thread->has_asked_host = false;
    long result = dispatch_syscall(number, arguments);

    if ((result < 0 || host_signal_is_waiting(thread)) && number != __NR_rt_sigreturn)
        signals_note_result(number, result);
    /* rt_sigreturn gives back any RAX, which is no result. */
    if (result < 0 && number != __NR_rt_sigreturn)
        thread->signals.interruption = interruption_of(thread, result);
    if (thread->signals.interruption)
        thread->needs_attention = true;
    else
        registers[RAX] = (uint64_t)result;
    if (thread->signals.interruption != RESTART_UNLESS_HANDLED)
        thread->signals.has_temporary_mask = false;
    return !thread->needs_attention && !host_signal_is_waiting(thread);
}
