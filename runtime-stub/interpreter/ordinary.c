/* The integer instructions that the interpreter carries on through. */
#include "interpreter/ordinary.h"

#include "interpreter/arithmetic.h"
#include "marshal/program_memory.h"

/* An instruction works on a copy of the registers. Its one store to memory comes last. */
struct step {
    struct context after;
    const struct instruction *instruction;
    uint64_t segment_base, address; /* of the memory operand */
    bool declined;
};

static uint64_t size_mask(unsigned size) {
    return UINT64_MAX >> (64 - 8 * size);
}

static uint64_t load(struct step *step, uint64_t address, unsigned size) {
    uint64_t value = 0;
    if (copy_from_program(&value, address, size))
        step->declined = true;
    return value;
}

static void store(struct step *step, uint64_t address, unsigned size, uint64_t value) {
    /* A store to two pages could fail half done. */
    if (address % PAGE_SIZE + size > PAGE_SIZE)
        step->declined = true;
    if (!step->declined && copy_to_program(address, &value, size))
        step->declined = true;
}

static uint64_t get(struct step *step, const struct operand *operand) {
    switch (operand->kind) {
    case OPERAND_REGISTER:
        return step->after.registers[operand->value] & size_mask(operand->size);
    case OPERAND_HIGH_BYTE:
        return step->after.registers[operand->value] >> 8 & 0xff;
    case OPERAND_MEMORY:
        return load(step, step->segment_base + step->address, operand->size);
    default:
        return operand->value;
    }
}

static void set_register(struct step *step, uint64_t number, unsigned size, uint64_t value) {
    /* A 32-bit result clears the upper half; narrower ones keep the rest. */
    uint64_t *whole = &step->after.registers[number];
    uint64_t kept = size >= 4 ? 0 : *whole & ~size_mask(size);
    *whole = kept | (value & size_mask(size));
}

static void put(struct step *step, const struct operand *operand, uint64_t value) {
    if (operand->kind == OPERAND_MEMORY) {
        store(step, step->segment_base + step->address, operand->size, value);
    } else if (operand->kind == OPERAND_HIGH_BYTE) {
        uint64_t low_byte = step->after.registers[operand->value] & 0xff;
        set_register(step, operand->value, 2, value << 8 | low_byte);
    } else {
        set_register(step, operand->value, operand->size, value);
    }
}

static uint64_t get_source(struct step *step) {
    return get(step, &step->instruction->source);
}

static uint64_t get_destination(struct step *step) {
    return get(step, &step->instruction->destination);
}

static void put_destination(struct step *step, uint64_t value) {
    put(step, &step->instruction->destination, value);
}

static bool condition_is_met(const struct step *step) {
    return condition_holds(step->instruction->condition, step->after.rflags);
}

static void push(struct step *step, uint64_t value) {
    step->after.registers[RSP] -= 8;
    store(step, step->after.registers[RSP], 8, value);
}

static uint64_t pop(struct step *step) {
    step->after.registers[RSP] += 8;
    return load(step, step->after.registers[RSP] - 8, 8);
}

static void jump(struct step *step, uint64_t target) {
    /* Two targets are left to the processor: a non-canonical one, which must fault at the branch
     * itself, and one in the runtime, where a trampoline enters the gate. */
    if (target >= FIRST_NONCANONICAL_ADDRESS || (target >= RUNTIME_BASE && target < RUNTIME_END))
        step->declined = true;
    step->after.rip = target;
}

static struct calculation run_calculation(struct step *step, uint64_t left, uint64_t right) {
    struct calculation values = {left, right, step->after.registers[RDX], step->after.rflags};
    calculate(step->instruction->operation, step->instruction->size, &values);
    step->after.rflags = values.flags;
    return values;
}

static void run_arithmetic(struct step *step) {
    put_destination(step, run_calculation(step, get_destination(step), get_source(step)).left);
}

static void run_comparison(struct step *step) {
    run_calculation(step, get_destination(step), get_source(step));
}

static void run_imul_immediate(struct step *step) {
    uint64_t factor = get(step, &step->instruction->factor);
    put_destination(step, run_calculation(step, get_source(step), factor).left);
}

/* MUL and DIV, on RDX and RAX. Their byte forms use other registers, and are rare. */
static void run_widening(struct step *step) {
    unsigned size = step->instruction->size;
    uint64_t source = get_source(step);
    bool overflows = step->instruction->operation == OP_DIV &&
                     (step->after.registers[RDX] & size_mask(size)) >= source;
    if (size == 1 || overflows) {
        step->declined = true;
        return;
    }
    struct calculation values = run_calculation(step, get_destination(step), source);
    put_destination(step, values.left);
    set_register(step, RDX, size, values.high);
}

static void run_mov(struct step *step) {
    put_destination(step, get_source(step));
}

static void run_movsx(struct step *step) {
    put_destination(step, sign_extend(get_source(step), step->instruction->source.size));
}

static void run_cmov(struct step *step) {
    uint64_t source = get_source(step);
    put_destination(step, condition_is_met(step) ? source : get_destination(step));
}

static void run_set(struct step *step) {
    put_destination(step, condition_is_met(step));
}

static void run_lea(struct step *step) {
    step->declined = step->instruction->source.kind != OPERAND_MEMORY;
    put_destination(step, step->address);
}

static void run_xchg(struct step *step) {
    /* With memory it is locked, prefix or not. */
    if (step->instruction->destination.kind == OPERAND_MEMORY) {
        step->declined = true;
        return;
    }
    uint64_t old_destination = get_destination(step);
    put_destination(step, get_source(step));
    put(step, &step->instruction->source, old_destination);
}

static void run_extend_in_rax(struct step *step) {
    put_destination(step, sign_extend(get_destination(step), step->instruction->size / 2));
}

static void run_extend_into_rdx(struct step *step) {
    unsigned size = step->instruction->size;
    bool is_negative = sign_extend(get_source(step), size) > INT64_MAX;
    set_register(step, RDX, size, is_negative ? UINT64_MAX : 0);
}

static void run_push(struct step *step) {
    push(step, get_source(step));
}

static void run_pop(struct step *step) {
    put_destination(step, pop(step));
}

static void run_pushf(struct step *step) {
    /* The context's flags may come from a fault, or lack the two bits that a program always has. */
    push(step, (step->after.rflags & ~X86_EFLAGS_RF) | X86_EFLAGS_IF | X86_EFLAGS_FIXED);
}

static void run_popf(struct step *step) {
    uint64_t changed = pop(step) ^ step->after.rflags;
    if (changed & (FLAGS_CONTROL | FLAG_TRAP))
        step->declined = true;
    step->after.rflags ^= changed & FLAGS_ARITHMETIC;
}

static void run_leave(struct step *step) {
    step->after.registers[RSP] = step->after.registers[RBP];
    step->after.registers[RBP] = pop(step);
}

static void run_jump(struct step *step) {
    jump(step, get_source(step));
}

static void run_jump_if(struct step *step) {
    if (condition_is_met(step))
        run_jump(step);
}

static void run_loop(struct step *step) {
    if (--step->after.registers[RCX])
        run_jump(step);
}

static void run_call(struct step *step) {
    uint64_t return_address = step->after.rip;
    run_jump(step);
    push(step, return_address);
}

static void run_return(struct step *step) {
    jump(step, pop(step));
    step->after.registers[RSP] += get_source(step);
}

static void run_nop([[maybe_unused]] struct step *step) {
}

static void (*const runners[FIRST_FORBIDDEN])(struct step *step) = {
    [OP_ADD... OP_XOR] = run_arithmetic,
    [OP_CMP... OP_TEST] = run_comparison,
    [OP_INC... OP_IMUL] = run_arithmetic,
    [OP_IMUL_IMMEDIATE] = run_imul_immediate,
    [OP_MUL... OP_DIV] = run_widening,
    [OP_MOV] = run_mov,
    [OP_MOVSX] = run_movsx,
    [OP_CMOV] = run_cmov,
    [OP_SET] = run_set,
    [OP_LEA] = run_lea,
    [OP_XCHG] = run_xchg,
    [OP_EXTEND_IN_RAX] = run_extend_in_rax,
    [OP_EXTEND_INTO_RDX] = run_extend_into_rdx,
    [OP_PUSH] = run_push,
    [OP_POP] = run_pop,
    [OP_PUSHF] = run_pushf,
    [OP_POPF] = run_popf,
    [OP_LEAVE] = run_leave,
    [OP_JUMP] = run_jump,
    [OP_JUMP_IF] = run_jump_if,
    [OP_LOOP] = run_loop,
    [OP_CALL] = run_call,
    [OP_RETURN] = run_return,
    [OP_NOP] = run_nop,
};

bool run_ordinary(struct context *context, const struct instruction *instruction,
                  uint64_t segment_base) {
    const struct address *address = &instruction->address;
    struct step step = {*context, instruction, segment_base, address->displacement, false};
    if (address->base != NO_REGISTER)
        step.address += context->registers[address->base];
    if (address->index != NO_REGISTER)
        step.address += context->registers[address->index] * address->scale;
    step.after.rip += instruction->length;

    runners[instruction->operation](&step);
    if (!step.declined)
        *context = step.after;
    return !step.declined;
}
