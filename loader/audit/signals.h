/* The server's pending signals and their actions, kept here in the kernel's stead, so that each is
 * delivered at the same OCALL in a replay. */
#pragma once
#include "audit/call.h"
#include "platform/platform.h"

#define WHOLE_PROCESS 0

/* `target` is a thread's id. False if too many are pending. */
bool make_pending(const siginfo_t *info, int target);
/* SIGPIPE for the calling thread, if `result` is EPIPE. Returns `result`. */
long signal_broken_pipe(const struct host_thread *thread, long result);
void note_signal_action(int signal, enum host_action action);
void forget_signals_of(const struct host_thread *thread);

/* Queues one for the enclave, if the mask lets one in. Returns whether the enclave has one. */
bool deliver_signal(struct host_thread *thread, uint64_t mask);
/* Takes one of that set, and returns its number, or 0. */
int take_pending(const struct host_thread *thread, uint64_t set, siginfo_t *info);

CALL(kill);
CALL(pending_signals);
