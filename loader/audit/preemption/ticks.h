/* A signal for each few milliseconds that a thread spends on a processor. The enclave never sees
 * it. */
#pragma once
#include "sim/model.h"

#define TICKS_PER_SECOND 250

/* For the calling thread, which runs on that slot. */
void ticks_start(size_t slot);
/* How many ticks the signal stands for, or 0 if it is another signal. */
uint64_t ticks_in_signal(int signal, const siginfo_t *info);
