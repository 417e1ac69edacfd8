/* The runtime's own lock. Its word stays inside, and waiters sleep. Zeroed means free.
 * Order: a file's locks, then the address space's, then the blobs', then the arena's.
 * A thread that holds one is never stopped for a fork, so hold none across a call that can block.
 */
#pragma once
#include "base/base.h"

struct lock {
    uint32_t state;
};

void lock_acquire(struct lock *lock);
void lock_release(struct lock *lock);

/* For rare waits: take a ticket, test the condition, sleep, and repeat. Whoever changes the
 * condition wakes all sleepers of the enclave. */
uint32_t sleep_ticket(void);
void sleep_until_woken(uint32_t ticket);
void wake_sleepers(void);
