/* Starts and ends the host threads that serve the enclave's threads. */
#pragma once
#include "host/thread.h"

/* Makes the thread's next entry ENTER_START, the first entry of a new enclave. */
void thread_enter_at_start(struct host_thread *thread, const struct untrusted_boot *boot);

/* clone(2), with the child in thread_run. Under CLONE_PIDFD the descriptor goes to `pidfd`. A
 * child whose id is taken never enters the enclave. */
long thread_clone(struct host_thread *thread, uint64_t flags, int *pidfd,
                  const struct taken_ids *taken);

long thread_start(struct host_thread *creator, uint64_t tcs, uint64_t flags,
                  const struct taken_ids *taken);

/* Returns only in a leader that has taken over the slot of a thread in exec. */
long thread_exit(struct host_thread *thread, int status);

/* After an exec, the one thread that is left must have the process's id. Only the leader has that
 * id, so if another thread execs, the leader takes its place. These are the three steps. */

/* From here on the leader waits in thread_exit, where it would have ended. */
void threads_prepare_exec(const struct host_thread *thread);
/* Waits until the leader is waiting there, and the other threads have ended. */
void threads_wait_for_exec(struct host_thread *thread);
/* Ends the caller, and has the leader answer its OCALL. If the caller is the leader, or the leader
 * has ended before, this just returns the caller's id. */
long thread_hand_over_to_leader(struct host_thread *thread);
