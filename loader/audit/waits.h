/* Waiting. A call that may block tries without blocking, under the baton, and waits between its
 * attempts without it. So the advice can only say when the next attempt is made. */
#pragma once
#include <linux/poll.h>

#include "audit/call.h"
#include "audit/clocks.h"

struct wait {
    uint64_t timeout;  /* in nanoseconds, or NO_DEADLINE */
    uint64_t deadline; /* on the monotonic clock. If 0, the first wait sets it from `timeout` */
    long on_timeout, on_signal; /* the call's results */
    uint64_t left;              /* of the time, when the wait last looked */
};

#define KEEP_TRYING (-1000)

/* Returns KEEP_TRYING once the descriptors may be ready or the thread was roused, or else the
 * call's result. The time runs out only when the advised clock has reached the deadline. */
long wait_once(struct call *call, struct wait *wait, struct pollfd *entries, size_t count);
/* For one descriptor, as a read or write that blocks. `timeout` is 0 for none. */
long wait_for_descriptor(struct call *call, struct wait *wait, int fd, short events,
                         uint64_t timeout);

/* Lets the others and signals in, if this thread has had the baton for long. Returns the time. */
uint64_t pause_for_others(struct host_thread *thread);

/* A timeout that the program may have left out. Returns 0 or an errno. */
long read_timeout(uint64_t address, uint64_t *nanoseconds);

void sleep_on_word(struct call *call, const uint32_t *word, uint32_t value);
void wake_word(const void *word);

CALL(futex);
CALL(sleep);
CALL(yield);
CALL(suspend);
CALL(await_signal);
