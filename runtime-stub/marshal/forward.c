/* Finds a call's signature in the table, and refuses what the table does not describe. */
#include "marshal/call.h"
#include "state/enclave.h"

#define VARIANT_KEY_BITS 48 /* in an entry of `refused_variants` */

long refuse_syscall(uint64_t number, int error) {
    struct untrusted_counters *untrusted_counters = &enclave.untrusted_process->counters;
    if (number < 64 * COUNT_OF(untrusted_counters->refused_syscalls))
        __atomic_fetch_or(&untrusted_counters->refused_syscalls[number / 64], 1ULL << (number % 64),
                          __ATOMIC_RELAXED);
    return -error;
}

static long refuse_variant(uint64_t number, uint64_t key, int error) {
    ocall(OCALL_UNKNOWN_VARIANT, number, key % (1ULL << VARIANT_KEY_BITS), 0);
    return -error;
}

static uint64_t variant_key(const struct variants *variants, const uint64_t arguments[6]) {
    uint64_t first = variants->first == NO_ARGUMENT ? 0 : arguments[variants->first];
    return first << 32 | (arguments[variants->last] & variants->mask);
}

static const struct signature *find_variant(const struct syscall_entry *entry, uint64_t key) {
    size_t low = 0;
    size_t high = entry->variants->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct variant *variant = &entry->variants->sorted[middle];
        if (variant->key == key)
            return variant->signature;
        if (variant->key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return entry->signature;
}

long forward_syscall_with(uint64_t number, const uint64_t arguments[6], unsigned options) {
    const struct syscall_entry *entry = &syscall_table[number];
    const struct signature *signature = entry->signature;
    if (entry->variants) {
        uint64_t key = variant_key(entry->variants, arguments);
        signature = find_variant(entry, key);
        if (!signature)
            return refuse_variant(number, key, entry->refusal);
    }
    if (!signature)
        return refuse_syscall(number, entry->refusal ? entry->refusal : ENOSYS);
    return marshal(number, signature, arguments, options);
}

long forward_syscall(uint64_t number, const uint64_t arguments[6]) {
    return forward_syscall_with(number, arguments, 0);
}
