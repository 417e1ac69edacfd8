#include "serve/process/family_lock.h"

#include "host/syscall_window.h"
#include "serve/interposer.h"

/* A few microseconds. A pipe's reader often wakes just before its writer lets go. */
#define SPINS 200

/* The thread's list needs only the entry for a lock in change. */
static void note_lock_for_kernel(struct host_thread *thread, uint32_t *lock) {
    struct robust_list_head *head = &thread->robust_list;
    *head = (struct robust_list_head){.list.next = &head->list, .list_op_pending = (void *)lock};
    host_syscall(__NR_set_robust_list, head, sizeof *head);
}

bool family_lock_acquire(struct host_thread *thread, uint32_t *lock, bool yields) {
    note_lock_for_kernel(thread, lock);
    for (int spin = 0; spin < SPINS && family_lock_is_held(lock); spin++) {
        __builtin_ia32_pause();
    }
    for (uint32_t others_may_wait = 0;;) {
        uint32_t seen = __atomic_load_n(lock, __ATOMIC_RELAXED);
        bool is_free = !(seen & FUTEX_TID_MASK);
        uint32_t wanted =
            is_free ? thread->tid | others_may_wait | (seen & FUTEX_WAITERS) : seen | FUTEX_WAITERS;
        if (!__atomic_compare_exchange_n(lock, &seen, wanted, false, __ATOMIC_SEQ_CST,
                                         __ATOMIC_RELAXED)) {
            continue;
        }
        if (is_free) {
            return true;
        }
        if (let_holder_run(thread)) {
            continue;
        }
        const uint64_t wait[6] = {(uint64_t)lock, FUTEX_WAIT, wanted};
        if (!yields) {
            host_syscall(__NR_futex, lock, FUTEX_WAIT, wanted);
        } else if (syscall_unless_signalled(__NR_futex, wait, thread->shared,
                                            &thread->interrupted) == OCALL_NOT_STARTED) {
            thread->robust_list.list_op_pending = NULL;
            return false;
        }
        others_may_wait = FUTEX_WAITERS;
    }
}

void family_lock_release(struct host_thread *thread, uint32_t *lock) {
    /* All are woken, since one alone might be killed before it has passed the turn on. */
    if (__atomic_exchange_n(lock, 0, __ATOMIC_RELEASE) & FUTEX_WAITERS) {
        host_syscall(__NR_futex, lock, FUTEX_WAKE, INT32_MAX);
    }
    thread->robust_list.list_op_pending = NULL;
}
