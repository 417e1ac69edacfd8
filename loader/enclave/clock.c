#include "enclave/clock.h"

#include <linux/time.h>

#include "enclave/build.h"

#define NANOSECONDS_PER_SECOND 1000000000
/* The TSC is read before and after the clocks. A wider gap than this means that the thread was
 * preempted in between. */
#define CLOCK_BRACKET_CYCLES 4000
#define CLOCK_ATTEMPTS 4
#define LONGEST_HORIZON (NANOSECONDS_PER_SECOND / 20ULL)

/* The earlier of the two samples that give the rate. The line's version guards it. */
static struct clock_sample baseline_start;

static uint64_t read_clock(int clock) {
    static long (*vdso_clock)(int, struct __kernel_timespec *);
    /* The vDSO reads the TSC, which the model of an SGX1 processor makes trap. */
    if (!vdso_clock && processor_has_sgx2()) {
        vdso_clock = vdso_function("__vdso_clock_gettime");
    }
    struct __kernel_timespec time = {};
    if (vdso_clock) {
        vdso_clock(clock, &time);
    } else {
        host_syscall(__NR_clock_gettime, clock, &time);
    }
    return time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

static uint64_t read_tsc(void) {
    uint32_t low = 0;
    uint32_t high = 0;
    if (processor_has_sgx2()) {
        __asm__ volatile("lfence; rdtsc" : "=a"(low), "=d"(high));
    }
    return (uint64_t)high << 32 | low;
}

void sample_clock(struct clock_sample *sample) {
    for (int attempt = 0; attempt < CLOCK_ATTEMPTS; attempt++) {
        uint64_t before = read_tsc();
        sample->realtime_nanoseconds = read_clock(CLOCK_REALTIME);
        sample->monotonic_nanoseconds = read_clock(CLOCK_MONOTONIC);
        sample->boottime_nanoseconds = read_clock(CLOCK_BOOTTIME);
        uint64_t bracket = read_tsc() - before;
        sample->tsc = before + bracket / 2;
        if (bracket <= CLOCK_BRACKET_CYCLES) {
            return;
        }
    }
}

void start_clock_line(const struct clock_sample *sample) {
    baseline_start = *sample;
}

static void calibrate(struct clock_line *line, const struct clock_sample *sample) {
    int64_t cycles = (int64_t)(sample->tsc - baseline_start.tsc);
    int64_t elapsed =
        (int64_t)(sample->monotonic_nanoseconds - baseline_start.monotonic_nanoseconds);
    bool advanced = cycles > 0 && elapsed > 0;
    if (!advanced || elapsed >= (int64_t)LONGEST_HORIZON) {
        baseline_start = *sample;
    }
    line->sample = *sample;
    line->horizon = 0;
    if (!advanced) {
        return;
    }
    /* A long baseline is scaled down until the division fits 64 bits. */
    for (; elapsed > INT32_MAX; elapsed /= 2) {
        cycles /= 2;
    }
    line->rate = cycles ? ((uint64_t)elapsed << RATE_FRACTION_BITS) / cycles : 0;
    if (line->rate) {
        line->horizon = MIN((uint64_t)cycles, (LONGEST_HORIZON << RATE_FRACTION_BITS) / line->rate);
    }
}

void renew_clock_line(struct clock_line *line, const struct clock_sample *sample) {
    uint64_t version = __atomic_load_n(&line->version, __ATOMIC_ACQUIRE) & ~1ULL;
    if (!__atomic_compare_exchange_n(&line->version, &version, version + 1, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED)) {
        return; /* another thread's sample is as fresh */
    }
    /* This thread may have been preempted since it took its sample. */
    if (sample->monotonic_nanoseconds > line->sample.monotonic_nanoseconds) {
        calibrate(line, sample);
    }
    __atomic_store_n(&line->version, version + 2, __ATOMIC_RELEASE);
}
