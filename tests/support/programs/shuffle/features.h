/* The tests check that the build pins no function whose name starts with `moving_`. */
#pragma once
#include <sys/syscall.h>
#include <unistd.h>

#define MOVING __attribute__((noipa))
#define CALLS 40 /* as in the manifest */

/* Three shuffles, so that both areas have been rewritten. */
static MOVING void moving_churn(void) {
    for (int i = 0; i < 3 * CALLS; i++)
        syscall(SYS_getpid);
}

/* Calls `leaf` with many frames of shuffled code waiting. */
static MOVING long moving_descend(int depth, void (*leaf)(void)) {
    if (!depth) {
        leaf();
        return 1;
    }
    volatile long kept = depth;
    return moving_descend(depth - 1, leaf) * 3 % 1000003 + kept;
}
