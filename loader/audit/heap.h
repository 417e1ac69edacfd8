/* Memory for the baton's holder. Running out of it ends the process. */
#pragma once
#include "base/base.h"

/* Zeroed. */
void *heap_allocate(size_t size);
void heap_release(void *memory);

/* Bytes that are added at one end and dropped at the other. All zeros is empty. */
struct byte_queue {
    uint8_t *room;
    size_t capacity, start, size;
};

static inline uint8_t *bytes_of(const struct byte_queue *queue) {
    return queue->room + queue->start;
}

/* Returns where the new bytes go. */
void *bytes_extend(struct byte_queue *queue, size_t size);
void bytes_drop(struct byte_queue *queue, size_t size);
