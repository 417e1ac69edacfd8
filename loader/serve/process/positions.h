/* Carries the positions of open files between the processes of one family. abi/boundary.h says
 * what the enclave expects of each call. */
#pragma once
#include "host/thread.h"

#define POSITION_SLOT_COUNT 0x8000

/* One bit for each slot that this enclave uses. A new loader is handed its parent's. */
extern uint64_t used_position_slots[POSITION_SLOT_COUNT / WORD_BITS];

/* At the first start, which makes the family's memory, and in a loader that inherits it. */
void positions_create(void);
void positions_map(void);

/* Claims the enclave's slots for the calling process. A new process inherits no claim, and closing
 * a copy of the descriptor gives up all of them. */
void positions_claim(void);

long position_create(struct host_thread *thread);
void position_lock(struct host_thread *thread, uint64_t slot);
void position_unlock(struct host_thread *thread, uint64_t slot);
void position_forget(uint64_t slot);
