/* What the processor and preemption need of the recorder and of the replay. The caller holds the
 * baton, and may be in the model's signal handler. */
#pragma once
#include "base/base.h"

bool run_is_replay(void);
/* The monotonic time in nanoseconds, through the advice. */
uint64_t run_read_clock(void);

/* Recording: whether another thread waits for the baton, or a signal waits for this one. */
bool run_wants_turn(void);
/* Both: lets others run and queues this thread's signals, as after sched_yield. */
void run_offer_turn(void);

/* A preemption is an event of the advice, between two of the thread's OCALLs. */
void run_write_preemption(const void *bytes, size_t size);
/* Replay, as the thread enters: takes the next event if it is a preemption, and else gives NULL.
 * If the advice has ended, so does the replay. */
const void *run_take_preemption(size_t *size);

/* Both end a replay: it differs from the recording, or this machine cannot tell whether it does. */
[[noreturn]] void run_differs(const char *reason);
[[noreturn]] void run_cannot_tell(const char *reason);
