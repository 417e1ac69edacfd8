/* The records that wait in one direction of a sealed pipe. All but `queue_reset` need its lock. */
#pragma once
#include "abi/boundary.h"
#include "base/base.h"

struct queue_state {
    uint32_t head, tail;           /* in the queue's room */
    uint32_t used;                 /* bytes that have been read of the first record */
    uint32_t waiting;              /* the program's bytes that have not */
    struct pipe_cursor cursors[2]; /* the readers', then the writers' */
};

struct queue {
    uint32_t lock;       /* a family lock */
    uint32_t unfinished; /* pieces whose zeros and records are out of step; a kill leaves one */
    uint32_t current;    /* of the two states, so that a killed process leaves a whole one */
    struct queue_state states[2];
};

/* A queue and its room, as this process has them mapped. */
struct queue_view {
    struct queue *queue;
    uint8_t *room;
    size_t room_size;
};

static inline const struct queue_state *queue_state(struct queue_view view) {
    return &view.queue->states[view.queue->current];
}

static inline bool queue_is_empty(struct queue_view view) {
    return queue_state(view)->head == queue_state(view)->tail;
}

/* Empties it, and gives its memory back. */
void queue_reset(struct queue_view view);

/* Returns the size of the largest piece that fits at the tail, or -1 if not even a record does. */
long queue_make_room(struct queue_view view);

/* After the enclave has written or read a piece, and has sealed the cursor behind it. */
void queue_add(struct queue_view view, size_t size, const struct pipe_cursor *cursor);
void queue_remove(struct queue_view view, size_t size, bool is_datagram,
                  const struct pipe_cursor *cursor);
