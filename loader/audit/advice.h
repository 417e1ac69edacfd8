/* The advice: a header, then events, each a kind and a number. The baton's holder writes them when
 * recording, and reads them at the same places when replaying. They are the host's word, so check
 * each. docs/reference/audit-formats.md has the format. */
#pragma once
#include "base/base.h"

struct advice_header {
    char magic[8];
    uint32_t version;
    uint32_t start_size; /* of the description of the start, which lies before the events */
    uint64_t size;       /* of the file, up to the end of the last whole event */
};

enum advice_kind {
    ADVICE_TURN = 1, /* the slot of the thread that gets the baton */
    ADVICE_SIGNAL,   /* bytes: a signal from outside. It stands before an ADVICE_TURN */
    ADVICE_CLOCK,    /* nanoseconds since the last */
    ADVICE_BOOT,     /* bytes: ids, limits and clocks at the start */
    ADVICE_RESULT,   /* of a call that only the recorder makes */
    ADVICE_ANSWER,   /* bytes: what such a call wrote */
    ADVICE_CHANGE,   /* 0: the server is about to change a file, or to write or end a connection */
    ADVICE_FILE,     /* the result of a call on a file; it is only compared */
    ADVICE_STATUS,   /* bytes: a file's times, owner, permissions and identity */
    ADVICE_CONNECTION, /* the number of a new one, or an errno */
    ADVICE_READ,       /* how many bytes of a connection, or an errno */
    ADVICE_WRITE,      /* the same */
    ADVICE_READY,      /* how many descriptors are, and then each with its events */
    ADVICE_MOMENT,     /* bytes, twice: the state in which a thread will be preempted */
    ADVICE_YIELD,      /* what happens at that moment, or at a yield point */
    ADVICE_BUSY,       /* a thread has run for another half second without an OCALL */
    ADVICE_KIND_COUNT
};

void advice_open(void);
/* When recording ends by itself: cuts off the room that was reserved. */
void advice_close(void);

/* Recording writes `value` and returns it. Replay returns the next event's, which must be of this
 * kind. If the advice has ended, so does the replay, with its verdict. */
int64_t advised(enum advice_kind kind, int64_t value);
/* The same, for exactly that many bytes. */
void advised_bytes(enum advice_kind kind, void *bytes, size_t size);

/* Before each effect that the observer or the next run can see. So a replay may stop wherever the
 * advice ends, unless that is just after one of these. */
static inline void announce_change(void) {
    advised(ADVICE_CHANGE, 0);
}

/* Replay only. It too ends the replay at the end of the advice, so call it only where the recorder
 * wrote some event before the server could do anything more. */
enum advice_kind advice_next_kind(void);
/* Replay only. While the recording goes on, it waits for the next event. */
bool advice_has_more(void);
/* Replay only: the server has ended, so the advice must. */
[[noreturn]] void advice_expect_end(void);
