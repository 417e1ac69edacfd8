/* What the program in this folder and the loader of ../loader/scheming.c agree on. */
#pragma once
#include <stdint.h>

#include "../meeting.h"

/* The program's lseek on MEETING_DESCRIPTOR has one of these as its last argument. The offset is an
 * address, which the loader can follow under `sim`. */
enum meeting_topic {
    MEET_BEGIN, /* a briefing; returns the seed, in a new copy of the process for each sequence */
    MEET_STEP,  /* the name of the step that follows */
    MEET_CHECK, /* the name of a rule that has held */
    MEET_HARM,  /* the name of a rule that is broken */
};

/* Where the program keeps its buffers and paths, and where its epoll cookies point. */
struct briefing {
    struct address_range {
        uint64_t start, end;
    } image, stack;
};

#define TEXT_CAPACITY 64 /* of a name */

#define SECRET "SECRET"

#define ENCRYPTED_PATHS {"vault/a", "vault/b", "vault/c", "vault/d"}
#define RECORD_PATH "vault/.sgxrwenc"
#define PLAIN_PATH "plain/file"
