#include "audit/trace_reader.h"

#include <linux/poll.h>

#include "abi/trace.h"
#include "audit/audit.h"
#include "audit/verdict.h"

#define READ_SIZE 0x10000
#define FOLLOWING_MILLISECONDS 20
/* Far more than the recorder's socket holds. */
#define UNREAD_OUTPUT_LIMIT 0x400000
/* Far less, and less than the pieces in which Linux sends a long write. */
#define LEAST_FULL_SOCKET 0x4000

static struct byte_queue unparsed;
static struct byte_queue connections; /* pointers, by number */
static bool has_ended;
/* The observer saw a connection end that the server had not ended, so the server was gone. */
static bool server_is_gone;
static bool listener_is_closed;

static uint64_t connection_count(void) {
    return connections.size / sizeof(struct traced_connection *);
}

static struct traced_connection *connection_at(uint64_t number) {
    return ((struct traced_connection **)bytes_of(&connections))[number - 1];
}

[[noreturn]] static void differs(const struct traced_connection *connection, const char *cause) {
    verdict.connection = connection->number;
    verdict.input_offset = connection->input_read;
    verdict.output_offset = connection->output_met;
    verdict.produced_size = MIN(connection->output.size, EXCERPT_SIZE);
    memcpy(verdict.produced, bytes_of(&connection->output), verdict.produced_size);
    unfaithful("%s", cause);
}

static bool has_whole_record(void) {
    const struct trace_record *record = (const void *)bytes_of(&unparsed);
    return unparsed.size >= sizeof *record && unparsed.size - sizeof *record >= record->size;
}

static void read_more(void) {
    void *room = bytes_extend(&unparsed, READ_SIZE);
    long size = UNINTERRUPTED(hidden_call(__NR_read, audit.trace, (uint64_t)room, READ_SIZE, 0));
    unparsed.size -= READ_SIZE - MAX(size, 0);
    has_ended = size <= 0;
}

static void add_connection(const struct trace_record *record) {
    if (record->connection != connection_count() + 1) {
        unfaithful("the trace numbers its connections wrongly");
    }
    struct traced_connection *connection = heap_allocate(sizeof *connection);
    connection->number = record->connection;
    if (record->kind == TRACE_LIBRARY) {
        connection->library = memcpy(heap_allocate(record->size + 1), record + 1, record->size);
    }
    memcpy(bytes_extend(&connections, sizeof(void *)), &connection, sizeof(void *));
}

static void meet_output(struct traced_connection *connection, const uint8_t *bytes, size_t size) {
    const uint8_t *made = bytes_of(&connection->output);
    size_t common = MIN(size, connection->output.size);
    bool agrees = memcmp(made, bytes, common) == 0;
    if (!agrees) {
        for (common = 0; made[common] == bytes[common]; common++) {
        }
    }
    connection->output_met += common;
    bytes_drop(&connection->output, common);
    connection->socket_use = connection->output.size ? connection->socket_use : 0;
    if (!agrees) {
        differs(connection, connection->library
                                ? "the server gives a procedure other arguments in the replay"
                                : "the server gives another response in the replay");
    }
    if (common < size) {
        differs(connection, connection->library
                                ? "the trace has a call that the server has not made in the replay"
                                : "the trace has a response that the server has not given in the "
                                  "replay");
    }
}

bool trace_may_cut_write(size_t socket_use, size_t sent) {
    return socket_use + sent >= LEAST_FULL_SOCKET;
}

/* What a server has written outlasts it. Only a write in doubt may be lost, or cut. */
static bool lacks_output(const struct traced_connection *connection) {
    size_t lost = connection->output.size, in_doubt = connection->unconfirmed;
    return lost > in_doubt || (lost && lost < in_doubt &&
                               !trace_may_cut_write(connection->socket_use, in_doubt - lost));
}

static void meet_output_end(const struct traced_connection *connection, bool advice_has_ended) {
    bool was_left_waiting = listener_is_closed && !connection->is_claimed && !connection->library;
    if (connection->is_broken || was_left_waiting) {
        return;
    }
    if (!connection->has_shut_output && !advice_has_ended) {
        differs(connection, "the trace ends a connection that the server keeps in the replay");
    }
    if (lacks_output(connection)) {
        differs(connection, "the server's output goes on in the replay, where the trace ends it");
    }
    server_is_gone |= !connection->has_shut_output;
}

static void drop_what_is_dead(struct traced_connection *connection) {
    if (connection->is_closed) {
        bytes_drop(&connection->input, connection->input.size);
    }
    if (connection->is_closed && connection->is_broken) {
        bytes_drop(&connection->output, connection->output.size);
    }
}

static void apply_to_connection(const struct trace_record *record, bool advice_has_ended) {
    if (record->connection - 1 >= connection_count()) {
        unfaithful("the trace has a record of a connection that it has not begun");
    }
    struct traced_connection *connection = connection_at(record->connection);
    switch (record->kind) {
    case TRACE_INPUT:
        memcpy(bytes_extend(&connection->input, record->size), record + 1, record->size);
        break;
    case TRACE_OUTPUT:
        meet_output(connection, (const uint8_t *)(record + 1), record->size);
        break;
    case TRACE_OUTPUT_END:
        meet_output_end(connection, advice_has_ended);
        break;
    case TRACE_BROKEN:
        connection->is_broken = true;
        [[fallthrough]];
    case TRACE_INPUT_END:
        connection->input_has_ended = true;
        break;
    default:
        unfaithful("the trace has a record of the unknown kind %u", record->kind);
    }
    drop_what_is_dead(connection);
}

static void apply_record(bool advice_has_ended) {
    const struct trace_record *record = (const void *)bytes_of(&unparsed);
    verdict.records++;
    if (record->kind == TRACE_CLIENT || record->kind == TRACE_LIBRARY) {
        add_connection(record);
    } else if (record->kind != TRACE_END) {
        apply_to_connection(record, advice_has_ended);
    }
    bytes_drop(&unparsed, sizeof *record + record->size);
}

/* False at the end of the trace. */
static bool pull(void) {
    while (!has_whole_record()) {
        if (has_ended) {
            verdict.is_past_trace = true;
            return false;
        }
        read_more();
    }
    apply_record(false);
    return true;
}

struct traced_connection *trace_claim(uint64_t number, const char *library) {
    while (number > connection_count() && pull()) {
    }
    if (number - 1 >= connection_count()) {
        unfaithful("the advice has the server use connection %lu, which the trace lacks", number);
    }
    struct traced_connection *connection = connection_at(number);
    if (connection->is_claimed || !library != !connection->library ||
        (library && strcmp(library, connection->library) != 0)) {
        differs(connection, "the advice passes this connection off as another");
    }
    connection->is_claimed = true;
    return connection;
}

void trace_require_input(struct traced_connection *connection, size_t size) {
    while (connection->input.size < size) {
        if (connection->input_has_ended || !pull()) {
            differs(connection, "the advice has the server read more than the trace holds");
        }
    }
}

void trace_require_readable(struct traced_connection *connection) {
    while (!connection->input.size && !connection->input_has_ended && pull()) {
    }
}

void trace_require_input_end(struct traced_connection *connection) {
    while (!connection->input_has_ended && pull()) {
    }
}

void trace_require_broken(struct traced_connection *connection) {
    while (!connection->is_broken && pull()) {
    }
}

void trace_require_end(void) {
    while (pull()) {
    }
}

void trace_require_output_read(struct traced_connection *connection) {
    while (connection->output.size > UNREAD_OUTPUT_LIMIT) {
        if (connection->is_broken || !pull()) {
            bytes_drop(&connection->output, connection->output.size);
        }
    }
}

void trace_close_listener(void) {
    listener_is_closed = true;
}

void trace_close(struct traced_connection *connection) {
    connection->is_closed = connection->has_shut_output = true;
    drop_what_is_dead(connection);
}

static bool trace_is_readable(void) {
    struct pollfd entry = {.fd = hidden_descriptor(audit.trace), .events = POLLIN};
    return host_syscall(__NR_poll, &entry, 1, FOLLOWING_MILLISECONDS) > 0;
}

/* All the advice that leads to a record was written before it. So once a record has been read, one
 * more look at the advice tells whether the server can still come to it. */
bool trace_drain(bool (*advice_has_grown)(void)) {
    while (!advice_has_grown()) {
        while (has_whole_record()) {
            apply_record(true);
        }
        if (has_ended) {
            return false;
        }
        if (trace_is_readable()) {
            read_more();
        }
    }
    if (server_is_gone) {
        unfaithful("the advice goes on after the observer saw the server end");
    }
    return true;
}
