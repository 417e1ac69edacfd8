/* What the processor and preemption need of the recorder and of the replay. The caller holds the
 * baton, and is in the model's signal handler. */
#pragma once
#include "base/base.h"

/* The monotonic time in nanoseconds, through the advice. */
uint64_t run_read_clock(void);
/* Recording: whether a signal has arrived from outside. */
bool run_has_signal(void);
/* Queues a pending signal for this thread, if it has one. */
void run_queue_signals(void);
