"""Whoever in the runtime asks, the host's result meets the same check."""

import errno
import functools
import re

import pytest

from support import ROOT, build_image, compile_program, run_image, scratch_folder
from support.hostile_host import FOLDER, assert_stopped, lying_loader, syscall_number

NO_SUCH_ERRNO = -4000
LEAKED_ENOTSUPP = 524
ENUMERATION = re.search(r"enum ocall_code \{(.*?)\};", (ROOT / "abi/boundary.h").read_text(), re.S)
CODES = {
    name: code
    for code, name in enumerate(re.findall(r"(?m)^    OCALL_(\w+)\b.*,$", ENUMERATION[1]), 1)
}
# The codes that requests.c reaches. System calls have tests of their own.
REACHED = """EXIT RESTRICT_PAGES RETYPE_PAGES REMOVE_PAGES THREAD_START THREAD_INTERRUPT
    SIGNAL_ACTION SIGNAL_MASK CLOCK CPUID PLACEHOLDER FORK VFORK EXEC_PREPARE EXEC_IN_PLACE
    CHANNEL_SEND CHANNEL_RECEIVE CHANNEL_CLOSE QUOTE_TARGET QUOTE LOCK_SLEEP LOCK_WAKE
    NOTE_POST NOTE_TAKE"""
# The runtime makes these for itself; the program's calls of the same names are served inside.
OWN_CALLS = "pread64 pwrite64 ftruncate mmap mincore msync mprotect mremap munmap futex nanosleep"


@functools.cache
def image_and_folder():
    folder = scratch_folder()
    program = compile_program(ROOT / FOLDER / "requests.c", "-static", "-w")
    return build_image(program, manifest=f'files.encrypted = ["{folder}/"]'), folder


def lie(result, **request):
    image, folder = image_and_folder()
    (folder / "file").unlink(missing_ok=True)
    variables = {"LIAR": "result", "LIAR_RESULT": result % 2**64, **request}
    environment = {name: str(value) for name, value in variables.items()}
    return run_image(lying_loader(), image, folder, env=environment, timeout=60)


def assert_impossible(outcome, request, what):
    assert_stopped(outcome, f"the host answered {request} with an impossible {what}")


def test_the_program_ends_well_if_no_lie_meets_it():
    assert lie(NO_SUCH_ERRNO, LIAR_CODE=0).succeeded().stdout == b""


@pytest.mark.parametrize("name", REACHED.split())
@pytest.mark.parametrize(("result", "what"), [(NO_SUCH_ERRNO, "errno"), (2**40, "result")])
def test_an_impossible_result_of_an_ocall_stops_the_enclave(name, result, what):
    assert_impossible(lie(result, LIAR_CODE=CODES[name]), f"OCALL {CODES[name]}", what)


def test_another_thread_never_hides_why_the_enclave_stopped():
    messages = {lie(2**40, LIAR_CODE=CODES["LOCK_SLEEP"]).stderr for _ in range(150)}
    assert [message.count(b"\n") for message in messages] == [1]


@pytest.mark.parametrize("name", OWN_CALLS.split())
def test_an_impossible_errno_of_the_runtimes_own_call_stops_the_enclave(name):
    outcome = lie(NO_SUCH_ERRNO, LIAR_NUMBER=syscall_number(name))
    assert_impossible(outcome, f"system call {syscall_number(name)}", "errno")


@pytest.mark.parametrize("name", ["pread64", "pwrite64", "ftruncate", "msync", "futex"])
def test_too_large_a_count_for_the_runtimes_own_call_stops_the_enclave(name):
    outcome = lie(2**20, LIAR_NUMBER=syscall_number(name))
    assert_impossible(outcome, f"system call {syscall_number(name)}", "result")


@pytest.mark.parametrize("name", ["pread64", "pwrite64", "ftruncate"])
@pytest.mark.parametrize("error", [errno.ENOSPC, LEAKED_ENOTSUPP])
def test_an_errno_that_linux_can_give_reaches_the_program_of_an_encrypted_file(name, error):
    assert lie(-error, LIAR_NUMBER=syscall_number(name)).succeeded().stdout == b"errno %d\n" % error
