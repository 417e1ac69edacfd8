/* A TLS connection to the witness, on which every call waits. The host chooses where it leads, and
 * the measured CA and name decide who may answer. */
#pragma once
#include <stddef.h>

#include "observer/system.h"

#define WITNESS_SILENCE_MS 10'000

/* The connection's socket. */
extern struct watch link_watch;

/* Why the last call returned false. */
extern char link_failure[256];

void link_prepare(const char *name, const uint8_t *ca, size_t ca_size,
                  const char *untrusted_address, const char *untrusted_port);
bool link_open(void);
void link_close(void);
bool link_write(const void *bytes, size_t size);
bool link_read(void *bytes, size_t size);

/* An HTTP exchange. `request` has the method and the path, and `headers` any further lines. A
 * refusal ends the observer. */
bool link_ask(const char *request, const char *headers, const void *body, size_t body_size,
              int expected_status, void *answer, size_t answer_size);
