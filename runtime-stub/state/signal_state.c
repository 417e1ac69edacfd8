
#include "state/thread.h"

uint64_t begin_temporary_mask(uint64_t mask) {
    struct signal_state *state = &current_thread()->signals;
    state->temporary_mask = mask & ~UNBLOCKABLE_SIGNALS;
    state->has_temporary_mask = true;
    return mask & ~ALWAYS_RELAYED_SIGNALS;
}
