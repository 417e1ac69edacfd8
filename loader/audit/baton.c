#include "audit/baton.h"

#include "audit/advice.h"
#include "audit/arrivals.h"
#include "audit/audit.h"
#include "audit/verdict.h"

static struct runner {
    uint32_t has_turn; /* a futex */
    bool is_alive;
    struct runner *next;
} runners[THREAD_SLOT_LIMIT];

/* The recorder serves threads in the order in which they asked. */
static struct {
    struct lock lock;
    bool is_held;
    struct runner *first, *last;
    struct host_thread *holder;
} queue;

void baton_start(struct host_thread *thread) {
    baton_admit(thread->tcs);
    queue.is_held = true;
    queue.holder = thread;
}

void baton_admit(uint64_t tcs) {
    runners[slot_of_tcs(tcs)].is_alive = true;
}

void baton_leave(struct host_thread *thread) {
    runners[slot_of_tcs(thread->tcs)].is_alive = false;
    baton_give_up();
}

static struct runner *next_in_advice(void) {
    exchange_arrivals();
    uint64_t slot = advised(ADVICE_TURN, 0);
    if (slot >= THREAD_SLOT_LIMIT || !runners[slot].is_alive) {
        unfaithful("the advice gives a turn to a thread that does not exist");
    }
    return &runners[slot];
}

static struct runner *next_in_queue(void) {
    lock_acquire(&queue.lock);
    struct runner *next = queue.first;
    __atomic_store_n(&queue.first, next ? next->next : NULL, __ATOMIC_RELAXED);
    __atomic_store_n(&queue.holder, NULL, __ATOMIC_RELEASE);
    queue.is_held = next;
    lock_release(&queue.lock);
    return next;
}

void baton_give_up(void) {
    struct runner *next = audit.is_replaying ? next_in_advice() : next_in_queue();
    if (next == &runners[slot_of_tcs(current_thread()->tcs)]) {
        next->has_turn = true;
    } else if (next) {
        store_and_wake(&next->has_turn, true);
    }
}

/* Returns false if the baton was free, and is now this runner's. */
static bool join_queue(struct runner *runner) {
    lock_acquire(&queue.lock);
    bool must_wait = queue.is_held;
    if (must_wait) {
        runner->next = NULL;
        __atomic_store_n(queue.first ? &queue.last->next : &queue.first, runner, __ATOMIC_RELAXED);
        queue.last = runner;
    }
    queue.is_held = true;
    lock_release(&queue.lock);
    return must_wait;
}

static void begin_turn(struct host_thread *thread, bool must_wait) {
    size_t slot = slot_of_tcs(thread->tcs);
    if (must_wait) {
        wait_while_equal(&runners[slot].has_turn, false);
        runners[slot].has_turn = false;
    }
    __atomic_store_n(&queue.holder, thread, __ATOMIC_RELEASE);
    if (!audit.is_replaying) {
        exchange_arrivals();
        advised(ADVICE_TURN, (int64_t)slot);
    }
}

void baton_take(struct host_thread *thread) {
    begin_turn(thread, audit.is_replaying || join_queue(&runners[slot_of_tcs(thread->tcs)]));
}

/* It queues first. On a busy machine the next holder may run long before this thread does again,
 * and would not know that it is awaited. */
void baton_pass(struct host_thread *thread) {
    if (!audit.is_replaying) {
        join_queue(&runners[slot_of_tcs(thread->tcs)]);
    }
    baton_give_up();
    begin_turn(thread, true);
}

bool baton_is_wanted(void) {
    return __atomic_load_n(&queue.first, __ATOMIC_RELAXED);
}

struct host_thread *baton_holder(void) {
    return __atomic_load_n(&queue.holder, __ATOMIC_ACQUIRE);
}

bool baton_pass_if(struct host_thread *thread, bool is_due) {
    if (audit.is_replaying) {
        enum advice_kind next = advice_next_kind();
        is_due = next == ADVICE_TURN || next == ADVICE_SIGNAL;
    }
    if (is_due) {
        baton_pass(thread);
    }
    return is_due;
}
