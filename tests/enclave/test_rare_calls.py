"""Calls that few programs make, and that the runtime serves itself."""

import re

from support import build_image, run, scratch_folder
from support.differential import cases_of, check_case, runtime_program


@cases_of("rare_calls.c")
def test_as_natively(case, backend):
    check_case(runtime_program("rare_calls.c"), case, backend)


@cases_of("vector_waits.c")
def test_waiting_on_many_futexes(case, backend):
    check_case(runtime_program("vector_waits.c"), case, backend)


def cookies_given_to_the_kernel(program):
    log = scratch_folder() / "log"
    strace = ("strace", "-f", "-xx", "-o", log, "-e", "trace=recvfrom", "-e", "read=all")
    case = "a_queue_starts_a_thread_once_for_each_order"
    run(*strace, program, case, env={"SGXREWRITE_BACKEND": "sim"}).succeeded()
    rows = re.findall(r"(?m)^ \| 00000 ((?: +\w\w){16}) ", log.read_text())
    assert rows
    return [bytes.fromhex(row) for row in rows]


def test_the_addresses_in_a_queues_cookie_stay_inside():
    program = runtime_program("rare_calls.c")
    assert all(any(each[4:]) for each in cookies_given_to_the_kernel(program))
    assert not any(any(each[4:]) for each in cookies_given_to_the_kernel(build_image(program)))
