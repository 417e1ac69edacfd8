/* Calls to the host. Results come back unchecked: the caller knows the rule. */
#pragma once
#include "abi/boundary.h"
#include "base/base.h"

/* The staging area is a stack of host memory. Take a mark, allocate, and release to the mark. */
size_t staging_mark(void);
void staging_release(size_t mark);
/* An 8-aligned host address, or 0 if the area is full. */
uint64_t staging_allocate(size_t size);
/* Allocates and copies out. For the runtime's own, small, data. */
uint64_t staging_push(const void *source, size_t size);

long ocall(enum ocall_code code, uint64_t first, uint64_t second, uint64_t third);

/* May also give OCALL_NOT_STARTED or OCALL_RESTARTABLE, which a handler simply returns. */
long ocall_syscall(long number, const uint64_t arguments[6]);

/* Never interrupted. */
long ocall_internal_syscall(long number, const uint64_t arguments[6]);

/* For the OCALLs that take their input from, or leave their output at, the start of the staging
 * area. What was staged there is kept. Either buffer may be empty; both are at most 1 KiB. */
long ocall_exchange(enum ocall_code code, uint64_t first, uint64_t second, const void *input,
                    size_t input_size, void *output, size_t output_size);
