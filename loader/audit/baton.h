/* Threads take turns. The advice says who gets the baton each time that it is given up. */
#pragma once
#include "host/thread.h"

/* For the first thread, which has the baton without asking. */
void baton_start(struct host_thread *thread);
/* The holder announces a thread that it is about to start, which then calls baton_take. */
void baton_admit(uint64_t tcs);
/* A thread that ends calls this in place of baton_give_up. */
void baton_leave(struct host_thread *thread);

/* Between these two a thread must touch nothing that is shared, and may block when recording. */
void baton_give_up(void);
void baton_take(struct host_thread *thread);
/* Both at once, for a thread that could go on. */
void baton_pass(struct host_thread *thread);

/* Recording only, and safe in any thread: whether some thread waits for the baton. */
bool baton_is_wanted(void);
/* Recording only, and safe in any thread: the thread that has it, or NULL. */
struct host_thread *baton_holder(void);

/* Whether the recorder passed the baton here, which it does if `is_due`. An event of another kind
 * than ADVICE_TURN and ADVICE_SIGNAL must follow, so that replay can tell. */
bool baton_pass_if(struct host_thread *thread, bool is_due);

static inline size_t slot_of_tcs(uint64_t tcs) {
    return (tcs - THREAD_SLOTS_BASE) / THREAD_SLOT_SIZE;
}
