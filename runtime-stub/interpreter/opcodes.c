#include "interpreter/opcodes.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* Opcodes 00 to 3F: the high bits choose the operation, and the low three one of these. */
static const struct opcode arithmetic_forms[] = {
    {OP_ADD, BYTE, RM, REG},
    {OP_ADD, FULL, RM, REG},
    {OP_ADD, BYTE, REG, RM},
    {OP_ADD, FULL, REG, RM},
    {OP_ADD, BYTE, ACCUMULATOR, IMMEDIATE},
    {OP_ADD, FULL, ACCUMULATOR, IMMEDIATE},
};

static const struct opcode first_page[256] = {
    [0x50 ... 0x57] = {OP_PUSH, STACK, ABSENT, IN_OPCODE},
    [0x58 ... 0x5f] = {OP_POP, STACK, IN_OPCODE},
    [0x63] = {OP_MOVSX, FULL, REG, RM_32},
    [0x68] = {OP_PUSH, STACK, ABSENT, IMMEDIATE},
    [0x69] = {OP_IMUL_IMMEDIATE, FULL, REG, RM, IMMEDIATE},
    [0x6a] = {OP_PUSH, STACK, ABSENT, IMMEDIATE_8},
    [0x6b] = {OP_IMUL_IMMEDIATE, FULL, REG, RM, IMMEDIATE_8},
    [0x6c ... 0x6f] = {OP_PRIVILEGED}, /* ins, outs */
    [0x70 ... 0x7f] = {OP_JUMP_IF, STACK, ABSENT, RELATIVE_8},
    [0x84] = {OP_TEST, BYTE, RM, REG},
    [0x85] = {OP_TEST, FULL, RM, REG},
    [0x86] = {OP_XCHG, BYTE, RM, REG},
    [0x87] = {OP_XCHG, FULL, RM, REG},
    [0x88] = {OP_MOV, BYTE, RM, REG},
    [0x89] = {OP_MOV, FULL, RM, REG},
    [0x8a] = {OP_MOV, BYTE, REG, RM},
    [0x8b] = {OP_MOV, FULL, REG, RM},
    [0x8d] = {OP_LEA, FULL, REG, RM},
    [0x90 ... 0x97] = {OP_XCHG, FULL, IN_OPCODE, ACCUMULATOR},
    [0x98] = {OP_EXTEND_IN_RAX, FULL, ACCUMULATOR},
    [0x99] = {OP_EXTEND_INTO_RDX, FULL, ABSENT, ACCUMULATOR},
    [0x9c] = {OP_PUSHF, STACK},
    [0x9d] = {OP_POPF, STACK},
    [0xa8] = {OP_TEST, BYTE, ACCUMULATOR, IMMEDIATE},
    [0xa9] = {OP_TEST, FULL, ACCUMULATOR, IMMEDIATE},
    [0xb0 ... 0xb7] = {OP_MOV, BYTE, IN_OPCODE, IMMEDIATE},
    [0xb8 ... 0xbf] = {OP_MOV, FULL, IN_OPCODE, IMMEDIATE_FULL},
    [0xc2] = {OP_RETURN, STACK, ABSENT, IMMEDIATE_16},
    [0xc3] = {OP_RETURN, STACK},
    [0xc9] = {OP_LEAVE, STACK},
    [0xcc] = {OP_INT3},
    [0xcd] = {OP_INT, BYTE, ABSENT, IMMEDIATE},
    [0xcf] = {OP_IRET},
    [0xe2] = {OP_LOOP, STACK, ABSENT, RELATIVE_8},
    [0xe4 ... 0xe7] = {OP_PRIVILEGED, BYTE, ABSENT, IMMEDIATE}, /* in, out */
    [0xe8] = {OP_CALL, STACK, ABSENT, RELATIVE_32},
    [0xe9] = {OP_JUMP, STACK, ABSENT, RELATIVE_32},
    [0xeb] = {OP_JUMP, STACK, ABSENT, RELATIVE_8},
    [0xec ... 0xef] = {OP_PRIVILEGED}, /* in, out */
};

static const struct opcode second_page[256] = {
    [0x05] = {OP_SYSCALL},
    [0x1f] = {OP_NOP, FULL, RM},
    [0x31] = {OP_RDTSC},
    [0x33] = {OP_PRIVILEGED}, /* rdpmc */
    [0x40 ... 0x4f] = {OP_CMOV, FULL, REG, RM},
    [0x80 ... 0x8f] = {OP_JUMP_IF, STACK, ABSENT, RELATIVE_32},
    [0x90 ... 0x9f] = {OP_SET, BYTE, RM},
    [0xa2] = {OP_CPUID},
    [0xaf] = {OP_IMUL, FULL, REG, RM},
    [0xb6] = {OP_MOV, FULL, REG, RM_8},
    [0xb7] = {OP_MOV, FULL, REG, RM_16},
    [0xbe] = {OP_MOVSX, FULL, REG, RM_8},
    [0xbf] = {OP_MOVSX, FULL, REG, RM_16},
};

/* In a group the ModRM byte's middle bits choose the operation, and an even opcode is for bytes. */
static const enum operation shift_group[8] = {OP_ROL, OP_ROR, [4] = OP_SHL, OP_SHR, [7] = OP_SAR};

static const struct opcode unary_group[8] = {
    [0] = {OP_TEST, FULL, RM, IMMEDIATE},
    [2] = {OP_NOT, FULL, RM},
    [3] = {OP_NEG, FULL, RM},
    [4] = {OP_MUL, FULL, ACCUMULATOR, RM},
    [6] = {OP_DIV, FULL, ACCUMULATOR, RM},
};

static const struct opcode step_group[8] = {
    [0] = {OP_INC, FULL, RM},           [1] = {OP_DEC, FULL, RM},
    [2] = {OP_CALL, STACK, ABSENT, RM}, [4] = {OP_JUMP, STACK, ABSENT, RM},
    [6] = {OP_PUSH, STACK, ABSENT, RM},
};

static struct opcode look_up_in_group(uint8_t opcode, unsigned member) {
    switch (opcode) {
    case 0x80 ... 0x81:
        return (struct opcode){OP_ADD + member, FULL, RM, IMMEDIATE};
    case 0x83:
        return (struct opcode){OP_ADD + member, FULL, RM, IMMEDIATE_8};
    case 0xc0 ... 0xc1:
        return (struct opcode){shift_group[member], FULL, RM, IMMEDIATE_8};
    case 0xc6 ... 0xc7:
        return (struct opcode){member == 0 ? OP_MOV : OP_UNKNOWN, FULL, RM, IMMEDIATE};
    case 0xd0 ... 0xd1:
        return (struct opcode){shift_group[member], FULL, RM, ONE};
    case 0xd2 ... 0xd3:
        return (struct opcode){shift_group[member], FULL, RM, COUNT_IN_CL};
    case 0xf6 ... 0xf7:
        return unary_group[member];
    case 0xfe ... 0xff:
        return opcode == 0xff || member < 2 ? step_group[member] : (struct opcode){};
    default:
        return (struct opcode){};
    }
}

struct opcode look_up_opcode(bool in_second_page, uint8_t opcode, uint8_t next) {
    if (in_second_page && opcode == 0x01 && next == 0xf9)
        return (struct opcode){OP_RDTSCP, FULL, RM};
    if (in_second_page && opcode == 0x1e && next == 0xfa) /* endbr64 */
        return (struct opcode){OP_NOP, FULL, RM};
    if (in_second_page)
        return second_page[opcode];
    if (first_page[opcode].operation)
        return first_page[opcode];

    if (opcode < 0x40 && opcode % 8 < COUNT_OF(arithmetic_forms)) {
        struct opcode found = arithmetic_forms[opcode % 8];
        found.operation += opcode / 8;
        return found;
    }
    struct opcode found = look_up_in_group(opcode, next >> 3 & 7);
    if (opcode % 2 == 0)
        found.width = BYTE;
    return found;
}
