/* The host's half of fork, vfork and exec. abi/boundary.h says what each OCALL does. */
#pragma once
#include "host/thread.h"

long process_fork(struct host_thread *thread, uint64_t flags, const struct taken_ids *taken);
long process_vfork(struct host_thread *thread, uint64_t flags, uint64_t tcs,
                   const struct taken_ids *taken);

long exec_new_enclave(struct host_thread *thread);
long exec_in_place(struct host_thread *thread);
/* The last step of exec_in_place. Credentials belong to a thread, so this runs in the one that goes
 * on. Returns `tid`. */
long exec_finish_in_leader(long tid);
long exec_on_host(struct host_thread *thread, int directory, int flags, uint64_t *counts);
/* setpgid, which Linux refuses for a child of the same session once that has made an exec. */
long guard_process_group(long number, const uint64_t *arguments);

/* In a loader that exec_new_enclave started: takes over its descriptors. False in any other. */
bool handover_accept(struct host_thread *thread);

/* Linux forks with no descriptor free, so the numbers that a channel needs are held back. */
void channel_reserve_descriptors(void);
/* Gives the thread one end of a new channel, and returns the handle of the other. */
long channel_open(struct host_thread *thread);
long channel_send(struct host_thread *thread, uint64_t address, uint64_t size);
long channel_receive(struct host_thread *thread, uint64_t address, uint64_t size);
void channel_close(struct host_thread *thread, bool abandon_child);
