/* How a replay ends. sgxrewrite/operations/auditing/server.py reads what these write. */
#pragma once
#include "base/base.h"
#include "base/sockets.h"

#define CAUSE_SIZE 512

/* Followed by the `doubt`, if there is one. */
struct verdict {
    uint64_t is_faithful;
    uint64_t records; /* of the trace, that were reached */
    /* The connection that differs, or 0; what the server had read of it; and what of its output
     * agreed with the trace. */
    uint64_t connection, input_offset, output_offset;
    char cause[CAUSE_SIZE];
};
extern struct verdict verdict;

/* A change of a file that the recorder had announced when it was killed. Followed by its bytes. */
struct doubt {
    uint64_t number;
    struct doubtful_path {
        uint64_t inode; /* of the file, or of the directory in which `text` starts */
        char text[4096];
    } paths[2];
    uint64_t flags, offset, size;
};

/* Names the change that is in doubt should the advice end now. NULL is none. */
void verdict_doubt(const struct doubt *doubt, const struct iovec *pieces, size_t count);

[[noreturn, gnu::format(printf, 1, 2)]] void unfaithful(const char *text, ...);
[[noreturn]] void faithful(void);
