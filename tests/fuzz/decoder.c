/* A libFuzzer target for the interpreter's decoder. test_interpreter.py has the command. */
#include <assert.h>
#include <stdlib.h>

#include "interpreter/instruction.h"

#define RIP 0x400000

static void check_operand(const struct operand *operand) {
    assert(operand->size == 1 || operand->size == 2 || operand->size == 4 || operand->size == 8);
    assert(operand->kind != OPERAND_REGISTER || operand->value < 16);
    assert(operand->kind != OPERAND_HIGH_BYTE || operand->value < 4);
}

/* From a block of just that size, so that the sanitizer sees a read past it. */
static bool decode_first(const uint8_t *code, size_t size, struct instruction *instruction) {
    uint8_t *copy = malloc(size);
    memcpy(copy, code, size);
    bool is_known = decode(copy, size, RIP, instruction);
    free(copy);
    return is_known;
}

int LLVMFuzzerTestOneInput(const uint8_t *code, size_t size) {
    struct instruction found, again;
    if (!decode(code, size, RIP, &found))
        return 0;
    assert(found.operation > OP_UNKNOWN && found.operation <= OP_PRIVILEGED);
    assert(found.length > 0 && found.length <= smaller(size, LONGEST_INSTRUCTION));
    assert(found.condition < 16);
    assert(found.address.base < 16 || found.address.base == NO_REGISTER);
    assert(found.address.index < 16 || found.address.index == NO_REGISTER);
    assert(found.destination.kind != OPERAND_MEMORY || found.source.kind != OPERAND_MEMORY);
    check_operand(&found.destination);
    check_operand(&found.source);
    check_operand(&found.factor);

    /* It needs all of its own bytes, and no others. */
    assert(!decode_first(code, found.length - 1, &again));
    assert(decode_first(code, found.length, &again));
    assert(again.operation == found.operation && again.length == found.length);
    assert(again.source.value == found.source.value);
    return 0;
}
