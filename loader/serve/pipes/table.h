/* The family's sealed pipes, found by the inodes of their descriptors. See abi/boundary.h. */
#pragma once
#include "serve/pipes/queue.h"

struct pipe_side {
    uint64_t inode;        /* a pipe's two ends share the first side */
    struct pipe_name name; /* all zeros until the side is sent over a socket */
    uint32_t low_water;    /* SO_RCVLOWAT */
    struct queue incoming;
};

struct sealed_pipe {
    uint64_t stamp; /* its state, and a count of its uses */
    uint64_t device;
    uint32_t type; /* as in a pipe_name */
    struct pipe_side sides[2];
};

struct sealed_end {
    struct sealed_pipe *pipe; /* NULL if the descriptor is none */
    unsigned side;
};

/* Whether the enclave has asked for sealed pipes. A new loader is handed its parent's. */
extern bool pipes_are_sealed;

/* At the first start, which makes the family's memory, and in a loader that inherits it. */
void pipes_create(void);
void pipes_map(void);

/* For a new pipe or pair. Returns 0, or an errno with a message. */
long pipe_enter(const int ends[2], uint32_t type);
/* For a descriptor that was opened anew on a sealed pipe, and so keeps it alive by itself. */
long pipe_watch(struct sealed_pipe *pipe, int fd);
/* With a queue's lock held, before any change to the kernel's pipe. */
void pipe_note_use(struct sealed_pipe *pipe);

struct sealed_end pipe_find(int fd);
struct queue_view pipe_queue(struct sealed_end end, bool writes);
