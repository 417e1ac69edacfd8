/* The ids of a process's ancestors, siblings and children. Programs notice a fork by a new id, and
 * own locks by id, so the host may give a new process or thread none of these. */
#pragma once
#include "state/process.h"

/* Of each kind but CHILD, only this many of the latest are kept. */
#define REMEMBERED_IDS 1024

enum kinship {
    STRANGER,
    ANCESTOR,
    COLLATERAL, /* an older child, or a thread, of an ancestor */
    CHILD,
    UNAWAITED_CHILD, /* the kernel reaps it, so its end may go unseen */
    REAPED_CHILD,
    KINSHIP_COUNT
};

enum kinship kinship_of(int id);

/* The list of ids that a new thread or process must not have, as abi/boundary.h lays it out. */
uint64_t stage_taken_ids(void);

/* What a child of the current process starts with. One block of the arena. */
struct relatives *relatives_for_child(void);

/* Ends the enclave if the id is taken, unless `may_repeat`. */
void note_child(struct process *parent, int id, enum kinship kinship, bool may_repeat);
void note_child_reaped(int id);
