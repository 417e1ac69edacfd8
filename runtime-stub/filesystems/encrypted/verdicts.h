/* Why a file cannot be read. A verdict travels like an errno, until `explain`. */
#pragma once
#include "abi/refusal.h"

/* NO_KEY_YET says nothing about the file, so it is none. */
static inline bool is_verdict(long result) {
    return result > NO_KEY_YET && result <= DAMAGED;
}

/* Reports a verdict or NO_KEY_YET, and returns the program's errno. Others are only returned. */
long explain(const char *path, long result);
