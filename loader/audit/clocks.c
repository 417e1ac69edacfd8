#include "audit/clocks.h"

#include <linux/time.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/verdict.h"

#define LATEST_TIME (1ULL << 62)

static struct clock_sample first;
static uint64_t latest;

void clocks_start(const struct clock_sample *start) {
    first = *start;
    latest = first.monotonic_nanoseconds;
    if ((latest | first.realtime_nanoseconds | first.boottime_nanoseconds) >= LATEST_TIME) {
        unfaithful("the advice starts at an impossible time");
    }
}

uint64_t unrecorded_now(void) {
    static long (*vdso_clock)(int, struct __kernel_timespec *);
    if (!vdso_clock) {
        vdso_clock = vdso_function("__vdso_clock_gettime");
    }
    struct __kernel_timespec time = {};
    if (vdso_clock) {
        vdso_clock(CLOCK_MONOTONIC, &time);
    } else {
        host_syscall(__NR_clock_gettime, CLOCK_MONOTONIC, &time);
    }
    return nanoseconds_of(&time);
}

uint64_t advised_now(void) {
    uint64_t now = audit.is_replaying ? latest : unrecorded_now();
    uint64_t step = advised(ADVICE_CLOCK, (int64_t)(MAX(now, latest) - latest));
    if (step >= LATEST_TIME - latest) {
        unfaithful("the advice sets the clock back");
    }
    return latest += step;
}

struct clock_sample clocks_at(uint64_t monotonic) {
    uint64_t elapsed = monotonic - first.monotonic_nanoseconds;
    return (struct clock_sample){
        .monotonic_nanoseconds = monotonic,
        .realtime_nanoseconds = first.realtime_nanoseconds + elapsed,
        .boottime_nanoseconds = first.boottime_nanoseconds + elapsed,
    };
}

uint64_t nanoseconds_of(const struct __kernel_timespec *time) {
    return (uint64_t)time->tv_sec >= LATEST_TIME / NANOSECONDS
               ? NO_DEADLINE
               : time->tv_sec * NANOSECONDS + time->tv_nsec;
}

struct __kernel_timespec timespec_of(uint64_t nanoseconds) {
    return (struct __kernel_timespec){(long long)(nanoseconds / NANOSECONDS),
                                      (long long)(nanoseconds % NANOSECONDS)};
}

uint64_t monotonic_time_of(int clock, uint64_t nanoseconds) {
    uint64_t start = clock == CLOCK_MONOTONIC  ? first.monotonic_nanoseconds
                     : clock == CLOCK_BOOTTIME ? first.boottime_nanoseconds
                                               : first.realtime_nanoseconds;
    return nanoseconds == NO_DEADLINE
               ? NO_DEADLINE
               : first.monotonic_nanoseconds + (MAX(nanoseconds, start) - start);
}
