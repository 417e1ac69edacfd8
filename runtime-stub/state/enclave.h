/* What belongs to this enclave and its host process, and is not inherited by a fork child. */
#pragma once
#include "abi/boundary.h"
#include "abi/manifest.h"
#include "base/base.h"

struct thread;

struct enclave {
    uint64_t xfrm; /* from the enclave's own report */
    bool debug;    /* likewise */
    bool trace, has_debugger;
    uint16_t highest_processor; /* the host's word */
    bool has_tsc; /* likewise; on an SGX1 processor, the program's RDTSC counts nanoseconds */
    struct untrusted_process *untrusted_process;
    uint64_t untrusted_image, untrusted_blob_table;
    /* The thread for whose fork all others rest. It is the enclave's and not the process's, since a
     * vfork child's thread shares the memory that a fork copies. */
    struct thread *stopper;
};

extern struct enclave enclave;

static inline const struct manifest *manifest(void) {
    return (const struct manifest *)MANIFEST_BASE;
}

static inline bool is_sgx1(void) {
    return manifest()->flags & MANIFEST_SGX1;
}
