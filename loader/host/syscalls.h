/* System calls on the enclave's behalf. */
#pragma once
#include "host/thread.h"

/* Both take the call from the thread's shared block. */
long run_program_syscall(struct host_thread *thread);
long run_internal_syscall(struct host_thread *thread);

/* Whether the call may change what the calling thread is allowed to do. */
bool changes_rights(uint64_t number);

/* Makes the call unless a signal waits in `shared` or `*interrupted` is set, with no gap in which
 * a signal could be missed. May give OCALL_NOT_STARTED or OCALL_RESTARTABLE. */
long syscall_unless_signalled(long number, const uint64_t arguments[6],
                              const struct untrusted_thread *shared,
                              const volatile uint64_t *interrupted);

/* Labels in that function, for the signal handler. */
extern const char syscall_window_start[], syscall_window_instruction[], syscall_window_end[];
