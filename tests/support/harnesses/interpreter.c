/* interpreter SEED COUNT: runs a sequence of random instructions. Each one that the interpreter
 * accepts is also single-stepped on the processor, and registers, flags and memory must agree.
 * Prints how often each operation was compared. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "harness.h"
#include "interpreter/arithmetic.h"

/* Low, so that absolute, scaled and RIP-relative addresses can all reach the data. */
#define CODE 0x20000000
#define DATA (CODE + PAGE_SIZE)
#define DATA_SIZE (2 * PAGE_SIZE)

static const int saved_register[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                       REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                       REG_R12, REG_R13, REG_R14, REG_R15};

static uint8_t interpreted_data[DATA_SIZE];
static struct context state, stepped;
static gregset_t harness_registers;
static int stepped_signal;
static uint64_t segment_bases[] = {[SEGMENT_GS] = 24};

static bool is_data(uint64_t address, size_t size) {
    return address >= DATA && address <= DATA + DATA_SIZE - size;
}

long copy_from_program(void *destination, uint64_t address, size_t size) {
    if (!is_data(address, size))
        return -EFAULT;
    memcpy(destination, interpreted_data + (address - DATA), size);
    return 0;
}

long copy_to_program(uint64_t address, const void *source, size_t size) {
    if (!is_data(address, size))
        return -EFAULT;
    memcpy(interpreted_data + (address - DATA), source, size);
    return 0;
}

/* The first signal swaps the test's registers in, and the trap after one step swaps them out. */
static void on_signal(int signal, siginfo_t *, void *frame) {
    greg_t *registers = ((ucontext_t *)frame)->uc_mcontext.gregs;
    if (signal == SIGUSR1) {
        memcpy(harness_registers, registers, sizeof harness_registers);
        for (int i = 0; i < 16; i++)
            registers[saved_register[i]] = (greg_t)state.registers[i];
        registers[REG_RIP] = (greg_t)state.rip;
        registers[REG_EFL] = (greg_t)state.rflags;
        return;
    }
    stepped_signal = signal;
    for (int i = 0; i < 16; i++)
        stepped.registers[i] = registers[saved_register[i]];
    stepped.rip = registers[REG_RIP];
    stepped.rflags = registers[REG_EFL];
    memcpy(registers, harness_registers, sizeof harness_registers);
}

static uint64_t interesting_value(void) {
    switch (seeded_below(6)) {
    case 0:
        return seeded_word();
    case 1:
        return seeded_below(70);
    case 2:
        return (1ULL << ((8 << seeded_below(4)) - 1)) + seeded_below(3) - 1;
    case 3:
        return -seeded_below(3);
    default:
        return DATA + seeded_below(DATA_SIZE);
    }
}

static void make_instruction(uint8_t code[LONGEST_INSTRUCTION]) {
    static const uint8_t prefixes[] = {0x66, 0x66, 0x66, 0x65, 0x64, 0x2e, 0x3e,
                                       0x67, 0xf2, 0xf3, 0xf0, 0x48, 0x41};
    for (int i = 0; i < LONGEST_INSTRUCTION; i++)
        code[i] = seeded_word();
    int length = 0;
    while (length < 4 && seeded_below(4) == 0)
        code[length++] = prefixes[seeded_below(sizeof prefixes)];
    if (seeded_below(2))
        code[length++] = 0x40 | seeded_below(16);
    if (seeded_below(5) == 0)
        code[length++] = 0x0f;
    if (seeded_below(3) == 0) { /* a displacement that has a chance, with or without a SIB byte */
        uint32_t displacement = seeded_below(DATA_SIZE) + (seeded_below(2) ? DATA : 0);
        memcpy(code + length + 2 + seeded_below(2), &displacement, sizeof displacement);
    }
}

static uint64_t undefined_flags(const struct instruction *instruction) {
    uint64_t count = instruction->source.kind == OPERAND_CONSTANT ? instruction->source.value
                                                                  : state.registers[RCX];
    count &= instruction->size == 8 ? 63 : 31;
    switch (instruction->operation) {
    case OP_AND:
    case OP_OR:
    case OP_XOR:
    case OP_TEST:
        return X86_EFLAGS_AF;
    case OP_ROL ... OP_ROR:
        return count > 1 ? X86_EFLAGS_OF : 0;
    case OP_SHL ... OP_SAR:
        return (count ? X86_EFLAGS_AF : 0) | (count > 1 ? X86_EFLAGS_OF : 0) |
               (count >= 8U * instruction->size ? X86_EFLAGS_CF : 0);
    case OP_IMUL ... OP_MUL:
        return FLAGS_ARITHMETIC & ~(X86_EFLAGS_CF | X86_EFLAGS_OF);
    case OP_DIV:
        return FLAGS_ARITHMETIC;
    default:
        return 0;
    }
}

static void compare(const struct context *interpreted, const struct instruction *instruction) {
    uint64_t differing_flags = (interpreted->rflags ^ stepped.rflags) & ~X86_EFLAGS_RF;
    if (stepped_signal == SIGTRAP && interpreted->rip == stepped.rip &&
        !(differing_flags & ~undefined_flags(instruction)) &&
        memcmp(interpreted->registers, stepped.registers, sizeof stepped.registers) == 0 &&
        memcmp(interpreted_data, (void *)DATA, DATA_SIZE) == 0)
        return;
    for (int i = 0; i < instruction->length; i++)
        fprintf(stderr, "%02x ", ((uint8_t *)CODE)[i]);
    fprintf(stderr, "differs: signal %d, flags %lx, rip %lx and %lx\n", stepped_signal,
            differing_flags, interpreted->rip, stepped.rip);
    for (int i = 0; i < 16; i++)
        fprintf(stderr, "register %d: was %lx, interpreted %lx, real %lx\n", i, state.registers[i],
                interpreted->registers[i], stepped.registers[i]);
    exit(1);
}

static void set_up(void) {
    static uint8_t signal_stack[1 << 16];
    CHECK(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, 0) == 0);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    const int signals[] = {SIGUSR1, SIGTRAP, SIGSEGV, SIGILL, SIGFPE, SIGBUS};
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        CHECK(sigaction(signals[i], &action, NULL) == 0);
    CHECK(mmap((void *)CODE, PAGE_SIZE + DATA_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (void *)CODE);
    for (size_t i = 0; i < DATA_SIZE; i += 8) {
        uint64_t value = interesting_value();
        memcpy(interpreted_data + i, &value, 8);
    }
    memcpy((void *)DATA, interpreted_data, DATA_SIZE);

    CHECK(syscall(SYS_arch_prctl, ARCH_GET_FS, &segment_bases[SEGMENT_FS]) == 0);
    CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, segment_bases[SEGMENT_GS]) == 0);
}

int main(int, char **arguments) {
    unsigned compared[FIRST_FORBIDDEN] = {};
    seed_state = strtoull(arguments[1], NULL, 0);
    set_up();
    for (long left = atol(arguments[2]); left > 0;) {
        state.registers[seeded_below(16)] = interesting_value();
        state.rip = CODE;
        state.rflags = (seeded_word() & (FLAGS_ARITHMETIC | X86_EFLAGS_DF)) | X86_EFLAGS_IF |
                       X86_EFLAGS_FIXED | X86_EFLAGS_TF;
        uint8_t code[LONGEST_INSTRUCTION];
        make_instruction(code);

        struct instruction instruction;
        struct context interpreted = state;
        if (!decode(code, sizeof code, CODE, &instruction) ||
            instruction.operation >= FIRST_FORBIDDEN)
            continue;
        if (!run_ordinary(&interpreted, &instruction, segment_bases[instruction.address.segment])) {
            CHECK(memcmp(&interpreted, &state, sizeof state) == 0);
            continue; /* a stray store would show in the next comparison */
        }
        memcpy((void *)CODE, code, sizeof code);
        raise(SIGUSR1);
        compare(&interpreted, &instruction);
        compared[instruction.operation]++;
        state = stepped;
        left--;
    }
    for (int operation = OP_UNKNOWN + 1; operation < FIRST_FORBIDDEN; operation++)
        printf("%u\n", compared[operation]);
    return 0;
}
