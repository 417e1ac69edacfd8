/* Threads that wait on words inside the enclave. The words and the queues stay here: a waiter
 * sleeps on a host word of its own, and only its own record says that it was woken. */
#pragma once
#include "boundary/locking.h"
#include "state/thread.h"

#define NO_DEADLINE UINT64_MAX
#define ALL_BITS UINT32_MAX

struct deadline {
    int clock;
    uint64_t nanoseconds;
};

/* One queue holds the waiters on all words with one hash. */
void queue_lock(uint64_t address);
void queue_unlock(uint64_t address);
void queue_lock_both(uint64_t first, uint64_t second);
void queue_unlock_both(uint64_t first, uint64_t second);

/* Joins the locked queue, unlocks it, and sleeps. Returns 0 once woken, -ETIMEDOUT, or what the
 * host says of a signal. */
long queue_wait(uint64_t address, uint32_t bits, struct deadline deadline);

/* With the queue locked. The host's threads are roused when it is unlocked. */
long queue_wake(uint64_t address, long count, uint32_t bits);
/* With both queues locked. */
long queue_move(uint64_t from, uint64_t to, long count);
bool queue_has_waiter(uint64_t address);
