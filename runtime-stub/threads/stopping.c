/* One thread bringing the others to rest for a fork, or to their end for an exec or an exit.
 * docs/internals/races.md says why no two of these wait for each other. */

#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "marshal/forward.h"
#include "state/enclave.h"
#include "state/process.h"
#include "threads/lifecycle.h"
#include "threads/slots.h"

#define SHORTEST_PAUSE_NANOSECONDS 20000
#define LONGEST_PAUSE_NANOSECONDS 20000000

static bool try_to_become(struct thread **holder) {
    struct thread *none = NULL;
    return __atomic_compare_exchange_n(holder, &none, current_thread(), false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

/* Returns the next pause. They grow, or a thread could spend all its time on being interrupted. */
static uint64_t pause_for(uint64_t nanoseconds) {
    host_call(__NR_nanosleep, (uint64_t)(uint64_t[2]){0, nanoseconds});
    return smaller(nanoseconds + nanoseconds / 4, LONGEST_PAUSE_NANOSECONDS);
}

/* Returns whether the thread was at rest already. One that is outside needs no interrupt: it looks
 * for a stopper when it comes back. */
static bool bring_to_rest(struct thread *thread) {
    if (__atomic_load_n(&thread->slot_state, __ATOMIC_SEQ_CST) != SLOT_RUNNING)
        return true;
    __atomic_store_n(&thread->needs_attention, true, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&thread->ocall_rsp, __ATOMIC_SEQ_CST))
        return __atomic_load_n(&thread->left_without_locks, __ATOMIC_SEQ_CST);
    ocall(OCALL_THREAD_INTERRUPT, thread_tcs_address(thread), true, 0);
    return false;
}

void threads_stop_others(void) {
    while (!try_to_become(&enclave.stopper))
        thread_rest_if_asked(current_thread());
    for (uint64_t pause = SHORTEST_PAUSE_NANOSECONDS;; pause = pause_for(pause)) {
        bool all_rest = true;
        for (uint32_t index = 0; slot_at(index); index++)
            all_rest &= slot_at(index) == current_thread() || bring_to_rest(slot_at(index));
        if (all_rest)
            return;
    }
}

void threads_resume_others(void) {
    __atomic_store_n(&enclave.stopper, NULL, __ATOMIC_SEQ_CST);
    if (slot_at(1))
        wake_sleepers();
}

void thread_end_if_asked(struct thread *thread) {
    const struct thread *survivor =
        __atomic_load_n(&thread->process->threads->survivor, __ATOMIC_SEQ_CST);
    if (survivor && survivor != thread)
        thread_end(0);
}

void threads_end_others(bool is_for_exec) {
    struct thread *thread = current_thread();
    struct thread_group *group = thread->process->threads;
    if (group->count <= 1)
        return;
    /* All leave the program first, or one could take another's end for the end of its work. */
    threads_stop_others();
    bool is_first = try_to_become(&group->survivor);
    if (is_first && is_for_exec)
        ocall(OCALL_EXEC_PREPARE, 0, 0, 0);
    threads_resume_others();
    if (!is_first)
        thread_end(0);
    uint64_t pause = SHORTEST_PAUSE_NANOSECONDS;
    while (__atomic_load_n(&group->count, __ATOMIC_SEQ_CST) > 1) {
        lock_acquire(&group->lock);
        for (struct thread *other = group->first; other; other = other->next) {
            other->needs_attention = true;
            if (other != thread)
                ocall(OCALL_THREAD_INTERRUPT, thread_tcs_address(other), 0, 0);
        }
        lock_release(&group->lock);
        pause = pause_for(pause);
    }
    group->survivor = NULL;
}
