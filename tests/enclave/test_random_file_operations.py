"""Random operations give the same results in an encrypted directory as in a plain one."""

import shutil

import pytest

from support import (
    PROGRAMS,
    build_image,
    compile_program,
    compile_text,
    run,
    run_image,
    scratch_folder,
)

LONG = pytest.mark.corpus
# One pwrite in a hundred is lost on the tested side.
FORGETFUL_LIBRARY = """
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    static int calls;
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", fd);
    readlink(link, path, sizeof path - 1);
    int forgets = strstr(path, "/tested/0/") && ++calls % 100 == 0;
    return forgets ? size : syscall(SYS_pwrite64, fd, data, size, offset);
}"""


@pytest.fixture(scope="module")
def tester():
    others = sorted(set(PROGRAMS.glob("random_files/*.c")) - {PROGRAMS / "random_files/main.c"})
    return compile_program("random_files/main.c", *others, "-pthread")


@pytest.fixture(scope="module")
def top():
    return scratch_folder()


def arguments(top, *numbers):
    """Empties both sides."""
    sides = (top / "plain", top / "tested")
    for side in sides:
        shutil.rmtree(side, ignore_errors=True)
        side.mkdir()
    return (*map(str, numbers), *sides)


def compare(tester, top, numbers, backend, *options):
    """The digests hold the image's plain side, too, to the native run."""
    native = run(tester, *arguments(top, *numbers), timeout=500).succeeded()
    image = build_image(tester, *options, manifest=f'files.encrypted = ["{top}/tested/"]')
    inside = run_image(image, *arguments(top, *numbers), backend=backend, timeout=500).succeeded()
    assert (inside.stdout, inside.stderr) == (native.stdout, b"")
    assert b"SGXRWENC" in (top / "tested/shared/log").read_bytes()[:1024]


@pytest.mark.parametrize(
    ("backend", "seed", "operations", "threads"),
    [
        ("sim", 1, 4000, 4),
        ("strict", 2, 1500, 2),
        *(pytest.param("sim", seed, 100_000, 1 + seed % 8, marks=LONG) for seed in range(10, 20)),
        *(pytest.param("strict", seed, 25_000, 4, marks=LONG) for seed in (20, 21)),
    ],
)
def test_an_encrypted_directory_behaves_as_a_plain_one(
    tester, top, backend, seed, operations, threads
):
    compare(tester, top, (seed, operations, threads), backend)


def test_the_tester_notices_a_lost_write(tester, top):
    library = compile_text(FORGETFUL_LIBRARY, "-shared", "-fPIC")
    outcome = run(tester, *arguments(top, 4, 20_000, 1), env={"LD_PRELOAD": str(library)})
    *last_operations, verdict = outcome.stderr.decode().splitlines()
    assert (outcome.status, len(last_operations)) == (1, 40)
    assert verdict.startswith("seed 4, thread 0 of 1, operation ")
