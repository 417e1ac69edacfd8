
#include <linux/time.h>

#include "boundary/untrusted.h"
#include "cpu/cpu.h"
#include "threads/futex.h"

#define QUEUE_BITS 7
/* A wake-up that comes this soon costs neither side an exit. */
#define SPINS 60

enum { AWAKE, ASLEEP, WOKEN };

/* On the waiting thread's stack. */
struct waiter {
    struct waiter *next, *previous;
    uint64_t address;
    uint32_t bits;
    uint32_t state;
    uint64_t *untrusted_word;
};

/* Addresses mean the same to all threads of an enclave, and a fork child starts with no waiters. */
static struct wait_queue {
    struct lock lock;
    struct waiter *first, *last; /* oldest first */
} queues[1 << QUEUE_BITS];

static struct wait_queue *queue_of(uint64_t address) {
    return &queues[address * 0x9e3779b97f4a7c15 >> (64 - QUEUE_BITS)];
}

static void rouse_sleepers(struct thread *thread) {
    while (thread->sleepers_to_rouse) {
        uint64_t *untrusted_word = thread->untrusted_sleep_words[--thread->sleepers_to_rouse];
        __atomic_add_fetch(untrusted_word, 1, __ATOMIC_SEQ_CST);
        host_call(__NR_futex, (uint64_t)untrusted_word, FUTEX_WAKE_PRIVATE, 1);
    }
}

void queue_lock(uint64_t address) {
    lock_acquire(&queue_of(address)->lock);
}

void queue_unlock(uint64_t address) {
    lock_release(&queue_of(address)->lock);
    rouse_sleepers(current_thread());
}

void queue_lock_both(uint64_t first, uint64_t second) {
    struct wait_queue *one = queue_of(first), *other = queue_of(second);
    lock_acquire(&(one < other ? one : other)->lock);
    if (one != other)
        lock_acquire(&(one < other ? other : one)->lock);
}

void queue_unlock_both(uint64_t first, uint64_t second) {
    if (queue_of(first) != queue_of(second))
        lock_release(&queue_of(second)->lock);
    queue_unlock(first);
}

static void enter(struct waiter *waiter, uint64_t address) {
    struct wait_queue *queue = queue_of(address);
    __atomic_store_n(&waiter->address, address, __ATOMIC_RELAXED);
    waiter->next = NULL;
    waiter->previous = queue->last;
    *(queue->last ? &queue->last->next : &queue->first) = waiter;
    queue->last = waiter;
}

static void leave(const struct waiter *waiter) {
    struct wait_queue *queue = queue_of(waiter->address);
    *(waiter->previous ? &waiter->previous->next : &queue->first) = waiter->next;
    *(waiter->next ? &waiter->next->previous : &queue->last) = waiter->previous;
}

static bool is_woken(const struct waiter *waiter) {
    return __atomic_load_n(&waiter->state, __ATOMIC_ACQUIRE) == WOKEN;
}

/* Returns 0 if there may be reason to sleep again. */
static long sleep_on_host(struct waiter *waiter, struct deadline deadline) {
    uint32_t ticket = (uint32_t)read_untrusted(waiter->untrusted_word), state = AWAKE;
    __atomic_compare_exchange_n(&waiter->state, &state, ASLEEP, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    bool is_timed = deadline.nanoseconds != NO_DEADLINE;
    if (state == WOKEN || (is_timed && clock_now(deadline.clock) >= deadline.nanoseconds))
        return state == WOKEN ? 0 : -ETIMEDOUT;
    uint64_t time[2] = {deadline.nanoseconds / SECOND, deadline.nanoseconds % SECOND};
    uint64_t operation =
        FUTEX_WAIT_BITSET_PRIVATE | (deadline.clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
    const uint64_t sent[6] = {(uint64_t)waiter->untrusted_word, operation, ticket,
                              is_timed ? (uint64_t)time : 0,    0,         ALL_BITS};
    long result = forward_syscall_with(__NR_futex, sent, FORWARD_RUNTIME_POINTERS);
    return result == -EINTR || result == OCALL_NOT_STARTED || result == OCALL_RESTARTABLE ? result
                                                                                          : 0;
}

/* Leaves the queue, or returns true if a wake has taken the waiter out already. A requeue may move
 * the waiter while it goes for the lock. */
static bool withdraw(struct waiter *waiter) {
    bool has_left = false;
    while (!has_left && !is_woken(waiter)) {
        uint64_t address = __atomic_load_n(&waiter->address, __ATOMIC_RELAXED);
        queue_lock(address);
        has_left = !is_woken(waiter) && address == waiter->address;
        if (has_left)
            leave(waiter);
        queue_unlock(address);
    }
    return !has_left;
}

long queue_wait(uint64_t address, uint32_t bits, struct deadline deadline) {
    struct waiter waiter = {.bits = bits,
                            .untrusted_word = &current_thread()->untrusted->sleep_word};
    enter(&waiter, address);
    queue_unlock(address);
    current_thread()->is_queued = true;
    for (int spin = 0; spin < SPINS && !is_woken(&waiter); spin++)
        __builtin_ia32_pause();
    long result = 0;
    while (!result && !is_woken(&waiter))
        result = sleep_on_host(&waiter, deadline);
    current_thread()->is_queued = false;
    return withdraw(&waiter) ? 0 : result;
}

/* The host waits on the same list, with the thread's own word in the place of each that lies
 * inside. The deadline is absolute, so after a false wake-up the call just starts again. */
SYSCALL_HANDLER(futex_waitv) {
    struct futex_waitv words[FUTEX_WAITV_MAX];
    struct waiter waiters[FUTEX_WAITV_MAX];
    uint64_t *untrusted_word = &current_thread()->untrusted->sleep_word;
    uint32_t ticket = (uint32_t)read_untrusted(untrusted_word), count = arguments[1], seen = 0;
    if (!arguments[0] || count > FUTEX_WAITV_MAX)
        return -EINVAL;
    long result = copy_from_program(words, arguments[0], count * sizeof *words);
    for (struct futex_waitv *word = words; !result && seen < count; word++, seen++) {
        struct futex_waitv given = *word;
        bool is_valid = (given.flags & ~FUTEX_PRIVATE_FLAG) == FUTEX_32 && !given.__reserved &&
                        given.val <= UINT32_MAX && given.uaddr % FUTEX_SIZE == 0;
        queue_lock(given.uaddr);
        result = is_valid ? futex_expect(given.uaddr, given.val) : -EINVAL;
        waiters[seen] = (struct waiter){.bits = ALL_BITS, ASLEEP, untrusted_word};
        if (!result && !is_host_word(given.uaddr)) {
            enter(&waiters[seen], given.uaddr);
            *word = (struct futex_waitv){ticket, (uint64_t)untrusted_word,
                                         FUTEX_32 | FUTEX_PRIVATE_FLAG, 0};
        }
        queue_unlock(given.uaddr);
    }
    if (!result) {
        uint64_t sent[6] = {(uint64_t)words, count, arguments[2], arguments[3], arguments[4]};
        current_thread()->is_queued = true;
        result = forward_syscall_with(number, sent, FORWARD_RUNTIME_POINTER(0));
        current_thread()->is_queued = false;
        if (result == -EAGAIN || (result >= 0 && (result >= count || waiters[result].address)))
            result = OCALL_NOT_STARTED;
    }
    for (uint32_t i = 0; i < seen; i++)
        if (waiters[i].address && withdraw(&waiters[i]))
            result = i;
    return result;
}

long queue_wake(uint64_t address, long count, uint32_t bits) {
    struct thread *thread = current_thread();
    long woken = 0;
    for (struct waiter *waiter = queue_of(address)->first, *next; waiter && woken < count;
         waiter = next) {
        next = waiter->next;
        if (waiter->address != address || !(waiter->bits & bits))
            continue;
        leave(waiter);
        woken++;
        if (thread->sleepers_to_rouse == COUNT_OF(thread->untrusted_sleep_words))
            rouse_sleepers(thread);
        /* Read first: once woken, the waiter may be gone. */
        uint64_t *untrusted_word = waiter->untrusted_word;
        if (__atomic_exchange_n(&waiter->state, WOKEN, __ATOMIC_SEQ_CST) == ASLEEP)
            thread->untrusted_sleep_words[thread->sleepers_to_rouse++] = untrusted_word;
    }
    return woken;
}

long queue_move(uint64_t from, uint64_t to, long count) {
    long moved = 0;
    for (struct waiter *waiter = queue_of(from)->first, *next; waiter && moved < count;
         waiter = next) {
        next = waiter->next;
        if (waiter->address != from)
            continue;
        moved++;
        if (from != to) {
            leave(waiter);
            enter(waiter, to);
        }
    }
    return moved;
}

bool queue_has_waiter(uint64_t address) {
    return queue_move(address, address, 1);
}
