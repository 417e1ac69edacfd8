/* From a `syscall` instruction to its handler, or to the host. */
#pragma once
#include "abi/rewrite.h"
#include "state/context.h"

/* Runs the system call in the context, whose RIP is after the instruction. False if the thread
 * must now go back through return_to_program. */
bool run_syscall(struct context *context);
/* The same for a site of any kind. */
bool run_site(struct context *context, enum site_kind kind);
/* For `run --trace` in a debug enclave. Runs the call, and logs it if it did not leave as itself;
 * the loader logs those that do. */
long run_traced(long (*run)(uint64_t number, const uint64_t arguments[6]), uint64_t number,
                const uint64_t arguments[6]);
