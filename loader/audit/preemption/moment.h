/* A moment in a thread's run, as the advice describes it: by the state that the thread is in. */
#pragma once
#include "audit/processor/code.h"

#define CLUE_LIMIT 32
#define MOMENT_PAGE_LIMIT 16384
#define CLUE_OF_XMM0 REGISTER_COUNT
#define REGISTER_CLUE_COUNT (2 * REGISTER_COUNT)

/* A word that is quick to compare, and rules most other moments out. */
struct clue {
    uint64_t source; /* a general register, the low half of an XMM register, or an address */
    uint64_t value;
};

/* Only the first `page_count` pages are stored. */
struct moment {
    uint64_t stretch; /* how many began before the one that holds the moment */
    uint64_t address;
    uint64_t checksum; /* of the registers and the pages */
    uint64_t clue_count, page_count;
    struct clue clues[CLUE_LIMIT];
    uint32_t flags, processor; /* the arithmetic ones, and the signature of what set them */
    uint64_t pages[MOMENT_PAGE_LIMIT];
};

/* The value of a clue whose source is below REGISTER_CLUE_COUNT. */
uint64_t register_clue(struct sigcontext *registers, unsigned source);
uint64_t checksum_state(struct sigcontext *registers, const uint64_t *pages, size_t page_count);
/* Fills in the checksum, the flags and the processor, once the pages are there. */
void note_state(struct sigcontext *registers, struct moment *moment);
bool is_at_moment(struct sigcontext *registers, const struct moment *moment);
