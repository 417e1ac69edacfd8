/* The program's registers while its thread is in the runtime. Its vector state stays in the
 * processor: the runtime is built with general registers only. */
#pragma once
#include "base/base.h"

#define USER_CODE_SELECTOR 0x33
#define USER_STACK_SELECTOR 0x2b

/* In the processor's encoding order, which is also the SSA's. */
enum general_register {
    RAX,
    RCX,
    RDX,
    RBX,
    RSP,
    RBP,
    RSI,
    RDI,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15
};

struct context {
    uint64_t registers[16];
    uint64_t rflags;
    uint64_t rip;
};
