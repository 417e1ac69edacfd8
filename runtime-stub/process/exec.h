/* execve, between the half that can fail and the half that cannot. */
#pragma once
#include <linux/limits.h>

#include "process/load.h"
#include "state/process.h"

/* Room for "/dev/fd/N/" before the path that execveat was given. */
#define EXEC_NAME_CAPACITY (PATH_MAX + 32)

/* In the arena, so that it can travel to a new enclave. */
struct exec_plan {
    struct program program;
    struct start_strings strings;
    uint64_t signal_mask;
    char name[EXEC_NAME_CAPACITY], copy_path[PATH_MAX];
};

/* What a process with `borrows_enclave` is part of. */
struct vfork_child {
    struct process process;
    struct exec_plan *exec_plan; /* set while its host process is on the way to a new enclave */
};

void exec_plan_free(struct exec_plan *plan);

/* For the only thread, in an empty address space. */
_Noreturn void exec_plan_run(struct exec_plan *plan);
