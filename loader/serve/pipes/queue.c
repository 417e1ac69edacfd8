#include "serve/pipes/queue.h"

#include <linux/mman.h>

/* Records move back to the start after this much, so that a busy pipe stays in a few pages. */
#define WORKING_SIZE 0x40000

static size_t stored_size(size_t size) {
    return sizeof(struct pipe_record) + round_up(size, sizeof(uint64_t));
}

static void publish(struct queue *queue, struct queue_state state) {
    if (state.head == state.tail) {
        state.head = state.tail = 0;
    }
    queue->states[!queue->current] = state;
    __atomic_store_n(&queue->current, !queue->current, __ATOMIC_RELEASE);
}

void queue_reset(struct queue_view view) {
    if (queue_state(view)->cursors[1].position || view.queue->unfinished) {
        host_syscall(__NR_madvise, view.room, view.room_size, MADV_REMOVE);
    }
    view.queue->unfinished = 0;
    publish(view.queue, (struct queue_state){});
}

long queue_make_room(struct queue_view view) {
    struct queue_state state = *queue_state(view);
    size_t size = state.tail - state.head;
    /* The copy must not overlap the records, which stay valid until it is published. */
    if (state.head >= MAX(size, MIN(WORKING_SIZE, view.room_size / 4))) {
        memcpy(view.room, view.room + state.head, size);
        state.head = 0;
        state.tail = size;
        publish(view.queue, state);
    }
    size_t free = view.room_size - state.tail;
    size_t headers = (free / stored_size(PIPE_RECORD_SIZE) + 1) * sizeof(struct pipe_record);
    return free < headers ? -1 : (long)(free - headers);
}

void queue_add(struct queue_view view, size_t size, const struct pipe_cursor *cursor) {
    struct queue_state state = *queue_state(view);
    state.waiting += size;
    do {
        state.tail += stored_size(MIN(size, PIPE_RECORD_SIZE));
        size -= MIN(size, PIPE_RECORD_SIZE);
    } while (size);
    state.cursors[1] = *cursor;
    publish(view.queue, state);
}

void queue_remove(struct queue_view view, size_t size, bool is_datagram,
                  const struct pipe_cursor *cursor) {
    struct queue_state state = *queue_state(view);
    if (is_datagram) { /* what did not fit goes too */
        size = ((const struct pipe_record *)(view.room + state.head))->left;
    }
    state.waiting -= size;
    do {
        const struct pipe_record *record = (const void *)(view.room + state.head);
        size_t record_size = MIN(record->left, PIPE_RECORD_SIZE);
        size_t count = MIN(size, record_size - state.used);
        size -= count;
        state.used += count;
        if (state.used == record_size) {
            state.head += stored_size(record_size);
            state.used = 0;
        }
    } while (size);
    state.cursors[0] = *cursor;
    publish(view.queue, state);
}
