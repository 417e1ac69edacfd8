/* The time is extrapolated with the TSC from the host's latest sample, so most calls stay inside.
 * The host chooses the time in any case, so it also measures the TSC's rate. */

#include <linux/time.h>

#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "state/enclave.h"

static struct clock_floors floors __attribute__((aligned(64)));

uint64_t clock_raise_floor(int clock_id, uint64_t nanoseconds) {
    uint64_t *floor = &floors.nanoseconds[clock_id];
    uint64_t latest = __atomic_load_n(floor, __ATOMIC_RELAXED);
    while (nanoseconds > latest)
        if (__atomic_compare_exchange_n(floor, &latest, nanoseconds, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return nanoseconds;
    return latest;
}

void clock_floors_save(struct clock_floors *saved) {
    *saved = floors;
}

void clock_floors_restore(const struct clock_floors *saved) {
    for (int clock_id = 0; clock_id < (int)COUNT_OF(saved->nanoseconds); clock_id++)
        clock_raise_floor(clock_id, saved->nanoseconds[clock_id]);
}

static uint64_t time_in_sample(const struct clock_sample *sample, int clock_id) {
    return read_untrusted(clock_id == CLOCK_MONOTONIC  ? &sample->monotonic_nanoseconds
                          : clock_id == CLOCK_REALTIME ? &sample->realtime_nanoseconds
                                                       : &sample->boottime_nanoseconds);
}

/* A reader that meets a writer does not wait: it asks the host for a sample of its own. */
static inline bool extrapolate(int clock_id, uint64_t *nanoseconds) {
    const struct clock_line *untrusted_line = &enclave.untrusted_process->clock;
    uint64_t version = read_untrusted(&untrusted_line->version);
    uint64_t cycles = __builtin_ia32_rdtsc() - read_untrusted(&untrusted_line->sample.tsc);
    *nanoseconds = time_in_sample(&untrusted_line->sample, clock_id) +
                   (cycles * read_untrusted(&untrusted_line->rate) >> RATE_FRACTION_BITS);
    return cycles < read_untrusted(&untrusted_line->horizon) && version % 2 == 0 &&
           version == read_untrusted(&untrusted_line->version);
}

uint64_t clock_now(int clock_id) {
    uint64_t nanoseconds;
    if (!enclave.has_tsc || !extrapolate(clock_id, &nanoseconds)) {
        struct clock_sample sample;
        ocall_exchange(OCALL_CLOCK, 0, 0, NULL, 0, &sample, sizeof sample);
        nanoseconds = time_in_sample(&sample, clock_id);
    }
    if (nanoseconds > INT64_MAX)
        abort_enclave("the host gave an impossible time");
    return clock_raise_floor(clock_id, nanoseconds);
}

static void set_counter(struct context *context, uint64_t counter) {
    context->registers[RAX] = (uint32_t)counter;
    context->registers[RDX] = counter >> 32;
}

void emulate_rdtsc(struct context *context) {
    set_counter(context, enclave.has_tsc ? __builtin_ia32_rdtsc() : clock_now(CLOCK_MONOTONIC));
}

void emulate_rdtscp(struct context *context) {
    unsigned processor = 0;
    set_counter(context,
                enclave.has_tsc ? __builtin_ia32_rdtscp(&processor) : clock_now(CLOCK_MONOTONIC));
    context->registers[RCX] = processor;
}
