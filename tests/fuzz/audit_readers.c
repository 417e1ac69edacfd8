/* A libFuzzer target for a replay's readers of the advice and the trace, behind a server that
 * echoes. An input is a byte with the size of the trace in words, the trace, and then the events.
 * fuzz_audit_readers.py builds it. */
#include <assert.h>
#include <setjmp.h>

/* For their state, which each input must find fresh. */
#include "audit/advice.c"
#include "audit/byte_queue.c"
#include "audit/connections.c"
#include "audit/trace_reader.c"

#define CLIENT_LIMIT 4
#define BLOCK_LIMIT 0x4000
#define INPUT_LIMIT 0x1000
#define TRACE_PIECE 37 /* so that records come in parts */
#define LONG_ANSWER 0x5000

void *calloc(size_t count, size_t size);
void free(void *memory);
void abort(void);

struct audit audit = {.is_replaying = true, .advice = 1, .trace = 2};
struct verdict verdict;

static struct span {
    const uint8_t *bytes;
    size_t size;
} trace, events;
static size_t trace_position;
static jmp_buf ending;

/* Each block has its own size, so that the sanitizer sees a step past it. */
static void *blocks[BLOCK_LIMIT];
static size_t block_count;

static struct client {
    struct description description;
    struct byte_queue read, written;
} clients[CLIENT_LIMIT];
static int client_count;

void *heap_allocate(size_t size) {
    assert(block_count < BLOCK_LIMIT);
    return blocks[block_count++] = calloc(1, size);
}

void heap_release(void *memory) {
    for (size_t i = block_count; memory && i-- > 0;) {
        if (blocks[i] == memory) {
            blocks[i] = blocks[--block_count];
            free(memory);
            return;
        }
    }
    assert(!memory);
}

/* The advice's header, its events, or the next piece of the trace. */
long hidden_call(long number, enum hidden_handle handle, uint64_t room, uint64_t size,
                 uint64_t offset) {
    struct advice_header header = {.size = sizeof header + events.size};
    struct span file = {(const uint8_t *)&header, sizeof header};
    if (handle == audit.trace) {
        file = trace;
        offset = trace_position;
        size = MIN(size, TRACE_PIECE);
    } else if (offset) {
        file = events;
        offset -= sizeof header;
    }
    size = MIN(size, file.size - offset);
    memcpy((void *)room, file.bytes + offset, size);
    trace_position += handle == audit.trace ? size : 0;
    return (long)size;
}

/* The trace is always readable. */
int hidden_descriptor(enum hidden_handle handle) {
    return INT32_MAX;
}

struct description *description_of(uint64_t fd) {
    return &clients[fd].description;
}

long signal_broken_pipe(const struct host_thread *thread, long result) {
    return result;
}

/* Whether the trace's bytes of that kind begin `other` if they `must_fit`, or else begin with it.
 * It uses none of the code under test. */
static bool trace_agrees(uint32_t kind, uint64_t number, const struct byte_queue *other,
                         bool must_fit) {
    size_t done = 0;
    struct trace_record record;
    for (size_t at = 0; at + sizeof record <= trace.size; at += sizeof record + record.size) {
        memcpy(&record, trace.bytes + at, sizeof record);
        if (record.size > trace.size - at - sizeof record) {
            break;
        }
        for (size_t i = 0; record.kind == kind && record.connection == number && i < record.size;
             i++, done++) {
            if (done < other->size ? bytes_of(other)[done] != trace.bytes[at + sizeof record + i]
                                   : must_fit) {
                return false;
            }
        }
    }
    return must_fit || done >= other->size;
}

/* The server has read only the trace's input, and made all of its output. */
void faithful(void) {
    static const struct byte_queue nothing;
    for (uint64_t number = 1; number <= connection_count(); number++) {
        const struct byte_queue *read = &nothing, *written = &nothing;
        for (const struct client *each = clients; each < clients + client_count; each++) {
            if (each->description.number == number) {
                read = &each->read;
                written = &each->written;
            }
        }
        assert(trace_agrees(TRACE_INPUT, number, read, false));
        assert(trace_agrees(TRACE_OUTPUT, number, written, true));
    }
    assert(trace_position == trace.size && !has_whole_record());
    longjmp(ending, 1);
}

void unfaithful(const char *text, ...) {
    assert(verdict.produced_size <= sizeof verdict.produced);
    longjmp(ending, 1);
}

static long move(int fd, bool writes, uint8_t *bytes, size_t size, unsigned flags) {
    struct byte_queue *seen = writes ? &clients[fd].written : &clients[fd].read;
    if (writes) { /* a kill may leave it in doubt */
        memcpy(bytes_extend(seen, size), bytes, size);
    }
    struct transfer transfer = {fd, writes, bytes, size, flags};
    long result = move_on_connection(&(struct call){}, &transfer);
    assert(result <= (long)size);
    if (writes) {
        seen->size -= size - MAX(result, 0);
    } else if (result > 0 && !flags) {
        memcpy(bytes_extend(seen, result), bytes, result);
    }
    return result;
}

static void take_connection(const char *library) {
    struct traced_connection *traced = trace_claim(advised(ADVICE_CONNECTION, 0), library);
    clients[client_count++].description = (struct description){
        CONNECTION, .is_nonblocking = true, .number = traced->number, .traced = traced};
}

/* A turn's number says what the server does next, and with which client. */
static void serve(uint64_t turn) {
    enum { ACCEPT, CONNECT, ECHO, PEEK, MEASURE, POLL, FLOOD, CLOSE, BYTES, ACTION_COUNT };
    static uint8_t flood[LONG_ANSWER];
    uint8_t bytes[8];
    unsigned action = turn % ACTION_COUNT;
    int fd = (int)(turn / ACTION_COUNT % CLIENT_LIMIT);
    struct description *client = description_of(fd);
    if (action <= CONNECT && client_count < CLIENT_LIMIT) {
        take_connection(action == CONNECT ? "libz.so" : NULL);
    } else if (action == BYTES) {
        advised_bytes(ADVICE_ANSWER, bytes, sizeof bytes);
    } else if (client->kind != CONNECTION) {
        return;
    } else if (action == ECHO || action == PEEK) {
        long size = move(fd, false, bytes, sizeof bytes, action == PEEK ? MSG_PEEK : 0);
        move(fd, true, bytes, MAX(size, 0), 0);
    } else if (action == MEASURE) {
        assert(waiting_input(fd) <= INPUT_LIMIT);
    } else if (action == POLL) {
        check_connection_events(client, advised(ADVICE_READY, 0));
    } else if (action == FLOOD) {
        move(fd, true, flood, sizeof flood, 0);
    } else if (action == CLOSE) {
        announce_change();
        trace_close(client->traced);
        client->kind = CLOSED;
    }
}

static void start_afresh(void) {
    while (block_count) {
        free(blocks[--block_count]);
    }
    memset(clients, 0, sizeof clients);
    verdict = (struct verdict){};
    unparsed = connections = (struct byte_queue){};
    has_ended = server_is_gone = listener_is_closed = false;
    known_size = buffer_used = buffer_size = trace_position = client_count = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!size || size > INPUT_LIMIT) {
        return -1;
    }
    trace = (struct span){bytes + 1, MIN(bytes[0] * sizeof(uint32_t), size - 1)};
    events = (struct span){trace.bytes + trace.size, size - 1 - trace.size};
    start_afresh();
    if (!setjmp(ending)) {
        for (advice_open();;) {
            serve(advised(ADVICE_TURN, 0));
        }
    }
    return 0;
}

/* Only a recording, or a call that blocks, comes to these. */
void fail(const char *text, ...) {
    abort();
}

const char *error_text(long error) {
    abort();
}

long refuse(long error, const char *what) {
    abort();
}

long wait_for_descriptor(struct call *call, struct wait *wait, int fd, short events,
                         uint64_t timeout) {
    abort();
}
