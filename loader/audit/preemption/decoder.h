/* As much of x86-64 as it takes to tell where instructions start, and to move one. */
#pragma once
#include "base/base.h"

enum instruction_kind {
    INSTRUCTION_INVALID,
    INSTRUCTION_PLAIN,  /* does the same anywhere, once its RIP-relative distance is adjusted */
    INSTRUCTION_BRANCH, /* a conditional jump */
    INSTRUCTION_JUMP,   /* a direct one */
    INSTRUCTION_FIXED,  /* must stay where it is */
};

struct instruction {
    enum instruction_kind kind;
    uint8_t size;
    uint8_t distance_offset; /* of a RIP-relative operand, or 0 */
    uint8_t condition;       /* of a branch */
    int32_t distance;        /* of that operand, a branch or a jump, from the instruction's end */
};

/* It may read this many bytes. */
#define DECODER_REACH 32

struct instruction decode_instruction(const uint8_t *code);
