/* When to shuffle. The clock and interrupts are the host's, but the count of calls is not. */
#include <asm/sigcontext.h>
#include <asm/signal.h>
#include <asm/ucontext.h>
#include <asm/unistd.h>
#include <linux/time.h>

#include "boundary/untrusted.h"
#include "cpu/cpu.h"
#include "marshal/program_memory.h"
#include "policy/policy.h"
#include "shuffle/shuffle.h"
#include "threads/lifecycle.h"

#define MILLISECOND (1000 * MICROSECOND)
#define FRAME_REACH 0x1000 /* more than a signal's frame and the red zone */

/* These belong to the enclave: a fork child starts without them. */
static uint64_t shuffles, calls, due_time, longest_pause;

/* Libraries make coroutines in two ways: a handler returns to another stack, or it returns from the
 * alternate stack and a `longjmp` leads back there later. */
static void note_return_from_handler(uint64_t frame) {
    const stack_t *alternate = &current_thread()->signals.alternate_stack;
    uint64_t next_stack;
    if (frame - (uint64_t)alternate->ss_sp < alternate->ss_size ||
        copy_from_program(&next_stack, frame + offsetof(struct ucontext, uc_mcontext.rsp), 8) ||
        next_stack - frame > FRAME_REACH)
        address_space()->habits.switches_stacks = true;
}

bool shuffle_takes_call(const struct context *context) {
    uint32_t number = (uint32_t)context->registers[RAX];
    if (number == __NR_rt_sigreturn)
        note_return_from_handler(context->registers[RSP]);
    if (number == HOOK_SWITCHES_STACKS)
        address_space()->habits.switches_stacks = true;
    else if (number == HOOK_SHOW_ORIGINAL || number == HOOK_RETURN_TO_ORIGINAL)
        show_original(context->registers[R10], number == HOOK_RETURN_TO_ORIGINAL);
    else
        __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    return number >= HOOK_SHOW_ORIGINAL && number <= HOOK_SWITCHES_STACKS;
}

static void move_all_code(void) {
    SCOPED_MEMORY_LOCK();
    free_unmapped_objects();
    renew_forwarders();
    FOR_EACH_SHUFFLED (code)
        if (is_laid_out(code))
            lay_out(code);
}

static void note_shuffle(uint64_t start_time) {
    uint64_t interval = policy()->shuffle_interval_ms * MILLISECOND;
    uint64_t now = clock_now(CLOCK_MONOTONIC);
    /* A late shuffle does not put off the next, but the program always gets time between two. */
    uint64_t least_gap = larger(interval / 2, now - start_time);
    due_time = larger(smaller(due_time, now) + interval, now + least_gap);
    calls = 0;
    longest_pause = larger(longest_pause, now - start_time);
    write_untrusted(&enclave.untrusted_process->shuffles, ++shuffles);
    write_untrusted(&enclave.untrusted_process->longest_shuffle_nanoseconds, longest_pause);
}

bool shuffle_is_owed(void) {
    FOR_EACH_SHUFFLED (code)
        if (code->has_stale_shortcuts && is_laid_out(code))
            return true;
    return address_space()->shuffled && calls >= policy()->shuffle_calls;
}

void shuffle_if_due(void) {
    /* Such a stack is forgotten while a handler is on it, and may lie within the thread's own. */
    if (current_thread()->signals.alternate_stack.ss_flags & SS_AUTODISARM)
        address_space()->habits.switches_stacks = true;
    if (!address_space()->shuffled)
        return;
    uint64_t shuffles_seen = shuffles, now = clock_now(CLOCK_MONOTONIC);
    /* A fork child shuffles at once, or what one learns of it would hold for its parent too. */
    if (!due_time && !address_space()->habits.is_copy)
        due_time = now + policy()->shuffle_interval_ms * MILLISECOND;
    if (now < due_time && !shuffle_is_owed())
        return;
    /* Every thread that gets here waits, so the host gains nothing by holding one of them up. */
    thread_rest_if_asked(current_thread());
    if (shuffles != shuffles_seen)
        return;
    threads_stop_others();
    if (shuffles == shuffles_seen) {
        move_all_code();
        note_shuffle(now);
    }
    threads_resume_others();
}
