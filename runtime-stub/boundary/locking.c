#include "boundary/locking.h"

#include "boundary/ocall.h"
#include "state/enclave.h"
#include "state/thread.h"

enum { FREE, HELD, AWAITED };

/* Long enough for most holders to finish; an exit costs more than this. */
#define SPINS 100

uint32_t sleep_ticket(void) {
    return (uint32_t)read_untrusted(&enclave.untrusted_process->lock_word);
}

void sleep_until_woken(uint32_t ticket) {
    ocall(OCALL_LOCK_SLEEP, ticket, 0, 0);
}

void wake_sleepers(void) {
    ocall(OCALL_LOCK_WAKE, 0, 0, 0);
}

static bool try_to_take(struct lock *lock) {
    uint32_t expected = FREE;
    return __atomic_compare_exchange_n(&lock->state, &expected, HELD, false, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
}

static void wait_to_take(struct lock *lock) {
    for (int spin = 0; spin < SPINS; spin++) {
        __builtin_ia32_pause();
        if (__atomic_load_n(&lock->state, __ATOMIC_RELAXED) == FREE && try_to_take(lock))
            return;
    }
    for (;;) {
        uint32_t ticket = sleep_ticket();
        if (__atomic_exchange_n(&lock->state, AWAITED, __ATOMIC_ACQUIRE) == FREE)
            return;
        sleep_until_woken(ticket);
    }
}

void lock_acquire(struct lock *lock) {
    if (!try_to_take(lock))
        wait_to_take(lock);
    current_thread()->locks_held++;
}

void lock_release(struct lock *lock) {
    if (__atomic_exchange_n(&lock->state, FREE, __ATOMIC_RELEASE) == AWAITED)
        wake_sleepers();
    current_thread()->locks_held--;
}

static bool is_stopped_by_another(const struct thread *thread) {
    const struct thread *stopper = __atomic_load_n(&enclave.stopper, __ATOMIC_SEQ_CST);
    return stopper && stopper != thread;
}

void thread_rest_if_asked(struct thread *thread) {
    /* Sleeping makes OCALLs, and each of them calls this function again. */
    if (thread->is_resting || !is_stopped_by_another(thread))
        return;
    thread->is_resting = true;
    for (uint32_t ticket = sleep_ticket(); is_stopped_by_another(thread); ticket = sleep_ticket())
        sleep_until_woken(ticket);
    thread->is_resting = false;
}
