"""A host that withholds interrupts and stops the clock cannot keep shuffled code in its place."""

import pytest

from support import build_image, compile_text, run_image
from support.hostile_host import wrapping_loader

CALLS, ROUNDS = 50, 2000
WATCHER = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void *caller(void) {
    return __builtin_return_address(0);
}

/* Through a pointer, or the build would pin this function. */
static __attribute__((noipa)) long place(void *(*find_caller)(void)) {
    return ~(long)find_caller();
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Makes no call, so only an interrupt could stop it early. */
static void *compute(void *unused) {
    for (volatile long i = 0; i < 50000000; i++)
        ;
    return NULL;
}

int main(int count, char **words) {
    pthread_t thread;
    long start = now(), last = 0, stay = 0, longest_stay = 0;
    if (atoi(words[2]))
        pthread_create(&thread, NULL, compute, NULL);
    for (int rounds = atoi(words[1]); rounds--; getpid()) {
        long here = place(caller);
        stay = here == last ? stay + 1 : 1;
        longest_stay = stay > longest_stay ? stay : longest_stay;
        last = here;
    }
    printf("%ld %ld\n", now() - start, longest_stay);
}
"""


@pytest.mark.parametrize("busy_threads", [0, 1])
def test_the_count_of_calls_goes_on_moving_the_code(busy_threads, backend):
    program = compile_text(WATCHER, "-pthread")
    manifest = f'shuffle = {{ objects = ["{program}"], interval_ms = 1, calls = {CALLS} }}'
    image, loader = build_image(program, manifest=manifest), wrapping_loader("stalling")
    outcome = run_image(loader, image, str(ROUNDS), str(busy_threads), backend=backend).succeeded()
    # No time has passed, so each stay ends by the count alone.
    assert outcome.stdout == b"0 %d\n" % CALLS
    assert outcome.total("shuffles") >= ROUNDS // CALLS
