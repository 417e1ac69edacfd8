/* Guards that make the loader's descriptors look closed to the program. Each takes a system call,
 * and returns its result or GUARD_PROCEED. */
#pragma once
#include "base/base.h"

/* The result of a guard that leaves the call to the kernel; no errno is so low. */
#define GUARD_PROCEED (-4096L)

/* For a call whose first argument is a descriptor. */
long guard_descriptor(long number, const uint64_t *arguments);
long guard_limit(long number, const uint64_t *arguments);
long guard_duplicate_onto(long number, const uint64_t *arguments);
long guard_close_range(long number, const uint64_t *arguments);
long guard_listing(long number, const uint64_t *arguments);

/* Closes the program's descriptors that are marked close-on-exec. */
void close_descriptors_for_exec(void);
