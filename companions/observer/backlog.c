#include "observer/backlog.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "observer/system.h"

#define OWN_SIZE 2048
#define SHARED_SIZE (6 << 20)
#define SHARE_OF_THE_REST 16

static size_t total_capacity;

size_t backlog_room(const struct backlog *backlog) {
    size_t rest = total_capacity < SHARED_SIZE ? SHARED_SIZE - total_capacity : 0;
    size_t limit = OWN_SIZE + rest / SHARE_OF_THE_REST;
    return backlog->size < limit ? limit - backlog->size : 0;
}

void backlog_add(struct backlog *backlog, const void *bytes, size_t size) {
    size_t needed = backlog->size + size;
    if (needed > backlog->capacity) {
        uint8_t *grown = realloc(backlog->bytes, needed);
        require(grown);
        backlog->bytes = grown;
        total_capacity += needed - backlog->capacity;
        backlog->capacity = needed;
    }
    memcpy(backlog->bytes + backlog->size, bytes, size);
    backlog->size = needed;
}

void backlog_remove(struct backlog *backlog, size_t size) {
    backlog->size -= size;
    if (backlog->size) {
        memmove(backlog->bytes, backlog->bytes + size, backlog->size);
        return;
    }
    total_capacity -= backlog->capacity;
    free(backlog->bytes);
    *backlog = (struct backlog){};
}

ptrdiff_t backlog_send(struct backlog *backlog, int fd, size_t size) {
    if (!size)
        return 0;
    ssize_t sent = send(fd, backlog->bytes, size, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -1;
    backlog_remove(backlog, sent);
    return sent;
}
