"""What reaches an audited server by no OCALL is replayed too: instructions, and preemption."""

import functools
import os
import random
import signal
import struct
import time
from pathlib import Path

import pytest

from sgxrewrite import SgxRewriteError
from sgxrewrite.operations.auditing.instruction_sites import unrecorded_instructions
from support import PROGRAMS, build_image, compile_program, run, scratch_folder
from support.replaying import BOOT, MOMENT, Run
from support.small_objects import assemble, function, symbols

YIELD, BUSY = MOMENT + 1, MOMENT + 2
MANIFEST = """
    profile = "locked"
    network.listen = ["127.0.0.1:7000"]
    signals.allowed = ["SIGTERM"]
"""
SPINS = (
    *("until_flag on_pipe", "until_flag on_actions", "until_signal first_pass"),
    *("until_flag plain", "until_flag counting", "until_flag in_memory", "until_flag in_vector"),
    *("until_flag short_instructions", "until_flag through_call", "until_flag through_runtime"),
    *("until_flag yielding", "until_flag on_clock", "until_signal plain", "until_signal counting"),
    "alone sharing_pipe",
    *("alone spinlock", "alone pausing_spinlock", "alone polling", "alone signal_frame"),
)
LONG_SPINS = ("until_flag past_prefix", "until_flag over_table", "alone ping_pong", "alone racing")
INSTRUCTIONS = ("alone random_instructions", "alone random_bytes", "alone time_stamps")
# The stretch, the address, the checksum, the counts of clues and of pages, and the first clue.
MOMENT_START = struct.Struct("<7Q")


def server_program(*flags):
    return compile_program("audit/spinning_server.c", "-pthread", "-DPORT=7000", *flags or ["-O2"])


def server_image(*flags):
    return build_image(server_program(*flags), manifest=MANIFEST)


def record(image, *requests):
    """The run, and the number that answered each request."""
    with Run(image) as recording, recording.connect() as client:
        return recording, [int(client.ask(each)) for each in requests]


def assert_faithful(recording):
    verdict = recording.replay()
    assert verdict.faithful, verdict.cause


def count_of(kind, recording):
    return sum(each == kind for each, _ in recording.events())


def test_instructions_and_spins_are_replayed():
    requests = (*INSTRUCTIONS, "until_flag counting", "until_signal plain", "alone stale_stack")
    recording, answers = record(server_image(), *requests)
    assert all(answers)
    assert count_of(MOMENT, recording)
    assert_faithful(recording)


def test_the_server_sees_the_fixed_processor():
    requests = ("alone features", "alone cache_and_state_sizes", "alone core_number")
    _, answers = record(server_image(), *requests)
    assert answers == [0x306C3 << 32 | 7 << 16 | 0x129, 8 << 20 << 32 | 11008, 0]


@pytest.mark.corpus
def test_random_words_follow_from_the_recorded_seed():
    (recording, first), (_, second) = (record(server_image(), *INSTRUCTIONS) for _ in range(2))
    assert not {*first} & {*second}
    events = [
        (kind, value[:-1] + bytes([value[-1] ^ 1]) if kind == BOOT else value)
        for kind, value in recording.events()
    ]
    assert not recording.replay(events=events).faithful


@pytest.mark.corpus
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-Os -static"])
@pytest.mark.parametrize("spin", [*SPINS, *LONG_SPINS])
def test_each_spin(spin, flags):
    recording, _ = record(server_image(*flags.split()), spin, spin, "alone stale_stack")
    assert_faithful(recording)


@pytest.mark.corpus
@pytest.mark.parametrize("seed", range(int(os.environ.get("AUDIT_ROUNDS", "10"))))
def test_spins_and_instructions_in_any_order(seed):
    chance = random.Random(seed)
    requests = chance.choices([*SPINS, *INSTRUCTIONS, "alone stale_stack"], k=12)
    recording, _ = record(server_image(chance.choice(["-O0", "-O2"])), *requests)
    assert_faithful(recording)


@pytest.mark.corpus
def test_an_sgx1_image():
    image = build_image(server_program(), "--sgx1", manifest=MANIFEST)
    recording, _ = record(image, *INSTRUCTIONS, "until_flag counting", "until_signal counting")
    assert count_of(MOMENT, recording)
    assert_faithful(recording)


@pytest.mark.corpus
@pytest.mark.skipif("ospke" not in Path("/proc/cpuinfo").read_text(), reason="no protection keys")
def test_the_server_cannot_read_a_search_in_memory_that_it_has_not_used_yet():
    recording, _ = record(server_image(), *["until_flag near_filter"] * 3)
    assert count_of(MOMENT, recording)
    assert_faithful(recording)


@pytest.mark.corpus
def test_a_yield_point_saves_most_searches():
    recording, _ = record(server_image(), "alone ping_pong")
    assert count_of(YIELD, recording) >= 600
    assert 0 < count_of(MOMENT, recording) // 2 < 30


@pytest.mark.corpus
def test_sigterm_ends_an_endless_loop():
    with Run(server_image()) as recording:
        client = recording.connect()
        client.send(b"alone for_ever\n")
        while not count_of(BUSY, recording):
            time.sleep(0.1)
    assert recording.server.returncode == -signal.SIGTERM
    assert_faithful(recording)


@pytest.mark.corpus
def test_a_go_server_that_preempts_by_signals():
    program = scratch_folder() / "server"
    source = PROGRAMS / "audit/spinning_server.go"
    run("go", "build", "-o", program, source, env={"CGO_ENABLED": "0"}, timeout=300).succeeded()
    image = build_image(program, manifest=f'{MANIFEST}arguments.fixed = ["127.0.0.1:7000"]')
    recording, _ = record(image, *["race"] * 3)
    assert count_of(MOMENT, recording)
    assert_faithful(recording)


@functools.cache
def preempted_run():
    return record(server_image("-O2", "-no-pie"), "until_flag counting")[0]


def replay_with_moment(field, change):
    events = preempted_run().events()
    index = next(index for index, (kind, _) in enumerate(events) if kind == MOMENT)
    fields = list(MOMENT_START.unpack_from(events[index][1]))
    fields[field] = change(fields[field])
    events[index] = MOMENT, MOMENT_START.pack(*fields) + events[index][1][MOMENT_START.size :]
    return preempted_run().replay(events=events)


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        (0, 0, "does not reach the point"),
        (1, 0, "not the server's"),
        (1, 0x400000000, "not the server's"),
        (1, 0x7FFFFFFF0000, "not the server's"),
        (3, 33, "too large"),
        (4, 1 << 61, "too large"),
        (4, 1000, "wrong size"),
        (5, 0x7FFFFFFF0000, "not the server's"),
    ],
)
def test_an_impossible_moment_is_an_alarm(field, value, cause):
    verdict = replay_with_moment(field, lambda _: value)
    assert not verdict.faithful
    assert cause in verdict.cause


@pytest.mark.corpus
@pytest.mark.parametrize("field", [1, 2], ids=["within an instruction", "another checksum"])
def test_a_moment_that_never_comes_changes_nothing_and_is_given_up(field):
    """A patch one byte into the loop's load would crash the server, and so end the replay."""
    with pytest.raises(SgxRewriteError, match="cannot tell"):
        replay_with_moment(field, lambda value: value + 1)


@pytest.mark.corpus
def test_what_cannot_be_recorded_is_warned_of():
    assert unrecorded_instructions(server_image()) == []
    program = assemble(function("_start", "ret; lost: rdrand eax; ret"))
    image = build_image(program, manifest=f"{MANIFEST}code.generated = true")
    generated, unproven = unrecorded_instructions(image)
    assert "in generated code is not recorded" in generated
    assert f"the rdrand at {symbols(program)['lost']:#x} is not proven" in unproven
