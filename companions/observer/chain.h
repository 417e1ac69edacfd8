/* Writes the trace. The head is computed inside, so a host that lies about a write only makes its
 * own log differ from what the witness has. */
#pragma once
#include <stddef.h>

#include "abi/trace.h"

#define RECORD_SIZE_LIMIT (64 << 10)

struct chain_position {
    uint64_t group_count, has_ended;
    uint8_t head[TRACE_HASH_SIZE];
};

void chain_begin(int fd, uint64_t run, const uint8_t image[TRACE_HASH_SIZE],
                 const uint8_t key[TRACE_HASH_SIZE]);
void chain_add(enum trace_kind, uint64_t connection, const void *bytes, size_t size);

/* Writes the records so far as a group, if there are any. The result covers every record. */
const struct chain_position *chain_flush(void);
