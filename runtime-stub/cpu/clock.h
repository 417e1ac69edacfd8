/* The clock's side of cpu_start. */
#pragma once
#include "abi/boundary.h"
#include "base/base.h"

void clock_start(const struct clock_sample *sample);

/* False on SGX1 processors. The program's RDTSC then counts the host's nanoseconds. */
bool tsc_is_readable(void);
