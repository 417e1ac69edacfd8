/* loader-audit records a server, or replays it. docs/internals/auditing.md has the design.
 *
 * Both modes run the same code. Only the thread that has the baton runs the enclave or touches any
 * state of this folder, so nothing here needs a lock. */
#pragma once
#include "host/hidden_descriptors.h"

struct audit {
    bool is_replaying;
    const char *folder; /* of the observer's sockets, when recording */
    enum hidden_handle advice, trace, verdict;
};
extern struct audit audit;

/* The ticks of preemption/ can interrupt any call that blocks. */
#define UNINTERRUPTED(call)                                                                        \
    ({                                                                                             \
        long result_of_call;                                                                       \
        while ((result_of_call = (call)) == -EINTR) {                                              \
        }                                                                                          \
        result_of_call;                                                                            \
    })
