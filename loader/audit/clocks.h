/* The server's time. Only the monotonic clock is advice, and it never steps back. The others keep
 * the distance from it that they had at the start. */
#pragma once
#include <linux/time_types.h>

#include "host/thread.h"

#define NANOSECONDS 1000000000ULL
#define NO_DEADLINE UINT64_MAX

void clocks_start(const struct clock_sample *start);

/* The host's monotonic clock, which nothing that the server sees may depend on. */
uint64_t unrecorded_now(void);
/* Costs an ADVICE_CLOCK. */
uint64_t advised_now(void);
struct clock_sample clocks_at(uint64_t monotonic);

/* NO_DEADLINE if it is vast. */
uint64_t nanoseconds_of(const struct __kernel_timespec *time);
struct __kernel_timespec timespec_of(uint64_t nanoseconds);
/* A time of another clock, on the monotonic one. */
uint64_t monotonic_time_of(int clock, uint64_t nanoseconds);
