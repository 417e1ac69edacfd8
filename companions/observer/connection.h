/* A connection joins a socket of the server's to a *peer*, and puts all that passes in the trace.
 *
 * Handlers of events only read, and add records. `connections_advance` does all the sending and
 * closing, so that one group, and one commit, serve many connections. */
#pragma once
#include "observer/backlog.h"
#include "observer/chain.h"
#include "observer/system.h"

struct connection;

/* What a kind of peer does in its own way. Each has a stream socket. */
struct peer_kind {
    /* Whether output waits until the witness has a head that covers it. */
    bool is_witnessed;

    /* Reads once, at most `room` bytes, and reports with `connection_input`, `connection_end_input`
     * or `connection_break`. It sets `has_unread_input` if it holds more that no event will show.
     */
    void (*receive)(struct connection *, size_t room);

    /* Adds to `output` what the peer is to get for these bytes, or with NULL for their end. */
    void (*encode)(struct connection *, const void *bytes, size_t size);

    /* Frees the connection, whose sockets have been closed. */
    void (*release)(struct connection *);
};

struct connection {
    const struct peer_kind *kind;
    uint64_t number; /* 0 until it is in the trace */
    struct watch peer, server;
    struct backlog input, output;

    /* Sizes of the first part of `output`: what may be sent, and what may be once the commit that
     * is under way is confirmed. The end of output counts as one more byte. */
    size_t released, committed;

    bool has_unread_input, must_connect;
    bool input_has_ended, output_has_ended, is_broken; /* as the trace says */
    bool server_has_end, peer_has_end, server_is_gone;

    bool is_due;
    struct connection *next_due, *next, **link;
};

void connections_prepare(const char *untrusted_server_path);

/* Takes a zeroed connection and its peer's non-blocking socket. */
void connection_open(struct connection *, const struct peer_kind *, int peer_fd);

/* Gives it a number and puts it in the trace. `server_fd` is a non-blocking socket from the server,
 * or -1 to connect to the server. Either way the server first gets the number. */
void connection_begin(struct connection *, enum trace_kind, const void *bytes, size_t size,
                      int server_fd);

void connection_input(struct connection *, const void *bytes, size_t size);
void connection_end_input(struct connection *);
void connection_break(struct connection *);

/* Has the next `connections_advance` look at it. */
void connection_wake(struct connection *);

/* Returns whether there is more to do without waiting for an event. */
bool connections_advance(void);

/* Whether any output waits for a commit that has not begun. */
bool connections_need_commit(void);
void connections_note_commit(void);
void connections_note_confirmation(void);

/* Whether one waits for room in the server's queue of connections, of which no event tells. */
bool connections_must_retry(void);
void connections_wake_all(void);

/* Whether the server may still make output on any, or a peer has yet to get some. */
bool connections_have_output(void);
