"""The host's resource limits do not decide what a program gets from its image."""

import resource

import pytest

from support import build_image, compile_text, run_image
from support.steps import LOCKED, check_steps, files, steps_image


def limited(kind, soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (soft, hard))}


@pytest.mark.parametrize("profile", ["", LOCKED], ids=["open", "locked"])
def test_a_trusted_file_opens_or_the_enclave_stops(profile, tmp_path):
    (tmp_path / "settings").write_text("strict")
    image = steps_image(profile + files(trusted=[tmp_path / "settings"]))
    step = ("hoard", tmp_path / "settings", "100")
    check_steps(image, [(step, "ok")], **limited(resource.RLIMIT_NOFILE, 20, 200))
    stopped = run_image(image, *step, **limited(resource.RLIMIT_NOFILE, 20, 20))
    assert (stopped.status, stopped.stdout) == (125, b"")
    assert b"settings; raise `ulimit -n`" in stopped.stderr


def test_a_limit_of_the_programs_own_does_not_keep_it_from_its_image():
    expected = [(("limit-descriptors", "20"), "20"), (("hoard", "/dev/null", "100"), "ok")]
    check_steps(steps_image(LOCKED), expected, **limited(resource.RLIMIT_NOFILE, 200, 200))


HOARDERS = """
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
static void *hoard(void *failed) {
    for (int i = 0; i < 200; i++)
        *(int *)failed |= open("/dev/null", O_RDONLY) < 0;
    return 0;
}
int main(void) {
    pthread_t threads[4];
    int failed = 0;
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], 0, hoard, &failed);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], 0);
    struct rlimit limit;
    return failed || getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur != 32;
}
"""


def test_threads_that_go_past_the_soft_limit_leave_it_as_it_was():
    image = build_image(compile_text(HOARDERS, "-pthread"), manifest=LOCKED)
    for _ in range(5):
        run_image(image, **limited(resource.RLIMIT_NOFILE, 32, 4096)).succeeded()


@pytest.mark.parametrize(("manifest", "seen"), [(None, 1 << 50), (LOCKED, -1)])
def test_the_hosts_limit_on_addresses_does_not_bind_a_locked_image(manifest, seen):
    options = limited(resource.RLIMIT_AS, 1 << 50, 1 << 50)
    check_steps(steps_image(manifest), [(("address-limit",), str(seen))], **options)
