/* The ways from the program into the runtime, and back. */
#pragma once
#include "abi/rewrite.h"
#include "threads/context.h"

/* What the slots of a trampoline area hold. */
extern const uint64_t gate_addresses[SITE_KIND_COUNT];

/* From now on the gate does not rely on GS, which the program may have taken. */
void gate_give_up_gs(void);

/* Where a trampoline arrives, with the program's registers in the thread's context. */
_Noreturn void gate_main(enum site_kind kind);

/* Turns a context that is about to enter a gate into one at the site's own instruction. */
void gate_roll_back(struct context *context);

/* Runs the system call in the context, whose RIP is after the instruction. False if the thread
 * must now go back through return_to_program. */
bool run_syscall(struct context *context);

/* Delivers a fault's signal at the current context, or ends the process by it. */
void raise_fault(int signal, int code, uint64_t address, int trap_number);

/* Delivers waiting signals, drops the runtime's stack, and goes on at the thread's context. */
_Noreturn void return_to_program(void);
