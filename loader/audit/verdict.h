/* How a replay ends. sgxrewrite/operations/auditing/replay.py reads what these write. */
#pragma once
#include "base/base.h"
#include <linux/limits.h>

#define CAUSE_SIZE 512
#define EXCERPT_SIZE 128

/* Followed by the `doubt`, if there is one. */
struct verdict {
    uint64_t is_faithful;
    uint64_t records; /* of the trace, that were reached */
    /* The connection that differs, or 0; what the server had read of it; and what of its output
     * agreed with the trace. */
    uint64_t connection, input_offset, output_offset;
    char cause[CAUSE_SIZE];
    /* The start of what the server put out instead. */
    uint64_t produced_size;
    uint8_t produced[EXCERPT_SIZE];
    uint64_t is_past_trace; /* all of the trace agreed, and the advice asked for more */
    uint64_t has_stopped;   /* the server exited, or SIGTERM ended it */
};
extern struct verdict verdict;

enum change {
    NO_CHANGE,
    CHANGE_WRITE, /* `value` is the offset */
    CHANGE_SIZE,  /* the size */
    CHANGE_OPEN,  /* the flags */
    CHANGE_MKDIR,
    CHANGE_REMOVE, /* this and the next two have the flags of their `at` forms */
    CHANGE_RENAME,
    CHANGE_LINK,
    CHANGE_SYMLINK, /* the second text is the target */
};

/* A change of a file that the recorder had announced when it was killed. Followed by its bytes. */
struct doubt {
    uint64_t change, value;
    struct doubtful_path {
        uint64_t inode; /* of the file, or of the directory in which `text` starts */
        char text[PATH_MAX];
    } paths[2];
};

[[noreturn, gnu::format(printf, 1, 2)]] void unfaithful(const char *text, ...);
[[noreturn]] void faithful(void);
[[noreturn]] void faithful_but_for(const struct doubt *doubt, const void *bytes, size_t size);
