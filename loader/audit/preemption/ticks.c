#include "audit/preemption/ticks.h"

#include <linux/time.h>

/* No thread blocks it. Should it hide a real fault of the same number, that fault comes again. */
#define TICK_SIGNAL SIGBUS
#define TICK_MARK 0x7367785f7469636bULL /* "sgx_tick" */

/* Plus 1. A timer outlives its thread, until the slot's next thread deletes it. */
static int timers[THREAD_SLOT_LIMIT];

void ticks_start(size_t slot) {
    sigevent_t event = {
        .sigev_value.sival_ptr = (void *)TICK_MARK,
        .sigev_signo = TICK_SIGNAL,
        .sigev_notify = SIGEV_THREAD_ID,
        .sigev_notify_thread_id = (int)host_syscall(__NR_gettid),
    };
    if (timers[slot]) {
        host_syscall(__NR_timer_delete, timers[slot] - 1);
    }
    int timer = 0;
    long result = host_syscall(__NR_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    if (result < 0) {
        fail("cannot make a timer for a thread of the server: %s; raise `ulimit -i`",
             error_text(result));
    }
    timers[slot] = timer + 1;
    const struct __kernel_timespec period = {.tv_nsec = 1000000000 / TICKS_PER_SECOND};
    host_syscall(__NR_timer_settime, timer, 0, &((struct __kernel_itimerspec){period, period}));
}

uint64_t ticks_in_signal(int signal, const siginfo_t *info) {
    bool is_tick =
        signal == TICK_SIGNAL && info->si_code == SI_TIMER && info->si_ptr == (void *)TICK_MARK;
    return is_tick ? 1 + info->si_overrun : 0;
}
