/* What belongs to this enclave and its host process, and is not inherited by a fork child. */
#pragma once
#include "abi/boundary.h"
#include "abi/manifest.h"
#include "base/base.h"

struct enclave {
    uint64_t xfrm; /* from the enclave's own report */
    bool debug;    /* likewise */
    bool trace, has_debugger;
    struct untrusted_process *untrusted_process;
    uint64_t untrusted_image, untrusted_blob_table;
};

extern struct enclave enclave;

static inline const struct manifest *manifest(void) {
    return (const struct manifest *)MANIFEST_BASE;
}

static inline bool is_sgx1(void) {
    return manifest()->flags & MANIFEST_SGX1;
}
