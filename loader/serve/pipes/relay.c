#include "serve/pipes/relay.h"

#include <asm/stat.h>
#include <linux/stat.h>

#include "serve/pipes/table.h"

enum { STDOUT = 1, STDERR };
enum { FREE, BUSY, WAITING };

static struct relay *relay;

static bool begin_change(struct relayed_line *line, uint32_t state) {
    return __atomic_compare_exchange_n(&line->state, &state, BUSY, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

/* A line for which there is no room is lost. */
static bool keep_line(const char *text, size_t size) {
    if (!pipe_find(STDERR).pipe) {
        return false;
    }
    uint32_t number = __atomic_fetch_add(&relay->lines_begun, 1, __ATOMIC_SEQ_CST);
    struct relayed_line *line = &relay->lines[number % RELAYED_LINE_COUNT];
    if (begin_change(line, FREE)) {
        line->size = MIN(size, RELAYED_LINE_SIZE);
        memcpy(line->text, text, line->size);
        line->text[line->size - 1] = '\n';
        __atomic_add_fetch(&relay->lines_waiting, 1, __ATOMIC_SEQ_CST);
        __atomic_store_n(&line->state, WAITING, __ATOMIC_SEQ_CST);
    }
    return true;
}

void relay_start(struct relay *shared, bool is_first) {
    relay = shared;
    message_diverter = keep_line;
    /* stdout counts for a script that starts with `exec 2>&1`, but not if it may be /dev/null. */
    for (int fd = STDOUT; is_first && fd <= STDERR; fd++) {
        struct stat status = {};
        host_syscall(__NR_fstat, fd, &status);
        if (fd == STDERR || !S_ISCHR(status.st_mode)) {
            relay->first_streams[fd - STDOUT] =
                (struct stream_identity){status.st_dev, status.st_ino};
        }
    }
}

static bool has_first_stream(void) {
    struct stat status = {};
    long error = host_syscall(__NR_fstat, STDERR, &status);
    struct stream_identity own = {status.st_dev, status.st_ino};
    return !error && (memcmp(&own, &relay->first_streams[0], sizeof own) == 0 ||
                      memcmp(&own, &relay->first_streams[1], sizeof own) == 0);
}

void relay_print(void) {
    if (!relay || !__atomic_load_n(&relay->lines_waiting, __ATOMIC_RELAXED) ||
        !has_first_stream()) {
        return;
    }
    for (uint32_t i = 0, oldest = relay->lines_begun; i < RELAYED_LINE_COUNT; i++) {
        struct relayed_line *line = &relay->lines[(oldest + i) % RELAYED_LINE_COUNT];
        if (begin_change(line, WAITING)) {
            __atomic_sub_fetch(&relay->lines_waiting, 1, __ATOMIC_SEQ_CST);
            message_write(line->text, line->size);
            __atomic_store_n(&line->state, FREE, __ATOMIC_SEQ_CST);
        }
    }
}
