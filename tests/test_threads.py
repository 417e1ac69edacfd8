"""Threads, their segment registers, futexes and cancellation."""

import pytest

from differential import cases_of, check_case, runtime_program
from support import build_image, run_image


@cases_of("threads.c")
def test_threads(case, backend):
    check_case(runtime_program("threads.c"), case, backend)


@pytest.mark.corpus
def test_100_000_threads_in_sequence(backend):
    case = ("many_in_sequence_with_flat_memory", 0)
    environment = {"THREAD_COUNT": "100000"}
    check_case(runtime_program("threads.c"), case, backend, env=environment, timeout=550)


@cases_of("segments.c")
def test_segments(case, backend):
    check_case(runtime_program("segments.c"), case, backend)


def test_gs_written_by_instruction(backend):
    program = runtime_program("segments.c", "-DBY_INSTRUCTION")
    check_case(program, ("each_thread_has_its_own_gs", 0), backend)


@cases_of("futexes.c")
def test_futexes(case, backend):
    check_case(runtime_program("futexes.c"), case, backend)


@cases_of("cancel.c")
@pytest.mark.parametrize("compiler", ["g++", "musl-gcc"])
def test_cancelling_a_blocked_thread(compiler, case, backend):
    check_case(runtime_program("cancel.c", compiler=compiler), case, backend)


@pytest.mark.parametrize(
    ("case", "manifest", "setting"),
    [
        ("threads_run_out", "[threads]\nlimit = 16", b"threads"),
        ("memory_runs_out", '[memory]\nlimit = "64M"', b"memory"),
    ],
    ids=["threads", "memory"],
)
def test_running_out_names_the_setting_once(case, manifest, setting, backend):
    image = build_image(runtime_program("exhaustion.c"), manifest=manifest)
    [line] = run_image(image, case, backend=backend).succeeded().stderr.splitlines()
    assert setting in line
    assert b"limit" in line
