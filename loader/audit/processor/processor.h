/* The processor that an audited server sees: the same one in the recording and in every replay.
 * docs/internals/audit-processor.md describes it. */
#pragma once
#include "base/base.h"

#define PROCESSOR_SEED_SIZE 32

/* Both come before the first entry. The file is instruction_sites.py's table, and is closed. */
void processor_read_sites(int fd);
/* RDRAND draws from a generator with this seed. The enclave must get 0 for the TSC at boot, so that
 * the runtime never reads it. */
void processor_start(const uint8_t seed[PROCESSOR_SEED_SIZE]);
