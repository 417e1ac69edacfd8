/* Where in the program's code a thread may be stopped, and the traps that are left there. */
#pragma once
#include "audit/preemption/decoder.h"

#define JUMP_SIZE 5

/* The instructions that a jump at `address` would cover. */
struct place {
    uint64_t address;
    size_t count; /* 0 if they cannot be moved, so that only a trap fits */
    struct instruction instructions[JUMP_SIZE];
    uint8_t code[JUMP_SIZE + DECODER_REACH];
};

/* False unless a patch at that address leaves the program as it is. The advice names addresses, and
 * a patch within an instruction would let the host change what the replay computes. */
bool examine_place(uint64_t address, struct place *place);
/* False if a single step would show the program the trap flag, or leave the program. */
bool may_be_stepped(uint64_t address);

/* A yield point is a trap at which threads offer the baton. The last two members are the
 * recorder's alone. */
struct yield_point {
    uint64_t address; /* 0 if it is free */
    uint8_t original;
    int64_t credit;
    bool loop_is_still; /* it wrote nothing new while it was watched */
};

/* It may take the place of the oldest. */
struct yield_point *yield_point_add(uint64_t address);
struct yield_point *yield_point_at(uint64_t address);
void yield_point_arm(const struct yield_point *point, bool is_armed);
void yield_point_remove(struct yield_point *point);
/* For a page that holds something else from now on. */
void yield_points_forget(uint64_t page);
