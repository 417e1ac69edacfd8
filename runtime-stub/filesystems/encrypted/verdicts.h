/* Why a file cannot be read. A verdict travels like an errno, until `explain`. */
#pragma once
#include "abi/refusal.h"

static inline bool is_verdict(long result) {
    return result >= NO_KEY_YET && result <= DAMAGED;
}

/* Reports a verdict, and returns the errno for the program. Any other result is only returned. */
long explain(const char *path, long result);
