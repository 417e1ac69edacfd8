#include "host/shuffle_timer.h"

#include <linux/time.h>

#include "enclave/image_policy.h"
#include "host/signals.h"

#define TICKS_IN_INTERVAL 8
#define MILLISECOND 1000000ULL
#define SECOND 1000000000ULL

/* The thread's own processor time stands still while it blocks, and Linux sends this timer's signal
 * only on the way back to user mode. */
void shuffle_timer_start(struct host_thread *thread) {
    uint64_t period = shuffle_interval_ms * MILLISECOND / TICKS_IN_INTERVAL;
    long timer = period ? create_interrupt_timer(thread, CLOCK_THREAD_CPUTIME_ID, TICK_MARK) : -1;
    thread->shuffle_timer = timer < 0 ? 0 : (uint32_t)timer + 1;
    if (timer >= 0) {
        const struct __kernel_timespec each = {(long)(period / SECOND), (long)(period % SECOND)};
        host_syscall(__NR_timer_settime, timer, 0, &((struct __kernel_itimerspec){each, each}));
    }
}

void shuffle_timer_stop(struct host_thread *thread) {
    if (thread->shuffle_timer) {
        host_syscall(__NR_timer_delete, thread->shuffle_timer - 1);
        thread->shuffle_timer = 0;
    }
}

long interrupt_thread_inside(struct host_thread *thread) {
    if (!thread || !shuffle_interval_ms) {
        return interrupt_thread(thread);
    }
    long result = 0;
    __atomic_add_fetch(&thread->interrupts_under_way, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&thread->uses_enclave, __ATOMIC_SEQ_CST)) {
        result = interrupt_thread(thread);
        __atomic_store_n(&thread->has_unsettled_interrupt, true, __ATOMIC_SEQ_CST);
    }
    __atomic_sub_fetch(&thread->interrupts_under_way, 1, __ATOMIC_SEQ_CST);
    return result;
}

/* Any system call takes the pending signal. */
void settle_interrupts(struct host_thread *thread) {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    while (__atomic_load_n(&thread->interrupts_under_way, __ATOMIC_SEQ_CST) ||
           (__atomic_load_n(&thread->has_unsettled_interrupt, __ATOMIC_SEQ_CST) &&
            __atomic_exchange_n(&thread->has_unsettled_interrupt, false, __ATOMIC_SEQ_CST))) {
        host_syscall(__NR_sched_yield);
    }
}
