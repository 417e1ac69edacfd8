/* The only ways to touch host memory. They use aligned 8-byte accesses, since narrower ones can
 * leak stale data on some processors. A host address is an integer, so it cannot be followed by
 * accident; it must be 8-aligned, and the last word is padded with zeros on the way out. */
#pragma once
#include "base/base.h"

/* Ends the enclave unless the range is aligned and lies wholly outside. */
void require_untrusted_range(uint64_t untrusted_address, uint64_t size);

void copy_to_untrusted(uint64_t untrusted_address, const void *source, size_t size);
void copy_from_untrusted(void *destination, uint64_t untrusted_address, size_t size);

static inline uint64_t read_untrusted(const void *untrusted_word) {
    return __atomic_load_n((const uint64_t *)untrusted_word, __ATOMIC_ACQUIRE);
}

static inline void write_untrusted(uint64_t *untrusted_word, uint64_t value) {
    __atomic_store_n(untrusted_word, value, __ATOMIC_RELEASE);
}

/* After a check on a host value: nothing runs ahead on the guess that it passed. */
static inline void speculation_barrier(void) {
    __asm__ volatile("lfence" : : : "memory");
}
