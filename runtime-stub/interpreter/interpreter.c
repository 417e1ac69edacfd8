/* The instructions that an enclave forbids, and the loop around them. */
#include "interpreter/interpreter.h"

#include "interpreter/arithmetic.h"
#include "marshal/program_memory.h"
#include "signals/signals.h"
#include "state/enclave.h"
#include "state/shuffle_hooks.h"

/* Interpreting this many instructions in vain costs about as much as one more trap. */
#define LONGEST_GAP 128
/* Signals wait until the stretch ends, unless a system call in it notices them. */
#define LONGEST_STRETCH 4096

#define VECTOR_OVERFLOW 4

/* The next three return false, since the stretch ends with a signal. */
static bool raise_protection_fault(void) {
    raise_fault(SIGSEGV, SI_KERNEL, 0, VECTOR_GP);
    return false;
}

static bool raise_page_fault(uint64_t address) {
    raise_fault(SIGSEGV, SEGV_MAPERR, address, VECTOR_PF);
    return false;
}

/* Linux lets a program raise two vectors, which report the next instruction's address. */
static bool run_int(struct context *context, uint8_t vector, uint64_t next_rip) {
    if (vector != VECTOR_BP && vector != VECTOR_OVERFLOW)
        return raise_protection_fault();
    context->rip = next_rip;
    raise_fault(vector == VECTOR_BP ? SIGTRAP : SIGSEGV, SI_KERNEL, 0, vector);
    return false;
}

static bool run_iret(struct context *context, size_t size) {
    enum { FRAME_RIP, FRAME_CS, FRAME_RFLAGS, FRAME_RSP, FRAME_SS, FRAME_WORDS };
    uint64_t frame[FRAME_WORDS] = {};
    for (size_t i = 0; i < FRAME_WORDS; i++) {
        uint64_t address = context->registers[RSP] + i * size;
        if (copy_from_program(&frame[i], address, size))
            return raise_page_fault(address);
    }
    if (context->rflags & X86_EFLAGS_NT || (uint16_t)frame[FRAME_CS] != USER_CODE_SELECTOR ||
        (uint16_t)frame[FRAME_SS] != USER_STACK_SELECTOR ||
        frame[FRAME_RIP] >= FIRST_NONCANONICAL_ADDRESS)
        return raise_protection_fault();

    /* An enclave cannot single-step itself. */
    uint64_t restored = FLAGS_ARITHMETIC | FLAGS_CONTROL;
    context->rflags = (context->rflags & ~restored) | (frame[FRAME_RFLAGS] & restored);
    context->registers[RSP] = frame[FRAME_RSP];
    context->rip = frame[FRAME_RIP];
    return true;
}

/* False if the stretch must end here. */
static bool run_forbidden(struct context *context, const struct instruction *instruction,
                          site_runner *run_site) {
    uint64_t next_rip = context->rip + instruction->length;
    switch (instruction->operation) {
    case OP_SYSCALL ... OP_RDTSCP:
        context->rip = next_rip;
        return run_site(context, instruction->operation - OP_SYSCALL);
    case OP_INT3:
        return run_int(context, VECTOR_BP, next_rip);
    case OP_INT:
        return run_int(context, instruction->source.value, next_rip);
    case OP_IRET:
        return run_iret(context, instruction->size);
    default:
        return raise_protection_fault();
    }
}

static uint64_t segment_base(const struct instruction *instruction) {
    if (instruction->address.segment == SEGMENT_FS)
        return read_fs_base();
    return instruction->address.segment == SEGMENT_GS ? current_thread()->gs_base : 0;
}

/* Nothing is cached: the program may have changed its code, or its rights, since the last step. */
static bool fetch(const struct context *context, struct instruction *instruction) {
    uint8_t code[LONGEST_INSTRUCTION];
    size_t size = fetch_program_code(code, context->rip, sizeof code);
    return decode(code, size, context->rip, instruction);
}

bool interpret(struct context *context, site_runner *run_site) {
    struct instruction instruction;
    if (!fetch(context, &instruction) || instruction.operation < FIRST_FORBIDDEN)
        return false;

    if (instruction.operation == OP_SYSCALL)
        __atomic_add_fetch(&enclave.untrusted_process->counters.syscall_traps, 1, __ATOMIC_RELAXED);

    unsigned gap = 0;
    for (unsigned count = 0; count < LONGEST_STRETCH && gap < LONGEST_GAP; count++) {
        bool is_forbidden = instruction.operation >= FIRST_FORBIDDEN;
        gap = is_forbidden ? 0 : gap + 1;
        bool goes_on = is_forbidden
                           ? run_forbidden(context, &instruction, run_site)
                           : run_ordinary(context, &instruction, segment_base(&instruction));
        if (!goes_on || SHUFFLE_HOOK(shuffle_ends_stretch(current_thread(), is_forbidden)))
            break;
        /* Only the processor can check alignment, or step. */
        if (context->rflags & (X86_EFLAGS_AC | X86_EFLAGS_TF) || !fetch(context, &instruction))
            break;
    }
    return true;
}
