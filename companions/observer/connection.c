#include "observer/connection.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un untrusted_server = {.sun_family = AF_UNIX};
static struct connection *all, *due, **due_end = &due;
static uint64_t last_number;
static bool needs_commit, must_retry;

void connections_prepare(const char *untrusted_server_path) {
    strncpy(untrusted_server.sun_path, untrusted_server_path, sizeof untrusted_server.sun_path - 1);
}

void connection_wake(struct connection *each) {
    if (each->is_due)
        return;
    each->is_due = true;
    each->next_due = NULL;
    *due_end = each;
    due_end = &each->next_due;
}

static void record(struct connection *each, enum trace_kind kind, const void *bytes, size_t size) {
    if (each->number)
        chain_add(kind, each->number, bytes, size);
    connection_wake(each);
}

void connection_input(struct connection *each, const void *bytes, size_t size) {
    record(each, TRACE_INPUT, bytes, size);
    backlog_add(&each->input, bytes, size);
}

void connection_end_input(struct connection *each) {
    record(each, TRACE_INPUT_END, NULL, 0);
    each->input_has_ended = true;
}

void connection_break(struct connection *each) {
    if (each->is_broken)
        return;
    record(each, TRACE_BROKEN, NULL, 0);
    each->is_broken = each->input_has_ended = true;
    each->released = each->committed = 0;
    backlog_remove(&each->output, each->output.size);
    watch_close(&each->peer);
}

static size_t output_extent(const struct connection *each) {
    return each->output.size + (each->output_has_ended && !each->is_broken && !each->peer_has_end);
}

static size_t at_most_a_record(size_t room) {
    return room < RECORD_SIZE_LIMIT ? room : RECORD_SIZE_LIMIT;
}

static size_t input_room(const struct connection *each) {
    bool is_over = each->input_has_ended || each->server_is_gone;
    return is_over ? 0 : at_most_a_record(backlog_room(&each->input));
}

static size_t output_room(const struct connection *each) {
    return each->output_has_ended ? 0 : at_most_a_record(backlog_room(&each->output));
}

static void on_peer(struct watch *watch, uint32_t untrusted_events) {
    struct connection *each = CONTAINER_OF(watch, struct connection, peer);
    if (untrusted_events != EPOLLOUT && input_room(each))
        each->kind->receive(each, input_room(each));
    else if (untrusted_events & (EPOLLHUP | EPOLLERR) && each->input_has_ended)
        connection_break(each);
    connection_wake(each);
}

static void take_output(struct connection *each, size_t room) {
    static uint8_t bytes[RECORD_SIZE_LIMIT];
    ssize_t size = recv(each->server.fd, bytes, room, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    each->output_has_ended = size <= 0;
    if (each->is_broken)
        return;
    if (size > 0) {
        record(each, TRACE_OUTPUT, bytes, size);
        each->kind->encode(each, bytes, size);
    } else {
        record(each, TRACE_OUTPUT_END, NULL, 0);
        each->kind->encode(each, NULL, 0);
    }
    needs_commit |= each->kind->is_witnessed;
}

static void on_server(struct watch *watch, uint32_t untrusted_events) {
    struct connection *each = CONTAINER_OF(watch, struct connection, server);
    if (untrusted_events != EPOLLOUT && output_room(each))
        take_output(each, output_room(each));
    if (untrusted_events & (EPOLLHUP | EPOLLERR))
        each->server_is_gone = true;
    connection_wake(each);
}

void connection_open(struct connection *each, const struct peer_kind *kind, int peer_fd) {
    each->kind = kind;
    each->peer = (struct watch){.fd = peer_fd, .ready = on_peer};
    each->server = (struct watch){.fd = -1, .ready = on_server};
    if ((each->next = all))
        all->link = &each->next;
    each->link = &all;
    all = each;
    connection_wake(each);
}

void connection_begin(struct connection *each, enum trace_kind kind, const void *bytes, size_t size,
                      int server_fd) {
    /* What a peer was to get before, such as a handshake, is not the server's. */
    each->released = each->committed = each->output.size;
    each->number = ++last_number;
    each->server.fd = server_fd;
    each->must_connect = server_fd < 0;
    record(each, kind, bytes, size);
    backlog_add(&each->input, &each->number, sizeof each->number);
}

static void connect_to_server(struct connection *each) {
    if (each->server.fd < 0)
        each->server.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (each->server.fd >= 0 &&
        !connect(each->server.fd, (struct sockaddr *)&untrusted_server, sizeof untrusted_server)) {
        each->must_connect = false;
    } else if (errno == EAGAIN) {
        must_retry = true;
    } else {
        each->must_connect = false;
        each->server_is_gone = each->output_has_ended = true;
        connection_break(each);
    }
}

static void send_to_peer(struct connection *each) {
    if (!each->number || !each->kind->is_witnessed)
        each->released = each->committed = output_extent(each);
    size_t size = each->released < each->output.size ? each->released : each->output.size;
    ptrdiff_t sent = backlog_send(&each->output, each->peer.fd, size);
    if (sent < 0) {
        connection_break(each);
        return;
    }
    each->released -= sent;
    each->committed -= sent;
    if (each->released && !each->output.size) {
        shutdown(each->peer.fd, SHUT_WR);
        each->peer_has_end = true;
        each->released = each->committed = 0;
    }
}

/* The server learns nothing that is not in the trace: not even of a connection, or of an end. */
static void send_to_server(struct connection *each) {
    if (!each->input.size && each->input_has_ended == each->server_has_end)
        return;
    chain_flush();
    if (each->must_connect)
        connect_to_server(each);
    if (each->must_connect)
        return;
    if (each->server_is_gone || backlog_send(&each->input, each->server.fd, each->input.size) < 0) {
        each->server_is_gone = true;
        backlog_remove(&each->input, each->input.size);
    }
    if (each->input_has_ended && !each->input.size) {
        if (!each->is_broken)
            shutdown(each->server.fd, SHUT_WR);
        each->server_has_end = true;
    }
}

static bool is_finished(const struct connection *each) {
    if (each->is_broken)
        return each->server_has_end;
    return each->peer_has_end && (each->server_has_end || each->server_is_gone);
}

static void finish(struct connection *each) {
    chain_flush();
    watch_close(&each->peer);
    watch_close(&each->server);
    if ((*each->link = each->next))
        each->next->link = each->link;
    each->kind->release(each);
}

static void choose_events(struct connection *each) {
    uint32_t peer = (input_room(each) ? EPOLLIN : 0) | (each->released ? EPOLLOUT : 0);
    watch_for(&each->peer, peer | (each->input_has_ended ? EPOLLHUP : 0));
    if (each->must_connect)
        return;
    uint32_t server = (output_room(each) ? EPOLLIN : 0) | (each->input.size ? EPOLLOUT : 0);
    watch_for(&each->server, server | (each->server_is_gone ? 0 : EPOLLHUP));
}

static void advance(struct connection *each) {
    each->is_due = false;
    send_to_peer(each);
    if (each->number)
        send_to_server(each);
    else
        each->server_has_end = each->is_broken;
    if (each->has_unread_input && input_room(each))
        each->kind->receive(each, input_room(each));
    if (is_finished(each) && !each->input_has_ended)
        connection_break(each);
    else if (is_finished(each) && !each->is_due)
        finish(each);
    else if (!is_finished(each))
        choose_events(each);
}

bool connections_advance(void) {
    struct connection *each = due;
    due = NULL;
    due_end = &due;
    for (struct connection *next; each; each = next) {
        next = each->next_due;
        advance(each);
    }
    return due;
}

bool connections_need_commit(void) {
    return needs_commit;
}

void connections_note_commit(void) {
    needs_commit = false;
    for (struct connection *each = all; each; each = each->next)
        each->committed = output_extent(each);
}

void connections_note_confirmation(void) {
    for (struct connection *each = all; each; each = each->next)
        if (each->released < each->committed) {
            each->released = each->committed;
            connection_wake(each);
        }
}

bool connections_must_retry(void) {
    return must_retry;
}

void connections_wake_all(void) {
    must_retry = false;
    for (struct connection *each = all; each; each = each->next)
        connection_wake(each);
}

bool connections_have_output(void) {
    for (struct connection *each = all; each; each = each->next)
        if (each->number && !each->is_broken && !each->peer_has_end)
            return true;
    return false;
}
