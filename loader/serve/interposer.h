/* The places where loader-audit (audit/) steps in. interposer.c defines each weakly, as the
 * ordinary loader does it. */
#pragma once
#include "host/thread.h"

const struct untrusted_boot *prepare_boot(char **arguments, char **environment);
/* Before a thread's first entry. */
void thread_begins(struct host_thread *thread);
/* The deferred calls, then the OCALL. */
void serve_exit_from_enclave(struct host_thread *thread);
/* A ppoll, with the results of syscall_unless_signalled. */
long wait_for_pipe(struct host_thread *thread, const uint64_t arguments[6]);
/* For a family lock that is held. True if others have had a turn, in place of a wait. */
bool let_holder_run(struct host_thread *thread);
