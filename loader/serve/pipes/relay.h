/* The loader cannot write to a sealed pipe. So when that is a process's stderr, its messages wait
 * in the family's memory for a process that still has the stderr of the start. */
#pragma once
#include "base/base.h"

#define RELAYED_LINE_COUNT 32
#define RELAYED_LINE_SIZE 1024

struct relay {
    struct stream_identity {
        uint64_t device, inode;
    } first_streams[2];
    uint32_t lines_begun, lines_waiting;
    struct relayed_line {
        uint32_t state, size;
        char text[RELAYED_LINE_SIZE];
    } lines[RELAYED_LINE_COUNT];
};

/* In each loader that has the family's memory. The first notes its streams. */
void relay_start(struct relay *shared, bool is_first);

/* Prints the lines that wait, if this process can. */
void relay_print(void);
