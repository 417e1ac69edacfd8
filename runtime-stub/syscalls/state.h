/* What the calls of this folder keep for a process. Plain data: zeros are a fresh state, and a
 * child, by fork, vfork or exec, starts with a copy. */
#pragma once
#include "base/base.h"

struct resource_limit {
    uint64_t soft, hard;
};

struct kept_limit {
    struct resource_limit value;
    bool known; /* until then the host's counts */
};

struct syscall_state {
    struct kept_limit data_limit, stack_limit, address_space_limit;
    bool entered_user_namespace; /* ids can then change without a call */
};

/* The soft RLIMIT_DATA, RLIMIT_STACK or RLIMIT_AS, or `otherwise` if the program has neither read
 * nor set it. Makes no OCALL and takes no lock. */
uint64_t memory_resource_limit(int resource, uint64_t otherwise);
