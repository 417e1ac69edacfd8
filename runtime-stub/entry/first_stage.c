/* What runs at CSSA 1. It only edits the interrupted frame, so that ERESUME continues in the second
 * stage. It takes no lock, makes no OCALL, and never builds on the interrupted stack. */
#include "boundary/gate.h"
#include "boundary/hooks.h"
#include "marshal/guarded.h"
#include "signals/signals.h"

static_assert(offsetof(struct sgx_gpr, rip) == offsetof(struct context, rip));

static struct fault take_fault(struct sgx_ssa_frame *frame, uint64_t entry_code) {
    uint32_t info = frame->gpr.exitinfo;
    frame->gpr.exitinfo = 0;
    /* An interrupt can come with the record of a page fault that the kernel has resolved. */
    if (entry_code != ENTER_FAULT || !(info & EXITINFO_VALID))
        return (struct fault){};
    struct fault fault = {.happened = true, .vector = info & EXITINFO_VECTOR};
    if (fault.vector == VECTOR_PF || fault.vector == VECTOR_GP) {
        fault.address = frame->exinfo.address;
        fault.error_code = frame->exinfo.error_code;
    }
    return fault;
}

static void go_to_second_stage(struct sgx_gpr *frame, struct thread *thread) {
    frame->rip = (uint64_t)second_stage_entry;
    frame->rsp = (uint64_t)thread;
    frame->rflags = FLAGS_INITIAL;
    frame->gsbase = (uint64_t)thread;
}

static void leave_program(struct sgx_gpr *frame, struct thread *thread, struct fault fault) {
    memcpy(&thread->context, frame, sizeof thread->context);
    thread->context.rflags &= FLAGS_ARITHMETIC | FLAGS_CONTROL;
    thread->context.rflags |= FLAGS_INITIAL;
    thread->gs_base = frame->gsbase == (uint64_t)thread ? 0 : frame->gsbase;
    thread->fault = fault;
    go_to_second_stage(frame, thread);
}

static void finish_trapping_return(struct sgx_gpr *frame, struct thread *thread) {
    if (thread->needs_attention || host_signal_is_waiting(thread)) {
        go_to_second_stage(frame, thread);
        return;
    }
    memcpy(frame, &thread->context, sizeof thread->context);
    frame->gsbase = thread->gs_base;
}

uint64_t first_stage(uint64_t entry_code, struct thread *thread) {
    if (entry_code != ENTER_FAULT && entry_code != ENTER_INTERRUPT)
        return EXIT_REFUSED;
    struct sgx_ssa_frame *ssa = (void *)((char *)thread + SLOT_SSA - SLOT_THREAD_BLOCK);
    struct sgx_gpr *frame = &ssa->gpr;
    struct fault fault = take_fault(ssa, entry_code);
    uint64_t rip = frame->rip;

    /* No fault is recorded, as after an interrupt. A thread in the program, or on its way back
     * there, goes to the second stage. One elsewhere in the runtime goes on, and sees
     * `needs_attention` before it returns. */
    if (!fault.happened) {
        thread->needs_attention = true;
        if (rip == (uint64_t)second_stage_entry)
            return 0;
        if (entry_code == ENTER_FAULT)
            return rip == (uint64_t)trapping_return ? 0 : EXIT_REFUSED;
        if (!is_runtime_address(rip))
            leave_program(frame, thread, fault);
        else if (is_between(rip, resume_program, resume_program_end))
            go_to_second_stage(frame, thread);
        return 0;
    }

    if (!is_runtime_address(rip) || is_between(rip, trapping_gates, trapping_return))
        leave_program(frame, thread, fault);
    else if (rip == (uint64_t)trapping_return)
        finish_trapping_return(frame, thread);
    else if (is_between(rip, guarded_start, guarded_end))
        frame->rip = (uint64_t)guarded_failure;
    else
        return EXIT_REFUSED; /* the runtime's own code must not fault, so do not go on */
    return 0;
}
