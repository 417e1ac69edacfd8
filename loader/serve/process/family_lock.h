/* A lock in the family's memory. It is a robust futex, so the kernel frees it if its holder is
 * killed. A thread holds one at most. */
#pragma once
#include "host/thread.h"

/* False only if it `yields`, and a signal or an interrupt came while it had to wait. */
bool family_lock_acquire(struct host_thread *thread, uint32_t *lock, bool yields);
void family_lock_release(struct host_thread *thread, uint32_t *lock);

static inline bool family_lock_is_held(const uint32_t *lock) {
    return __atomic_load_n(lock, __ATOMIC_SEQ_CST) & FUTEX_TID_MASK;
}
