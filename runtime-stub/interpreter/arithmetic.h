/* Results and flags. */
#pragma once
#include <asm/processor-flags.h>

#include "interpreter/instruction.h"
#include "state/thread_offsets.h"

/* `left` is the destination and holds the result. `high` is RDX, for MUL and DIV. */
struct calculation {
    uint64_t left, right, high, flags;
};

/* For OP_ADD to OP_DIV. Bits of `left` and `high` beyond `size` bytes mean nothing afterwards.
 * A division must not overflow. */
void calculate(enum operation operation, unsigned size, struct calculation *calculation);

/* `condition` is the low half of a Jcc, SETcc or CMOVcc opcode. */
bool condition_holds(unsigned condition, uint64_t flags);
