/* What a program asks of the processor: its features, randomness and the time. */
#pragma once
#include "abi/boundary.h"
#include "state/context.h"

#define XSAVE_LEAF 0xd /* of CPUID */

/* First thing at boot, once `enclave.xfrm` is set. Also chooses the cryptography's code. */
void cpu_start(const struct untrusted_boot *trusted_copy);

/* Each sets the registers that its instruction sets, and leaves RIP alone. */
void emulate_cpuid(struct context *context);
void emulate_rdtsc(struct context *context);
void emulate_rdtscp(struct context *context);

uint64_t random_word(void);
void random_fill(void *buffer, size_t size);

#define CLOCK_COUNT 12

/* Nanoseconds on CLOCK_MONOTONIC, CLOCK_REALTIME or CLOCK_BOOTTIME. The host chooses the time, but
 * no clock ever steps back. */
uint64_t clock_now(int clock_id);
/* Returns that time, or a later one if that has been given out on the clock already. */
uint64_t clock_raise_floor(int clock_id, uint64_t nanoseconds);

/* The latest time given out on each clock. A new enclave takes them over from its parent. */
struct clock_floors {
    uint64_t nanoseconds[CLOCK_COUNT];
};

void clock_floors_save(struct clock_floors *saved);
void clock_floors_restore(const struct clock_floors *saved);
