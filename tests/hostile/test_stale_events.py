"""A host that reports every epoll registration it has seen gets only the live ones through."""

import pytest

from support import ROOT, build_image, compile_program, run, run_image
from support.hostile_host import FOLDER, assert_stopped, lying_loader
from support.steps import LOCKED

# The letters of event_waiter.c, and what its waits print.
CASES = {
    "once in a batch, and only what was asked for": ("aw", ["1:1"]),
    "after DEL": ("awdw", ["1:1", ""]),
    "after MOD": ("awmw", ["1:1", "2:4"]),
    "after close": ("awcw", ["1:1", ""]),
    "after close, with the number registered again": ("acaw", ["2:1"]),
    "after close, while a copy is open": ("akcw", ["1:1"]),
    "after dup2 onto the file": ("awrw", ["1:1", ""]),
    "after a one-shot event": ("owwmw", ["1:1", "", "2:4"]),
    "after closing the epoll, with the file registered again": ("aeaw", ["2:1"]),
}


def program():
    return compile_program(ROOT / FOLDER / "event_waiter.c", "-static", "-w")


def run_with_stale_events(steps):
    image = build_image(program(), manifest=LOCKED)
    return run_image(lying_loader(), image, steps, env={"LIAR": "stale-events"})


def waits_of(outcome):
    return [line.strip() for line in outcome.succeeded().stdout.decode().splitlines()]


@pytest.mark.parametrize("case", CASES)
def test_the_program_gets_the_native_events(case):
    steps, expected = CASES[case]
    assert waits_of(run(program(), steps)) == expected
    assert waits_of(run_with_stale_events(steps)) == expected


def test_an_event_of_a_closed_epoll_stops_the_enclave():
    outcome = run_with_stale_events("aew")
    assert_stopped(outcome, "an epoll event that this process did not register")
    assert outcome.stdout == b""
