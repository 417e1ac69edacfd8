/* Every signal comes here first. Those that the enclave's instructions raise become exceptions;
 * the others reach the loader's handler as they would on hardware, between two instructions of the
 * enclave or of the host, and never in the middle of an ENCLU. */
#include "sim/pages.h"

#define REDIRECTED_CALL_SIZE 6 /* of the CALL that redirect_enclu_sites writes */

/* The words that IRETQ pops. */
enum { IRET_RIP, IRET_CS, IRET_RFLAGS, IRET_RSP };

[[gnu::visibility("hidden")]] extern const char model_jump_tail[], model_jump_tail_end[],
    model_restore_tail[], model_restore_tail_end[], model_leaf_tail[], model_leaf_tail_end[],
    model_enclu_trap[], model_exit_trap[];

uint32_t deferring_threads;

void defer_signal(struct model_thread *thread, const siginfo_t *info) {
    int signal = info ? info->si_signo : 0;
    for (size_t i = 0; i < thread->deferred_count; i++)
        if (thread->deferred[i].si_signo == signal)
            return;
    if (thread->deferred_count == 0)
        __atomic_add_fetch(&deferring_threads, 1, __ATOMIC_RELAXED);
    thread->deferred[thread->deferred_count++] = info ? *info : (siginfo_t){};
}

static siginfo_t take_deferred(struct model_thread *thread) {
    siginfo_t first = thread->deferred[0];
    thread->deferred_count--;
    memmove(thread->deferred, thread->deferred + 1, thread->deferred_count * sizeof first);
    if (thread->deferred_count == 0)
        __atomic_sub_fetch(&deferring_threads, 1, __ATOMIC_RELAXED);
    return first;
}

void lock_from_host(void) {
    model_thread_self()->locks_from_host = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    lock_acquire(&enclave.lock);
}

void unlock_from_host(void) {
    struct model_thread *thread = model_thread_self();
    lock_release(&enclave.lock);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    thread->locks_from_host = false;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (thread->deferred_count && !thread->in_loader_handler)
        model_delivery_trap();
}

static bool is_within(uint64_t address, const char *start, const char *end) {
    return address >= (uint64_t)start && address < (uint64_t)end;
}

static uint64_t pop_enclave_stack(struct sigcontext *registers) {
    lock_acquire(&enclave.lock);
    if (in_enclave(registers->rsp))
        access_page(registers->rsp, PROT_READ, &(struct fault){});
    uint64_t word = *(const uint64_t *)registers->rsp;
    lock_release(&enclave.lock);
    registers->rsp += sizeof word;
    return word;
}

/* If the thread is in one of vdso.S's tails, does the rest of that tail for it. */
static bool finish_tail(struct interruption *state) {
    struct sigcontext *registers = state->registers;
    if (is_within(registers->rip, model_jump_tail, model_jump_tail_end)) {
        registers->rip = registers->r11;
    } else if (is_within(registers->rip, model_restore_tail, model_restore_tail_end)) {
        const uint64_t *iret_frame = (const uint64_t *)registers->rsp;
        registers->rip = iret_frame[IRET_RIP];
        registers->eflags = iret_frame[IRET_RFLAGS];
        registers->rsp = iret_frame[IRET_RSP];
    } else if (is_within(registers->rip, model_leaf_tail, model_leaf_tail_end)) {
        registers->rip = pop_enclave_stack(registers);
        set_status_flags(registers);
    } else {
        return false;
    }
    state->in_model = false;
    return true;
}

/* The model's own code can touch an enclave page whose real rights are not there yet. */
static bool resolve_model_fault(const struct sigcontext *registers) {
    if (registers->trapno != VECTOR_PF || !in_enclave(registers->cr2))
        return false;
    lock_acquire(&enclave.lock);
    bool resolved = access_page(registers->cr2, READ_WRITE, &(struct fault){});
    lock_release(&enclave.lock);
    return resolved;
}

static bool take_own_trap(struct interruption *state) {
    struct sigcontext *registers = state->registers;
    if (registers->rip == (uint64_t)model_exit_trap ||
        registers->rip == (uint64_t)model_delivery_trap) {
        registers->rip++; /* past the HLT */
        return true;
    }
    if (!state->thread->inside)
        return emulate_host_instruction(registers);
    if (registers->rip == (uint64_t)model_enclu_trap) {
        registers->rip = pop_enclave_stack(registers) - REDIRECTED_CALL_SIZE;
        state->in_model = false;
        emulate_enclu(state, REDIRECTED_CALL_SIZE);
        return true;
    }
    return resolve_model_fault(registers) || emulate_host_instruction(registers) ||
           finish_tail(state);
}

static void deliver_deferred(struct interruption *state, struct ucontext *context) {
    struct model_thread *thread = state->thread;
    if (thread->locks_from_host || (state->in_model && !finish_tail(state))) {
        /* In the middle of a modelled ENCLU. Block further signals until its tail traps. */
        if (!thread->mask_is_saved)
            thread->saved_mask = context->uc_sigmask;
        thread->mask_is_saved = true;
        context->uc_sigmask |= ~ALWAYS_RELAYED_SIGNALS;
        return;
    }
    if (thread->mask_is_saved)
        context->uc_sigmask = thread->saved_mask;
    thread->mask_is_saved = false;
    if (thread->inside)
        asynchronous_exit(state, NULL);

    hide_enclave_pages();
    thread->in_loader_handler = true;
    while (thread->deferred_count) {
        siginfo_t info = take_deferred(thread);
        if (!info.si_signo)
            __atomic_add_fetch(&enclave.counters.injected_exits, 1, __ATOMIC_RELAXED);
        call_loader_handler(info.si_signo, info.si_signo ? &info : NULL, context);
    }
    thread->in_loader_handler = false;
}

/* Otherwise a thread that is inside, and in the loader's code, has jumped there. Under `strict` the
 * model never runs on the enclave's stack. */
static bool runs_model(const struct model_thread *thread, const struct sigcontext *registers) {
    bool has_jumped = note_loader_code_unsealed() || (model.strict && in_enclave(registers->rsp));
    return thread->inside && is_loader_code(registers->rip) && !has_jumped;
}

void model_take_signal(int signal, siginfo_t *info, struct ucontext *context) {
    struct model_thread *thread = context->uc_stack.ss_sp;
    if (!thread)
        fail_on_host_fault(signal, info, context);
    struct interruption state = {thread, &context->uc_mcontext, read_segment_bases(),
                                 runs_model(thread, &context->uc_mcontext)};
    write_segment_bases((struct segment_bases){thread->host_fs, (uint64_t)thread});
    reveal_enclave_pages();

    if (model_hooks.take_signal && model_hooks.take_signal(&state, signal, info)) {
        /* It may have deferred an exit. */
    } else if (signal_was_sent(signal, info, context)) {
        defer_signal(thread, info);
    } else if (thread->inside && !state.in_model) {
        take_enclave_exception(&state, signal, info);
    } else if (!take_own_trap(&state)) {
        fail_on_host_fault(signal, info, context);
    }
    if (thread->deferred_count && !thread->in_loader_handler)
        deliver_deferred(&state, context);
    if (thread->inside && !state.in_model)
        seal_loader_code_on_return();
    if (thread->inside)
        write_segment_bases(state.bases);
}
