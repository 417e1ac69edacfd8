/* The NUMA policy of a range in the enclave. The runtime keeps it as one number, and the kernel
 * judges and describes it on a page of the loader's. */
#pragma once
#include "base/base.h"

long guard_mbind(long number, const uint64_t *arguments);
long guard_get_mempolicy(long number, const uint64_t *arguments);
