/* A vfork child borrows its parent's enclave. If either is killed there, it may hold a lock that
 * the other would wait for without end, so the other ends too. */
#pragma once
#include "host/thread.h"

/* In the parent, before the clone and once the child has let go. */
void borrowing_prepare(struct host_process *child, const struct host_thread *lender,
                       uint64_t clone_flags);
void borrowing_end(const struct host_thread *child, struct host_process *parent);

/* In the child, before it takes a signal. */
void borrowing_begin(const struct host_thread *child);

/* In the child: after an exec has failed, and before one. */
void tie_to_parent(const struct host_process *child);
void untie_from_parent(const struct host_process *child);

/* The tie is the child's PR_SET_PDEATHSIG, which the program must not see, and may replace. */
long guard_parent_death_signal(long number, const uint64_t *arguments);
