"""A locked image works out its user and group ids itself, and must arrive at Linux's."""

from support import assert_same_as_native, compile_program
from support.steps import LOCKED


def test_ids_are_the_native_ones_across_threads_fork_and_exec(backend):
    program = compile_program("runtime/own_ids.c", "-pthread", "-w")
    outcome = assert_same_as_native(program, backend=backend, manifest=LOCKED)
    assert len(outcome.succeeded().stdout.splitlines()) == 11
