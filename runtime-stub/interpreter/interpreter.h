/* The fallback for code that no offline pass saw. */
#pragma once
#include "abi/rewrite.h"
#include "state/context.h"

/* Emulates the site before context->rip. False if the thread must go back to the program now. */
typedef bool site_runner(struct context *context, enum site_kind kind);

/* Called after a #UD at context->rip. Emulates that instruction if only the enclave forbids it,
 * then carries on for a bounded stretch, so that a loop does not trap in each round. False, with
 * nothing changed, if the instruction is illegal outside an enclave too. */
bool interpret(struct context *context, site_runner *run_site);
