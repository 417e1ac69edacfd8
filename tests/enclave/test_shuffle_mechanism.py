"""What a shuffle leaves behind is of no use, and the shuffle itself disturbs nothing."""

import functools
import json
import signal

import pytest

from support import (
    assert_same_as_native,
    build_image,
    compile_program,
    error_line,
    run,
    run_image,
)

NEVER = 86_400_000


def program():
    return compile_program("shuffle/mechanism.c", "-O2", "-w", "-pthread")


def manifest(interval_ms=NEVER, calls=64):
    return f'[shuffle]\nobjects = ["{program()}"]\ninterval_ms = {interval_ms}\ncalls = {calls}\n'


def run_case(case, backend, **settings):
    return run_image(build_image(program(), manifest=manifest(**settings)), case, backend=backend)


@pytest.mark.parametrize("case", ["old_body", "old_copy", "planted_address"])
def test_a_jump_to_where_code_was_stops_the_enclave_and_reaches_no_handler(case, backend):
    assert "no longer there" in error_line(run_case(case, backend), status=125)


@pytest.mark.parametrize("case", ["write_to_copy", "write_to_old_copy"])
def test_neither_area_can_be_written(case, backend):
    assert run_case(case, backend).stdout == b"caught %d\n" % signal.SIGSEGV


def test_shuffled_code_cannot_be_made_writable():
    outcome = run_case("make_writable", "sim")
    assert outcome.stdout == b"-1 Permission denied\n"
    assert b"[shuffle]" in outcome.stderr


def test_a_fork_child_does_not_keep_its_parents_places(backend):
    assert run_case("child_moves", backend).stdout == b"1\n"


def test_the_timer_reaches_a_program_that_makes_no_call(backend):
    assert run_case("only_computes", backend, interval_ms=1).stdout == b"moved\n"


def test_a_call_through_a_pointer_stays_inside():
    assert run_case("calls_through_pointer", "sim").succeeded().total("exits") < 1000


@pytest.mark.parametrize(
    ("case", "least_shuffles"),
    [("faults", 5), ("many_generations", 600), ("calls_stay_whole", 50), ("discard_own_code", 3)],
)
def test_same_as_native(case, least_shuffles, backend):
    outcome = assert_same_as_native(program(), case, backend=backend, manifest=manifest())
    assert outcome.total("shuffles") >= least_shuffles


@pytest.mark.corpus
def test_the_timer_does_not_keep_a_call_from_being_restarted():
    assert_same_as_native(program(), "reads_restart", backend="sim", manifest=manifest(8, 10**9))


@functools.cache
def caller_of_itself():
    """A program, and the manifest that shuffles its library."""
    flags = ("-DLIBRARY", "-shared", "-fPIC", "-mno-red-zone", "-Wl,-z,now")
    library = compile_program("shuffle/own_calls.c", *flags)
    table = f'[shuffle]\nobjects = ["{library}"]\ninterval_ms = {NEVER}\ncalls = 64\n'
    return compile_program("shuffle/own_calls.c", library), table


def test_a_call_through_the_plt_to_the_same_object_leads_straight_to_the_copy():
    user, table = caller_of_itself()
    assert run(user, "straight").status == 1
    run_image(build_image(user, manifest=table), "straight").succeeded()


def test_such_a_call_follows_another_definition_and_a_changed_pointer(backend):
    user, table = caller_of_itself()
    outcome = assert_same_as_native(user, backend=backend, manifest=table)
    assert outcome.stdout == b"21 21\n22 22\n22 22\n21 21\n22 22\n21 21\n22 22\n"


def check_loading(rounds, *libraries, backend, settings=""):
    names = json.dumps([str(each) for each in libraries])
    table = f"{settings}\ncode.include = {names}\nshuffle.objects = {names}\n"
    user = compile_program("shuffle/loading.c", "-pthread")
    outcome = assert_same_as_native(user, str(rounds), *libraries, backend=backend, manifest=table)
    assert outcome.stdout == b"%d\n" % (10 * rounds)


def library(functions, *flags):
    return compile_program("shuffle/loading.c", f"-DLIBRARY={functions}", "-shared", *flags)


@pytest.mark.corpus
def test_two_threads_may_be_the_first_to_call_a_library():
    check_loading(100, library(10000, "-fno-toplevel-reorder"), backend="sim")


@pytest.mark.parametrize("settings", ["", 'memory.address_space = "64G"'])
def test_a_library_that_is_aligned_to_more_than_a_page_finds_room(settings):
    libraries = [
        library(1, f"-Wl,-z,max-page-size={size},-z,{layout}")
        for size in (0x4000, 0x10000, 0x200000)
        for layout in ("separate-code", "noseparate-code")
    ]
    check_loading(12, *libraries, backend="sim", settings=settings)
