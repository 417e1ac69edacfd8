"""glibc calls the function that a message on its notification socket names."""

import pytest

from support import build_image, compile_text, run_image
from support.hostile_host import lying_loader

NOTIFIED = r"""
#include <mqueue.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

void never_ordered(void) {
    _exit(42);
}

static void ordered(union sigval value) {}

/* glibc allocates between the start of its thread and the order. A host can stop it anywhere. */
static __thread int is_slow;
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size) {
    usleep(is_slow * 200000);
    return __real_malloc(size);
}

int main(int count, char **words) {
    if (count > 1)
        return !printf("%lu", (unsigned long)never_ordered);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = ordered,
                             .sigev_notify_attributes = &attributes};
    is_slow = 1;
    mq_notify(-1, &event);
    usleep(100000);
}
"""


@pytest.mark.parametrize(
    "manifest", [None, 'profile = "locked"\narguments.allowed = true'], ids=["open", "locked"]
)
def test_a_cookie_that_comes_before_the_first_order_is_dropped(manifest):
    program = compile_text(NOTIFIED, "-static", "-pthread", "-Wl,--wrap=malloc")
    image = build_image(program, manifest=manifest)
    address = run_image(image, "address").succeeded().stdout.decode()
    outcome = run_image(lying_loader(), image, env={"LIAR": "cookie", "LIAR_ADDRESS": address})
    assert outcome.status == 0 and b"forged" in outcome.stderr
