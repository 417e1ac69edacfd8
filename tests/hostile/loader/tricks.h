/* The lies of a false sequence. They draw on what the liar has seen and said in that sequence. */
#pragma once
#include "../sequences/protocol.h"
#include "liar.h"

/* Picks this sequence's tricks, and how often to play each. `process` is the enclave's own id. */
void choose_tricks(uint64_t seed, const struct briefing *briefing, long process);

/* Answers the request. Returns the name of the trick, or NULL if the answer is true. */
const char *answer_with_tricks(struct host_thread *thread);

/* Tells a new process the id that its parent is told. */
long enter_with_tricks(struct entry entry);
