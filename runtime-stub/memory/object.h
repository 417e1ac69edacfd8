/* A rewritten program or library in memory. */
#pragma once
#include "abi/manifest.h"
#include "abi/rewrite.h"
#include "base/base.h"

struct object {
    const struct catalog_entry *entry;
    uint64_t base;
    bool has_trampolines; /* without room for them, the object runs unpatched */
    struct rewrite_header header;
    struct rewrite_patch patches[]; /* then the map */
};

/* How many records have a key below `limit`. The keys are `stride` bytes apart, and rise. */
uint32_t count_below(const uint32_t *first_key, size_t stride, uint32_t count, uint64_t limit);
