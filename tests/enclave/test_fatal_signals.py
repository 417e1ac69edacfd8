"""A signal that ends a process keeps what it stored through a mapping of an encrypted file."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import build_image, run, run_image, scratch_folder
from support.differential import runtime_program
from support.steps import LOCKED

BUSYBOX = "/bin/busybox"
CASES = [
    "every_signal_that_ends_a_process",
    "signals_that_the_process_causes",
    "a_relatives_signal_wherever_the_process_is",
    "masks_and_actions_hold_until_the_end",
    "threads_lose_no_store_that_they_have_told_of",
    "nor_do_they_at_an_exit",
    "after_an_exec_or_a_spawn",
    "a_vfork_childs_end_spares_its_parent",
    "an_exec_does_not_swallow_the_signal",
]
# The counters have the loader catch the same signals, which would hide a fault.
WITHOUT_COUNTERS = {"SGXREWRITE_STATS": None}


@pytest.fixture(scope="module")
def vault():
    return scratch_folder()


@pytest.fixture
def folder(vault):
    (folder := vault / str(len(list(vault.iterdir())))).mkdir()
    return folder


def image_of(program, vault, settings=""):
    return build_image(program, manifest=f'{settings}files.encrypted = ["{vault}/"]\n')


def check(case, vault, folder, settings="", backend="sim", env=WITHOUT_COUNTERS):
    program = runtime_program("fatal_signals.c", "-w")
    native = run(program, case, cwd=scratch_folder()).succeeded()
    image = image_of(program, vault, settings)
    inside = run_image(image, case, cwd=folder, backend=backend, env=env).succeeded()
    assert inside.stdout == native.stdout
    return inside


@pytest.mark.parametrize("case", CASES)
def test_the_store_stays_and_the_status_is_the_native_one(case, vault, folder, backend):
    check(case, vault, folder, backend=backend)


def test_the_core_flag_is_the_native_one(vault, folder):
    if any(mark in Path("/proc/sys/kernel/core_pattern").read_text() for mark in "|/"):
        pytest.skip("a core would be written outside the test's folder")
    check("a_core_is_dumped", vault, folder)


def test_the_counters_are_still_written(vault, folder):
    assert len(check("after_an_exec_or_a_spawn", vault, folder, env={}).stats) == 3


def test_an_exec_outside_keeps_the_dispositions_and_the_stores(vault, folder):
    case = "a_program_outside_gets_the_dispositions_and_the_stores"
    check(case, vault, folder, "code.insecure_exec_outside = true\n")


@pytest.mark.parametrize(
    "settings", ["", f"{LOCKED}signals.allowed = []\n"], ids=["open", "locked"]
)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_the_hosts_signal_ends_the_process_whatever_the_manifest_allows(
    number, settings, vault, folder, backend
):
    image = image_of(runtime_program("fatal_signals.c", "-w"), vault, settings)
    environment = {**os.environ, "SGXREWRITE_BACKEND": backend}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([image, "store_and_wait"], cwd=folder, env=environment, **pipes) as child:
        try:
            assert child.stdout.readline() == b"\n"
            child.send_signal(number)
            assert (child.wait(30), child.stderr.read()) == (-number, b"")
        finally:
            child.kill()
    assert run_image(image, "print_the_store", cwd=folder).succeeded().stdout == b"1\npassed\n"


def caught_signals(image):
    """Of the host's process, while the program waits."""
    environment = {**os.environ, "SGXREWRITE_BACKEND": "sim"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([image, "cat"], env=environment, bufsize=0, **pipes) as child:
        child.stdin.write(b"\n")
        child.stdout.readline()
        with open(f"/proc/{child.pid}/status") as status:
            return next(int(line.split()[1], 16) for line in status if line.startswith("SigCgt"))


def test_other_images_leave_it_to_the_kernel(vault):
    bit = 1 << signal.SIGTERM - 1
    assert caught_signals(image_of(BUSYBOX, vault)) & bit
    assert not caught_signals(build_image(BUSYBOX)) & bit


def test_the_first_process_of_a_namespace_is_spared_and_its_child_is_not(vault, folder):
    unshare = ("unshare", "--user", "--map-root-user", "--pid", "--fork")
    if run(*unshare, "true").status:
        pytest.skip("no namespaces here")
    program = runtime_program("fatal_signals.c", "-w")
    native = run(*unshare, program, "as_the_first_process", cwd=scratch_folder()).succeeded()
    command = (*unshare, image_of(program, vault), "as_the_first_process")
    assert run_image(*command, cwd=folder, env=WITHOUT_COUNTERS).succeeded().stdout == native.stdout
