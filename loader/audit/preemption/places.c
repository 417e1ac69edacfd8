#include "audit/preemption/places.h"

#include "audit/processor/code.h"

#define YIELD_POINT_LIMIT 16
#define RUN_UP 256
#define OPCODE_PUSHF 0x9c

static struct yield_point points[YIELD_POINT_LIMIT];
static size_t added_count;

static size_t copy_original_code(uint64_t address, uint8_t *code, size_t size) {
    size = copy_code(address, code, size);
    for (size_t i = 0; i < YIELD_POINT_LIMIT; i++) {
        if (points[i].address - address < size) {
            code[points[i].address - address] = points[i].original;
        }
    }
    return size;
}

/* One of any 15 bytes of code starts an instruction, and decoders that start at the others soon
 * fall into step. So the address starts one if no such decoder passes over it, and some get there.
 */
static bool starts_instruction(uint64_t address) {
    uint8_t code[RUN_UP + DECODER_REACH];
    bool is_reached[RUN_UP + INSTRUCTION_SIZE_LIMIT] = {};
    size_t end = open_page(address - RUN_UP, PROT_EXEC) ? RUN_UP : address % PAGE_SIZE;
    memset(is_reached, true, INSTRUCTION_SIZE_LIMIT);
    copy_original_code(address - end, code, sizeof code);
    for (size_t at = 0; at < end; at++) {
        size_t next = is_reached[at] ? at + decode_instruction(code + at).size : at;
        if (next > end) {
            return false;
        }
        is_reached[next] |= next > at;
    }
    return end >= INSTRUCTION_SIZE_LIMIT && is_reached[end];
}

static bool is_movable(const struct instruction *instruction) {
    return instruction->kind != INSTRUCTION_INVALID && instruction->kind != INSTRUCTION_FIXED;
}

bool examine_place(uint64_t address, struct place *place) {
    *place = (struct place){.address = address};
    size_t code_size = 0;
    if (is_program_address(address)) {
        code_size = copy_code(address, place->code, sizeof place->code);
    }
    size_t count = 0, size = 0;
    for (bool goes_on = true; goes_on && size < JUMP_SIZE;) {
        struct instruction next = decode_instruction(place->code + size);
        if (!is_movable(&next) || size + next.size > code_size || yield_point_at(address + size)) {
            break;
        }
        place->instructions[count++] = next;
        size += next.size;
        goes_on = next.kind != INSTRUCTION_JUMP;
    }
    place->count = size >= JUMP_SIZE ? count : 0;
    return count > 0 && starts_instruction(address);
}

bool may_be_stepped(uint64_t address) {
    uint8_t code[DECODER_REACH];
    copy_code(address, code, sizeof code);
    size_t size = decode_instruction(code).size;
    return is_program_address(address) && size > 0 && code[size - 1] != OPCODE_PUSHF &&
           !HOLDS_CODE(code, CODE_SYSCALL);
}

struct yield_point *yield_point_add(uint64_t address) {
    struct yield_point *point = yield_point_at(0) ?: &points[added_count++ % YIELD_POINT_LIMIT];
    yield_point_remove(point);
    point->address = address;
    copy_code(address, &point->original, 1);
    yield_point_arm(point, true);
    return point;
}

struct yield_point *yield_point_at(uint64_t address) {
    for (size_t i = 0; i < YIELD_POINT_LIMIT; i++) {
        if (points[i].address == address) {
            return &points[i];
        }
    }
    return NULL;
}

/* The program may have unmapped the code, or written its own there. */
void yield_point_arm(const struct yield_point *point, bool is_armed) {
    uint8_t byte;
    if (copy_code(point->address, &byte, 1) && byte == (is_armed ? point->original : OPCODE_HLT)) {
        write_code(point->address, is_armed ? &(uint8_t){OPCODE_HLT} : &point->original, 1);
    }
}

void yield_point_remove(struct yield_point *point) {
    yield_point_arm(point, false);
    *point = (struct yield_point){};
}

void yield_points_forget(uint64_t page) {
    for (size_t i = 0; i < YIELD_POINT_LIMIT; i++) {
        if (round_down(points[i].address, PAGE_SIZE) == page) {
            points[i] = (struct yield_point){};
        }
    }
}
