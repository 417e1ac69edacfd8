/* The trace: what the observer saw. docs/reference/audit-formats.md has the whole format.
 *
 * A trace is a header, then groups. A group is a `trace_group`, its records, and a tag. Nothing is
 * padded. The first head is the SHA-256 of the header. Each group makes the next: the SHA-256 of
 * the head before it, its `trace_group` and its records. Its tag is the HMAC-SHA-256 of that head,
 * under the run's key, which only the observer and the witness have. */
#pragma once
#include <stdint.h>

#define TRACE_MAGIC "SGXRWTRC"
#define TRACE_VERSION 1
#define TRACE_HASH_SIZE 32
#define TRACE_GROUP_LIMIT 0x1000000 /* bytes of records */

struct trace_header {
    char magic[8];
    uint32_t version, reserved;
    uint64_t run;                   /* the witness's number for it, from 1 */
    uint8_t image[TRACE_HASH_SIZE]; /* the server's MRENCLAVE */
};

struct trace_group {
    uint32_t size, record_count;
};

/* A *connection* is a stream each way between the server and either a client or a split library.
 * Input is in the trace before the server can have it, and output only after the server made it. */
enum trace_kind {
    TRACE_CLIENT = 1, /* a new connection, from a client. They are numbered from 1 */
    TRACE_LIBRARY,    /* a new connection, to the split library that the bytes name */
    TRACE_INPUT,      /* for the server: a request, or a procedure's result */
    TRACE_INPUT_END,
    TRACE_OUTPUT, /* from the server: a response, or a procedure's arguments */
    TRACE_OUTPUT_END,
    TRACE_BROKEN, /* the other side is gone: input has ended, and further output is dropped */
    TRACE_END,    /* of the run, on connection 0 */
};

/* Followed by its bytes. */
struct trace_record {
    uint32_t kind, size;
    uint64_t connection;
};
