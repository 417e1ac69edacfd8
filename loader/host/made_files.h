/* Tells the files that this run made from those that it found, for the advice in a refusal. */
#pragma once
#include "base/base.h"

extern uint64_t run_start; /* nanoseconds since 1970 */

/* In the first process. */
void note_run_start(void);

/* Also true of a path that names no file, or only a descriptor. */
bool run_made(const char *path);
