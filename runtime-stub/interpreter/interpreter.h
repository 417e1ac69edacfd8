/* The fallback for code that no offline pass saw. */
#pragma once
#include "threads/context.h"

/* Called after a #UD at context->rip. Emulates that instruction if only the enclave forbids it,
 * then carries on for a bounded stretch, so that a loop does not trap in each round. False, with
 * nothing changed, if the instruction is illegal outside an enclave too. */
bool interpret(struct context *context);
