/* A process's state on its way to a new enclave: the arena, and for a fork the program's pages. */
#pragma once
#include "cpu/cpu.h"
#include "process/channel.h"
#include "threads/lifecycle.h"

struct exec_plan;

/* What the child needs beside those pages. Its pointers lead into the arena. */
struct inheritance {
    struct process *process;
    struct exec_plan *exec_plan; /* NULL for a fork */
    uint64_t clone_flags;
    struct relatives *relatives; /* a fork child's own */
    int pid, pid_in_parent;      /* the first is 0 if the child must ask the host */
    struct thread_image thread;
    /* Filled in by snapshot_send. */
    uint64_t arena_size;
    struct clock_floors clock_floors;
};

/* The other threads must be stopped. Results are the channel's. It overwrites `inheritance`. */
long snapshot_send(struct channel *channel, struct inheritance *inheritance);

/* Also makes the inherited process the current one. */
long snapshot_receive(struct channel *channel, struct inheritance *inheritance);
