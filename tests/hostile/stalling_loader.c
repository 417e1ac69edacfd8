/* A loader that would keep shuffled code where it is: its clocks stand still, and it neither starts
 * the shuffle's timer nor interrupts a thread when the enclave asks. */
#include "enclave/clock.h"
#include "host/shuffle_timer.h"

#define THE_TIME 1000000000

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void __wrap_sample_clock(struct clock_sample *sample) {
    *sample = (struct clock_sample){.realtime_nanoseconds = THE_TIME,
                                    .monotonic_nanoseconds = THE_TIME,
                                    .boottime_nanoseconds = THE_TIME};
}

void __wrap_shuffle_timer_start(struct host_thread *thread) {
    (void)thread;
}

long __wrap_interrupt_thread_inside(struct host_thread *thread) {
    (void)thread;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */
