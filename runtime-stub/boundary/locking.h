/* Taking locks and waiting. A lock's word stays inside, and a waiter sleeps on a word of the
 * host's, so a false wake-up does no harm. state/lock.h has the order of locks. */
#pragma once
#include "state/lock.h"

struct thread;

void lock_acquire(struct lock *lock);
void lock_release(struct lock *lock);

static inline void release_scoped_lock(struct lock **lock) {
    lock_release(*lock);
}

/* Takes the lock, and releases it on every way out of the enclosing block, after any result has
 * been computed. One to a block. */
#define SCOPED_LOCK(taken)                                                                         \
    [[gnu::cleanup(release_scoped_lock)]] struct lock *scoped_lock = (taken);                      \
    lock_acquire(scoped_lock)

/* For rare waits: take a ticket, test the condition, sleep, and repeat. Whoever changes the
 * condition wakes all sleepers of the enclave. */
uint32_t sleep_ticket(void);
void sleep_until_woken(uint32_t ticket);
void wake_sleepers(void);

/* Sleeps for as long as another thread has stopped the enclave for a fork. Hold no lock. */
void thread_rest_if_asked(struct thread *thread);
