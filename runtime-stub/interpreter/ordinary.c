/* The integer instructions that the interpreter carries on through. */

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

static void run_extend_into_rdx(struct step *step) {
    unsigned size = step->instruction->size;
    bool is_negative = sign_extend(get_source(step), size) > INT64_MAX;
    set_register(step, RDX, size, is_negative ? UINT64_MAX : 0);
}

static void run_popf(struct step *step) {
    uint64_t changed = pop(step) ^ step->after.rflags;
    if (changed & (FLAGS_CONTROL | FLAG_TRAP))
        step->declined = true;
    step->after.rflags ^= changed & FLAGS_ARITHMETIC;
}

/* For the operations whose one effect, beside flags and the stack, is on their destination. */
static uint64_t result_of(struct step *step) {
    const struct instruction *instruction = step->instruction;
    uint64_t source = instruction->operation == OP_LEA ? step->address : get_source(step);
    switch (instruction->operation) {
    case OP_ADD ... OP_IMUL:
        return run_calculation(step, get_destination(step), source).left;
    case OP_IMUL_IMMEDIATE:
        return run_calculation(step, source, get(step, &instruction->factor)).left;
    case OP_MOVSX:
        return sign_extend(source, instruction->source.size);
    case OP_CMOV:
        return condition_is_met(step) ? source : get_destination(step);
    case OP_SET:
        return condition_is_met(step);
    case OP_EXTEND_IN_RAX:
        return sign_extend(get_destination(step), instruction->size / 2);
    case OP_POP:
        return pop(step);
    default: /* MOV and LEA */
        step->declined |=
            instruction->operation == OP_LEA && instruction->source.kind != OPERAND_MEMORY;
        return source;
    }
}

static void run_branch(struct step *step, enum operation operation) {
    uint64_t *registers = step->after.registers, next = step->after.rip, source = get_source(step);
    if ((operation == OP_JUMP_IF && !condition_is_met(step)) ||
        (operation == OP_LOOP && !--registers[RCX]))
        return;
    jump(step, operation == OP_RETURN ? pop(step) : source);
    if (operation == OP_CALL)
        push(step, next);
    if (operation == OP_RETURN)
        registers[RSP] += source;
}

static void run(struct step *step) {
    switch (step->instruction->operation) {
    case OP_CMP ... OP_TEST:
        run_calculation(step, get_destination(step), get_source(step));
        break;
    case OP_MUL ... OP_DIV:
        run_widening(step);
        break;
    case OP_XCHG:
        run_xchg(step);
        break;
    case OP_EXTEND_INTO_RDX:
        run_extend_into_rdx(step);
        break;
    case OP_PUSH:
        push(step, get_source(step));
        break;
    case OP_PUSHF:
        /* The context's flags may come from a fault, or lack the two bits that a program always
         * has. */
        push(step, (step->after.rflags & ~X86_EFLAGS_RF) | X86_EFLAGS_IF | X86_EFLAGS_FIXED);
        break;
    case OP_POPF:
        run_popf(step);
        break;
    case OP_LEAVE:
        step->after.registers[RSP] = step->after.registers[RBP];
        step->after.registers[RBP] = pop(step);
        break;
    case OP_JUMP ... OP_RETURN:
        run_branch(step, step->instruction->operation);
        break;
    case OP_NOP:
        break;
    default:
        put_destination(step, result_of(step));
    }
}

bool run_ordinary(struct context *context, const struct instruction *instruction,
                  uint64_t segment_base) {
    const struct address *address = &instruction->address;
    struct step step = {*context, instruction, segment_base, address->displacement, false};
    if (address->base != NO_REGISTER)
        step.address += context->registers[address->base];
    if (address->index != NO_REGISTER)
        step.address += context->registers[address->index] * address->scale;
    step.after.rip += instruction->length;

    run(&step);
    if (!step.declined)
        *context = step.after;
    return !step.declined;
}
