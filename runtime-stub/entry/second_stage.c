/* The second stage: turns a fault of the program's into a page, an emulation or a signal. */
#include "boundary/gate.h"
#include "boundary/hooks.h"
#include "boundary/vector_state.h"
#include "entry/dispatch.h"
#include "interpreter/interpreter.h"
#include "memory/memory.h"
#include "signals/signals.h"
#include "state/enclave.h"
#include "state/shuffle_hooks.h"

#define XSAVE_CONTROL_WORD 0
#define XSAVE_STATUS_WORD 2
#define MXCSR_MASK_SHIFT 7

/* The exception flags, which MXCSR and the x87 status word share. */
enum {
    INVALID = 0x1,
    DENORMAL = 0x2,
    DIVIDE = 0x4,
    OVERFLOW = 0x8,
    UNDERFLOW = 0x10,
    INEXACT = 0x20
};

static void handle_page_fault(const struct fault *fault) {
    int access = fault->error_code & PAGE_FAULT_FETCH   ? PROT_EXEC
                 : fault->error_code & PAGE_FAULT_WRITE ? PROT_WRITE
                                                        : PROT_READ;
    /* The runtime's own map decides, so a host that withholds a page cannot raise a signal. */
    enum fault_outcome outcome = memory_handle_fault(fault->address, access);
    if (outcome == FAULT_NO_BACKING &&
        !memory_write_back(align_down(fault->address, PAGE_SIZE), PAGE_SIZE, WRITE_BACK_RELOAD))
        outcome = memory_handle_fault(fault->address, access);
    if (outcome == FAULT_UNMAPPED || outcome == FAULT_FORBIDDEN)
        raise_fault(SIGSEGV, outcome == FAULT_UNMAPPED ? SEGV_MAPERR : SEGV_ACCERR, fault->address,
                    VECTOR_PF);
    else if (outcome != FAULT_RESOLVED)
        raise_fault(SIGBUS, BUS_ADRERR, fault->address, VECTOR_PF);
}

static int floating_point_code(struct thread *thread, int vector) {
    static const struct {
        uint8_t exceptions, code;
    } causes[] = {{INVALID, FPE_FLTINV},
                  {DIVIDE, FPE_FLTDIV},
                  {OVERFLOW, FPE_FLTOVF},
                  {UNDERFLOW | DENORMAL, FPE_FLTUND},
                  {INEXACT, FPE_FLTRES}};
    vector_state_borrow();
    const uint8_t *state = saved_vector_state(thread);
    uint32_t mxcsr = *(const uint32_t *)(state + XSAVE_MXCSR);
    uint32_t unmasked = vector == VECTOR_XM ? mxcsr & ~(mxcsr >> MXCSR_MASK_SHIFT)
                                            : state[XSAVE_STATUS_WORD] & ~state[XSAVE_CONTROL_WORD];
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (unmasked & causes[i].exceptions)
            return causes[i].code;
    return FPE_FLTUNK;
}

static void handle_illegal_instruction(struct context *context) {
    if (is_between(context->rip, trapping_gates, trapping_return)) {
        gate_main((context->rip - (uint64_t)trapping_gates) / UD2_SIZE);
        return;
    }
    __atomic_add_fetch(&enclave.untrusted_process->counters.traps, 1, __ATOMIC_RELAXED);
    if (!interpret(context, run_site))
        raise_fault(SIGILL, ILL_ILLOPN, original_address(context->rip), VECTOR_UD);
}

static void handle_fault(struct thread *thread, const struct fault *fault) {
    struct context *context = &thread->context;
    switch (fault->vector) {
    case VECTOR_PF:
        handle_page_fault(fault);
        break;
    case VECTOR_UD:
    case VECTOR_BP: /* inside, INT3 is a fault at the instruction, which the interpreter knows */
        handle_illegal_instruction(context);
        break;
    case VECTOR_DE:
        raise_fault(SIGFPE, FPE_INTDIV, original_address(context->rip), VECTOR_DE);
        break;
    case VECTOR_MF:
    case VECTOR_XM:
        raise_fault(SIGFPE, floating_point_code(thread, fault->vector),
                    original_address(context->rip), fault->vector);
        break;
    case VECTOR_AC:
        raise_fault(SIGBUS, BUS_ADRALN, 0, VECTOR_AC);
        break;
    case VECTOR_DB:
        raise_fault(SIGTRAP, TRAP_BRKPT, context->rip, VECTOR_DB);
        break;
    default:
        raise_fault(SIGSEGV, SI_KERNEL, 0, fault->vector);
    }
}

void second_stage(void) {
    struct thread *thread = current_thread();
    SHUFFLE_HOOK(shuffle_leave_copy(thread));
    if (thread->fault.happened) {
        thread->fault.happened = false;
        handle_fault(thread, &thread->fault);
    }
    return_to_program();
}
