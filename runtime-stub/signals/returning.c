/* The way back to the program, on which its signals are delivered. */
#include "boundary/gate.h"
#include "boundary/locking.h"
#include "signals/signals.h"
#include "state/shuffle_hooks.h"
#include "threads/lifecycle.h"

static bool is_canonical(uint64_t address) {
    return (int64_t)(address << 16) >> 16 == (int64_t)address;
}

void prepare_to_resume(void) {
    struct thread *thread = current_thread();
    SHUFFLE_HOOK(shuffle_if_due());
    if (thread->needs_attention || host_signal_is_waiting(thread)) {
        /* Cleared first, so that whatever comes from here on is seen by resume_program. */
        __atomic_store_n(&thread->needs_attention, false, __ATOMIC_SEQ_CST);
        thread_rest_if_asked(thread);
        thread_end_if_asked(thread);
        signals_deliver(thread);
        /* A signal that is queued during an OCALL does not interrupt the thread, so look again. */
        if (host_signal_is_waiting(thread))
            thread->needs_attention = true;
    }
    /* A jump to a non-canonical address faults at the jump, which would be in the runtime. */
    while (!is_canonical(thread->context.rip))
        raise_fault(SIGSEGV, SI_KERNEL, 0, VECTOR_GP);
    SHUFFLE_HOOK(shuffle_enter_copy(thread));
    if (thread->gs_base)
        resume_program_by_trap();
}

void return_to_program(void) {
    prepare_to_resume();
    resume_program();
}
