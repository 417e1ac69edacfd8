/* The witness's protocol, from docs/reference/audit-formats.md. One commit is under way at a time,
 * and the next covers all that has happened meanwhile. */
#pragma once
#include "observer/chain.h"

struct witness_settings {
    const char *name;     /* measured */
    const uint8_t *image; /* measured */
    const char *untrusted_address, *untrusted_port;
    void (*confirmed)(void); /* called when the witness has the commit that was under way */
};

/* Attests, and begins the chain. Returns the run's number. */
uint64_t witness_begin(const struct witness_settings *, int trace_fd);

bool witness_is_busy(void);

/* Sends a head that covers every record so far. The witness must not be busy. */
void witness_commit(void);

/* Returns when it is not busy. */
void witness_wait(void);

/* To be called every so often: notices a silent witness, and keeps an idle connection open. */
void witness_tick(int64_t untrusted_now);
