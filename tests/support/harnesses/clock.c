/* clock SEED: the runtime's clock on a host that gives seeded, wild times. */

#include <linux/time.h>
#include <x86intrin.h>

#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "harness.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "state/enclave.h"

static struct untrusted_process host;
struct enclave enclave = {.has_tsc = true, .untrusted_process = &host};
static unsigned samples;

/* It drifts upwards, or one large value would end all change. */
static uint64_t wild_time(void) {
    return (samples + 1000ULL) * 1000000 - (seeded_below(1000000000) >> seeded_below(30));
}

long ocall_exchange(enum ocall_code, uint64_t, uint64_t, const void *, size_t, void *output,
                    size_t) {
    uint64_t tsc = seeded_below(10) ? __rdtsc() : seeded_word() >> seeded_below(64);
    *(struct clock_sample *)output =
        (struct clock_sample){tsc, wild_time(), wild_time(), wild_time()};
    host.clock = (struct clock_line){seeded_below(4), *(struct clock_sample *)output,
                                     .rate = seeded_below(1ULL << RATE_FRACTION_BITS),
                                     .horizon = seeded_below(10000)};
    samples++;
    return 0;
}

long forward_syscall_with(uint64_t, const uint64_t arguments[6], unsigned) {
    uint64_t time = wild_time();
    *(struct __kernel_timespec *)arguments[1] =
        (struct __kernel_timespec){time / 1000000000, time % 1000000000};
    return 0;
}

long copy_to_program(uint64_t address, const void *source, size_t size) {
    memcpy((void *)address, source, size);
    return 0;
}

SYSCALL_HANDLER(clock_gettime);

int main(int, char **arguments) {
    const int clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC,       CLOCK_MONOTONIC_RAW,
                          CLOCK_BOOTTIME, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE};
    uint64_t latest[COUNT_OF(clocks)] = {};
    unsigned advances = 0;
    seed_state = strtoull(arguments[1], NULL, 0);
    while (samples < 20000) {
        size_t which = seeded_below(COUNT_OF(clocks));
        uint64_t time[2];
        uint64_t call[6] = {clocks[which], (uint64_t)time};
        CHECK(sys_clock_gettime(__NR_clock_gettime, call) == 0);
        uint64_t now = time[0] * SECOND + time[1];
        CHECK(now >= latest[which]);
        advances += now > latest[which];
        latest[which] = now;
        if (seeded_below(50) == 0)
            enclave.has_tsc = seeded_below(2);
    }
    printf("%u\n", advances);
    return 0;
}
