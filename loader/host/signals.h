/* Relaying signals. The kernel keeps the masks, the pending sets and the default actions; the
 * loader mirrors the program's choices, and queues for the enclave what the kernel delivers. */
#pragma once
#include "host/thread.h"
#include "platform/platform.h"

platform_signal_handler relay_signal;

long set_signal_action(struct host_process *process, int signal, enum host_action action,
                       uint64_t flags);

/* A signal that would end the process is caught if the enclave has asked for it, or if statistics
 * must be written first. The first of these is for a new loader. */
void catch_fatal_signals(struct host_process *process, uint64_t ignored);
void relay_fatal_signals(struct host_process *process);
void fatal_signals_after_fork(struct host_process *process, int parent);
/* It runs in its parent's enclave, so it must leave that before it dies. */
void catch_fatal_signals_in_vfork_child(struct host_process *process);

/* After the program's kill. Linux lets no thread return from one that ends its own process, but the
 * kernel may have given the signal to another thread. */
void fatal_signal_was_sent(struct host_thread *thread, int target, int signal);
/* At an exit or exec, which may have overtaken a fatal signal and ended the thread that had it. */
void die_if_signalled(struct host_process *process);

/* Sets the kernel's mask to the program's, or blocks all while the enclave has signals to take. */
void reapply_signal_mask(struct host_thread *thread);

/* The same, but with no system call if the mask is already right. */
static inline void apply_signal_mask(struct host_thread *thread) {
    const struct untrusted_thread *shared = thread->shared;
    if ((shared->signal_mask & ~ALWAYS_RELAYED_SIGNALS) != thread->applied_mask &&
        shared->signals_queued == shared->signals_taken) {
        reapply_signal_mask(thread);
    }
}

/* Makes a thread look at its signals, without queueing one. */
long interrupt_thread(struct host_thread *thread);
/* An interrupt that is pending at a real exec would end the new program. */
void refuse_interrupts(struct host_thread *thread, bool refuses);

/* Interrupts the calling thread again and again. Returns the timer, for timer_delete. */
long start_interrupt_timer(const struct host_thread *thread);
/* Whether a signal that this thread has taken is such an interrupt, and none of the program's. */
bool is_interrupt(const struct host_thread *thread, int signal, const siginfo_t *info);

/* For a thread that is ending: gives the process back what was not meant for this thread alone. */
void return_untaken_signals(struct host_thread *thread);

[[noreturn]] void die_of_signal(int signal);

/* A timer whose signal has this mark interrupts a thread inside, and does nothing to one outside.
 */
#define TICK_MARK 0x7367785f7469636bULL /* "sgx_tick" */
/* Returns the id of a new timer that is not set yet, or an errno. */
long create_interrupt_timer(const struct host_thread *thread, int clock, uint64_t mark);
