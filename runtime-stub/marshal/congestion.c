/* Limits how much is staged for a descriptor that takes little. A program may offer 100 MB to a
 * non-blocking pipe again and again, and the kernel take 64 KiB each time. Copying it all out for
 * every call would be slow, so after a short send only CONGESTED_SEND_SIZE is offered. */

#include "marshal/call.h"

#define HINT_COUNT 1024

/* Set for a descriptor once a large send on it has fallen short. A stale entry does no harm: before
 * less is offered, the loader is asked whether Linux could give a short count too. */
static bool was_congested[HINT_COUNT];

static bool *hint_for(const struct call *call) {
    return &was_congested[call->sent[0] % HINT_COUNT];
}

size_t large_send_allowance(struct call *call, size_t size) {
    if (call->signature->result != RESULT_COUNT)
        return size;
    call->large_send = size;
    bool *hint = hint_for(call);
    *hint = *hint && ocall(OCALL_MAY_SEND_LESS, call->sent[0], 0, 0);
    return *hint ? CONGESTED_SEND_SIZE : size;
}

void note_large_send(const struct call *call) {
    if (call->result > 0 && (size_t)call->result < call->large_send)
        *hint_for(call) = true;
}
