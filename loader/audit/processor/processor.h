/* The processor that an audited server sees: the same one in the recording and in every replay.
 * docs/internals/audit-processor.md describes it. */
#pragma once
#include "base/base.h"

#define PROCESSOR_SEED_SIZE 32

/* After platform_start, and before anything asks for CPUID. From here on the model gives fixed
 * answers to CPUID, RDRAND draws from a generator with this seed, and threads that spin are
 * preempted. `sites` is what instruction_sites.py made of the image; it may be empty.
 *
 * The caller must give the enclave 0 for the TSC at boot, so that the runtime never reads it. */
void processor_start(const uint8_t seed[PROCESSOR_SEED_SIZE], const void *sites, size_t size);
