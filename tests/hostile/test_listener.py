"""The listener finds a marker wherever a run leaves it unprotected, and nowhere else."""

import subprocess

import pytest

from support import build_image, compile_text, run_image
from support.listener import Listener
from support.steps import LOCKED, files

MARKER = b"private-marker"
# The shell joins the halves, so the marker is not among the arguments.
SAY = "a=private; echo $a-marker"
KEEPS_IT_IN_MEMORY = r"""
#include <stdio.h>
#include <sys/mman.h>
int main(int count, char **words) {
    int sharing = words[1][0] == 's' ? MAP_SHARED : MAP_PRIVATE;
    char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    sprintf(memory, "%s-marker", words[2]);
    puts("ready");
    fflush(stdout);
    return getchar() != EOF;
}
"""


def places_after(script, folder, manifest=None, **options):
    listener = Listener(b"never-written", MARKER)
    image = listener.copy_of(build_image("/bin/busybox", manifest=manifest))
    run_image(image, "sh", "-c", script, cwd=folder, **options).succeeded()
    return listener.places(folder)


@pytest.mark.parametrize(
    "script", [f"({SAY}) | wc", f"({SAY}) >/dev/null; true", f"sh -c '{SAY}' & wait"]
)
def test_it_hears_what_a_child_writes(script, tmp_path):
    assert places_after(script, tmp_path) == {MARKER: ["a staging area, first at write"]}


def test_it_hears_what_is_read(tmp_path):
    places = places_after("wc", tmp_path, stdin=MARKER)
    assert places == {MARKER: ["a staging area, first at read"]}


def test_it_finds_a_plain_file_and_not_an_encrypted_one(tmp_path):
    script = f"({SAY}) >{tmp_path}/file; grep -q marker {tmp_path}/file"
    assert places_after(script, tmp_path, LOCKED + files(encrypted=[f"{tmp_path}/"])) == {}
    places = places_after(script, tmp_path, LOCKED + files(allowed=[f"{tmp_path}/"]))
    assert places == {MARKER: ["a staging area, first at write", f"the file {tmp_path}/file"]}


@pytest.mark.parametrize(("kind", "found"), [("shared", {MARKER: ["shared memory"]}), ("own", {})])
def test_it_searches_the_shared_memory_of_a_running_process(kind, found):
    listener = Listener(MARKER)
    image = listener.copy_of(build_image(compile_text(KEEPS_IT_IN_MEMORY, "-static")))
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(
        (image, kind, "private"), env={"SGXREWRITE_BACKEND": "sim"}, **pipes
    ) as it:
        assert it.stdout.readline() == b"ready\n"
        assert listener.places() == found


def test_it_does_not_vouch_for_a_run_that_it_missed():
    with pytest.raises(AssertionError, match="has run"):
        Listener(MARKER).assert_heard_nothing()
