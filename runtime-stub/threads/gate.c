#include "threads/gate.h"

#include <asm/prctl.h>

#include "abi/sgx.h"
#include "cpu/cpu.h"
#include "memory/memory.h"
#include "memory/program_memory.h"
#include "process/process.h"
#include "signals/signals.h"
#include "syscalls/syscalls.h"
#include "threads/gate_labels.h"
#include "threads/lifecycle.h"

static void emulate_syscall(struct context *context) {
    run_syscall(context);
}

static const struct site_contract {
    void (*emulate)(struct context *);
    enum general_register next_instruction; /* where the trampoline puts its address */
    uint8_t size;
} contracts[SITE_KIND_COUNT] = {
    [SITE_SYSCALL] = {emulate_syscall, RCX, 2},
    [SITE_CPUID] = {emulate_cpuid, RDX, 2},
    [SITE_RDTSC] = {emulate_rdtsc, RDX, 2},
    [SITE_RDTSCP] = {emulate_rdtscp, RDX, 3},
};

void gate_main(enum site_kind kind) {
    struct context *context = &current_thread()->context;
    context->rip = context->registers[contracts[kind].next_instruction];
    contracts[kind].emulate(context);
    return_to_program();
}

void gate_roll_back(struct context *context) {
    for (int kind = 0; kind < SITE_KIND_COUNT; kind++)
        if (context->rip == gate_addresses[kind])
            context->rip =
                context->registers[contracts[kind].next_instruction] - contracts[kind].size;
}

void gate_give_up_gs(void) {
    for (size_t kind = 0; kind < SITE_KIND_COUNT; kind++)
        __atomic_store_n(&gate_targets[kind], (uint64_t)trapping_gates + kind * UD2_SIZE,
                         __ATOMIC_SEQ_CST);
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
    uint64_t number = (uint32_t)registers[RAX];
    const uint64_t arguments[6] = {registers[RDI], registers[RSI], registers[RDX],
                                   registers[R10], registers[R8],  registers[R9]};
    registers[RCX] = context->rip;
    registers[R11] = context->rflags;

    long result = dispatch_syscall(number, arguments);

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

static bool is_canonical(uint64_t address) {
    return (int64_t)(address << 16) >> 16 == (int64_t)address;
}

void return_to_program(void) {
    struct thread *thread = current_thread();
    if (thread->needs_attention || host_signal_is_waiting(thread)) {
        /* Cleared first, so that whatever comes from here on is seen by resume_program. */
        __atomic_store_n(&thread->needs_attention, false, __ATOMIC_SEQ_CST);
        thread_rest_if_asked(thread);
        thread_end_if_asked(thread);
        signals_deliver(thread);
        /* A signal that came during an OCALL raised no interrupt. */
        if (host_signal_is_waiting(thread))
            thread->needs_attention = true;
    }
    /* The jump to such an address would fault in the runtime. */
    while (!is_canonical(thread->context.rip))
        raise_fault(SIGSEGV, SI_KERNEL, 0, VECTOR_GP);
    if (thread->gs_base)
        resume_program_by_trap();
    resume_program();
}

void vector_state_reset(struct thread *thread) {
    extern const uint8_t initial_vector_state[];
    memcpy(saved_vector_state(thread), initial_vector_state, XSAVE_HEADER_END);
    thread->vector_state_saved = true;
}

SYSCALL_HANDLER(arch_prctl) {
    struct thread *thread = current_thread();
    int operation = (int)arguments[0];
    uint64_t value = arguments[1];
    if (operation == ARCH_GET_FS || operation == ARCH_GET_GS) {
        uint64_t base = operation == ARCH_GET_FS ? read_fs_base() : thread->gs_base;
        return copy_to_program(value, &base, sizeof base);
    }
    if (operation == ARCH_GET_CPUID)
        return 1;
    if (operation != ARCH_SET_FS && operation != ARCH_SET_GS)
        return -EINVAL;
    if (value >= USER_ADDRESS_END)
        return -EPERM;
    if (operation == ARCH_SET_FS) {
        set_fs_base(value);
    } else {
        memory_note_gs_claim();
        thread->gs_base = value;
    }
    return 0;
}
