/* The trace in a replay: records that Python has checked, pulled in as the server needs them.
 *
 * A record of output is passed only if the server has already made that output. So the server can
 * read an input only after it has made all that the observer saw before that input. */
#pragma once
#include "audit/heap.h"

struct traced_connection {
    uint64_t number;
    char *library;                    /* NULL for a client */
    struct byte_queue input;          /* pulled in, and not yet read */
    struct byte_queue output;         /* made, and not yet met in the trace */
    uint64_t input_read, output_met;  /* in bytes */
    bool is_claimed, has_shut_output; /* by the server */
    bool is_closed;
    bool input_has_ended, is_broken; /* in the trace */
    /* What the server has been told since its last read: so many bytes wait, or a read would not
     * block. */
    size_t input_shown;
    bool is_shown_readable;
    bool is_shown_ended;
    size_t socket_use;  /* about what the writes have taken of the socket since it was last empty */
    size_t unconfirmed; /* the last bytes of `output`, while their write awaits its event */
};

/* Each of these pulls until the trace bears the advice out, and ends the replay if it does not.
 * Once the trace has ended, every connection is broken. */

/* The new connection of that number, from a client or to that library. */
struct traced_connection *trace_claim(uint64_t number, const char *library);
void trace_require_input(struct traced_connection *connection, size_t size);
/* Some input, or its end. */
void trace_require_readable(struct traced_connection *connection);
/* No more input will come, though some may be unread. */
void trace_require_input_end(struct traced_connection *connection);
void trace_require_broken(struct traced_connection *connection);
void trace_require_end(void);
/* The observer has read all but a socketful of the output, so that need not stay in memory. */
void trace_require_output_read(struct traced_connection *connection);

/* Whether a write can have ended after only so many of its bytes. */
bool trace_may_cut_write(size_t socket_use, size_t sent);

/* The server has closed it. */
void trace_close(struct traced_connection *connection);
/* That ends the connections which the server has not accepted. */
void trace_close_listener(void);

/* At the end of the advice: pulls in the rest. Returns true as soon as `advice_has_grown`. */
bool trace_drain(bool (*advice_has_grown)(void));
