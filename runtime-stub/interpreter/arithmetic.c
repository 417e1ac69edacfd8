/* The processor does the arithmetic itself, so the flags are its own, the undefined ones too. */
#include "interpreter/arithmetic.h"

#define RUN(instruction)                                                                           \
    __asm__("push %[flags]; popf; " instruction "; pushf; pop %[flags]"                            \
            : "+a"(values->left), "+d"(values->high), [flags] "+r"(values->flags)                  \
            : "c"(values->right)                                                                   \
            : "cc")

/* Defines `name`, which runs one of four instructions by the size. */
#define BY_SIZE(name, byte, word, doubleword, quadword)                                            \
    static void name(unsigned size, struct calculation *values) {                                  \
        if (size == 1)                                                                             \
            RUN(byte);                                                                             \
        else if (size == 2)                                                                        \
            RUN(word);                                                                             \
        else if (size == 4)                                                                        \
            RUN(doubleword);                                                                       \
        else                                                                                       \
            RUN(quadword);                                                                         \
    }

#define BINARY(op)                                                                                 \
    BY_SIZE(run_##op, #op " %%cl, %%al", #op " %%cx, %%ax", #op " %%ecx, %%eax",                   \
            #op " %%rcx, %%rax")
#define SHIFT(op)                                                                                  \
    BY_SIZE(run_##op, #op " %%cl, %%al", #op " %%cl, %%ax", #op " %%cl, %%eax", #op " %%cl, %%rax")
#define UNARY(op) BY_SIZE(run_##op, #op " %%al", #op " %%ax", #op " %%eax", #op " %%rax")
#define WIDENING(op) BY_SIZE(run_##op, #op " %%cl", #op " %%cx", #op " %%ecx", #op " %%rcx")

BINARY(add)
BINARY(or)
BINARY(adc)
BINARY(sbb)
BINARY(and)
BINARY(sub)
BINARY(xor)
UNARY(inc)
UNARY(dec)
UNARY(not)
UNARY(neg)
SHIFT(rol)
SHIFT(ror)
SHIFT(shl)
SHIFT(shr)
SHIFT(sar)
WIDENING(mul)
WIDENING(div)
BY_SIZE(run_imul, "imul %%cl", "imul %%cx, %%ax", "imul %%ecx, %%eax", "imul %%rcx, %%rax")

static void (*const runners[])(unsigned size, struct calculation *values) = {
    [OP_ADD] = run_add,  [OP_OR] = run_or,   [OP_ADC] = run_adc,   [OP_SBB] = run_sbb,
    [OP_AND] = run_and,  [OP_SUB] = run_sub, [OP_XOR] = run_xor,   [OP_CMP] = run_sub,
    [OP_TEST] = run_and, [OP_INC] = run_inc, [OP_DEC] = run_dec,   [OP_NOT] = run_not,
    [OP_NEG] = run_neg,  [OP_ROL] = run_rol, [OP_ROR] = run_ror,   [OP_SHL] = run_shl,
    [OP_SHR] = run_shr,  [OP_SAR] = run_sar, [OP_IMUL] = run_imul, [OP_IMUL_IMMEDIATE] = run_imul,
    [OP_MUL] = run_mul,  [OP_DIV] = run_div,
};

void calculate(enum operation operation, unsigned size, struct calculation *calculation) {
    /* The program's direction, alignment and trap flags must not take effect in the runtime. */
    uint64_t other_flags = calculation->flags & ~(uint64_t)FLAGS_ARITHMETIC;
    calculation->flags &= FLAGS_ARITHMETIC;
    runners[operation](size, calculation);
    calculation->flags = (calculation->flags & FLAGS_ARITHMETIC) | other_flags;
}

bool condition_holds(unsigned condition, uint64_t flags) {
    bool carry = flags & X86_EFLAGS_CF;
    bool parity = flags & X86_EFLAGS_PF;
    bool zero = flags & X86_EFLAGS_ZF;
    bool sign = flags & X86_EFLAGS_SF;
    bool overflow = flags & X86_EFLAGS_OF;
    bool less = sign != overflow;
    const bool even_conditions[] = {overflow, carry,  zero, carry || zero,
                                    sign,     parity, less, less || zero};
    return even_conditions[condition / 2] != condition % 2;
}
