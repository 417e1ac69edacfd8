#include "serve/process/borrowing.h"

#include <linux/prctl.h>
#include <linux/sched.h>

#include "host/finish.h"
#include "host/signals.h"
#include "serve/descriptor_guards.h"

void borrowing_prepare(struct host_process *child, const struct host_thread *lender,
                       uint64_t clone_flags) {
    struct host_process *parent = lender->process;
    /* A parent's only thread is outside for as long as the child is inside, and holds nothing. */
    bool needs_tie = parent->thread_count > 1 || parent->tied_to;
    child->tied_to = needs_tie && !(clone_flags & CLONE_PARENT) ? lender : NULL;
    /* Held until the kernel has copied the descriptors, so that both copies agree. */
    hidden_lock();
    child->parents_hidden_lock = &parent->hidden.lock;
    child->hidden = parent->hidden;
    hidden_reset_locks(&child->hidden);
}

static void unlock_parents_descriptors(struct host_process *child) {
    struct lock *lock = __atomic_exchange_n(&child->parents_hidden_lock, NULL, __ATOMIC_SEQ_CST);
    if (lock) {
        lock_release(lock);
    }
}

void borrowing_begin(const struct host_thread *child) {
    unlock_parents_descriptors(child->process);
    tie_to_parent(child->process);
    /* Or another thread's fork would never see its channel close, if its child is killed. */
    hidden_close_channels_but(child->channel);
    catch_fatal_signals_in_vfork_child(child->process);
}

void tie_to_parent(const struct host_process *child) {
    if (!child->tied_to) {
        return;
    }
    host_syscall(__NR_prctl, PR_SET_PDEATHSIG, SIGKILL);
    if (__atomic_load_n(&child->tied_to->tid, __ATOMIC_SEQ_CST) == 0) {
        die_of_signal(SIGKILL);
    }
}

void untie_from_parent(const struct host_process *child) {
    if (child->tied_to) {
        host_syscall(__NR_prctl, PR_SET_PDEATHSIG, 0);
    }
}

long guard_parent_death_signal([[maybe_unused]] long number, const uint64_t *arguments) {
    struct host_process *process = current_process();
    if (process->tied_to && (int)arguments[0] == PR_GET_PDEATHSIG && arguments[1]) {
        *(int *)arguments[1] = 0;
        return 0;
    }
    if (process->tied_to && (int)arguments[0] == PR_SET_PDEATHSIG) {
        untie_from_parent(process);
        process->tied_to = NULL;
    }
    return GUARD_PROCEED;
}

void borrowing_end(const struct host_thread *child, struct host_process *parent) {
    unlock_parents_descriptors(child->process);
    /* The enclave checks this too, but it may be in no state to be entered. */
    if (child->uses_enclave) {
        process_finish(parent);
        fail("a vfork child was killed while it ran in its parent's enclave");
    }
}
