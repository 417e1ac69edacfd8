/* Exitless calls: workers that watch the queue in `untrusted_process`. They run only calls that
 * cannot block and that give the same result in any thread, and hand the rest back. */
#pragma once
#include "host/thread.h"

/* In each new host process: no worker exists yet. */
void exitless_start(void);

/* Around each system call that took an ordinary exit. */
void exitless_before_ordinary_call(struct host_thread *thread);
void exitless_after_ordinary_call(struct host_thread *thread);

void exitless_forget_descriptors(void);

/* Ends the workers. New ones start when they are needed. */
void exitless_retire_workers(void);

uint64_t exitless_call_count(void);

/* In exitless_calls.c. */
bool exitless_may_run(uint64_t number, uint32_t fd);
void exitless_offer_calls(uint64_t *bitmap);
void exitless_forget_descriptor(uint32_t fd);
/* Leaves the result in the slot. False hands the call back. */
bool exitless_run_call(struct exitless_slot *slot);
