#include "audit/heap.h"

void *bytes_extend(struct byte_queue *queue, size_t size) {
    if (queue->start + queue->size + size > queue->capacity) {
        size_t capacity = 2 * queue->size + size;
        uint8_t *room = memcpy(heap_allocate(capacity), bytes_of(queue), queue->size);
        heap_release(queue->room);
        *queue = (struct byte_queue){room, capacity, .size = queue->size};
    }
    queue->size += size;
    return bytes_of(queue) + queue->size - size;
}

void bytes_drop(struct byte_queue *queue, size_t size) {
    queue->start += size;
    queue->size -= size;
    if (!queue->size) {
        heap_release(queue->room);
        *queue = (struct byte_queue){};
    }
}
