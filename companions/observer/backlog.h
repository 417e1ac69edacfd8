/* Bytes that wait to be sent. All backlogs share one budget, so that slow readers cannot fill the
 * enclave, and each has a little of its own, so that they cannot stop other connections. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct backlog {
    uint8_t *bytes;
    size_t size, capacity;
};

/* How much a source may add now. */
size_t backlog_room(const struct backlog *);
void backlog_add(struct backlog *, const void *bytes, size_t size);
void backlog_remove(struct backlog *, size_t size);

/* Sends and removes what a socket takes of the first `size` bytes. Returns how many those were, or
 * -1 if it will take no more. */
ptrdiff_t backlog_send(struct backlog *, int fd, size_t size);
