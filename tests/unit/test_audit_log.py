"""The reader of a log believes only what the observer wrote, and survives anything else."""

import io
import os
import random
import struct
import sys

import pytest

from fuzz import fuzz_audit_readers
from fuzz.fuzz_audit_log import ADVICE, BODIES, GROUPS, RUN, START, TRACE, WITNESSED, check, read
from sgxrewrite.operations.auditing.excerpts import with_request
from sgxrewrite.operations.auditing.log_folder import open_part
from sgxrewrite.operations.auditing.report import AuditAlarm, Unfaithful
from sgxrewrite.operations.auditing.trace import Record
from sgxrewrite.operations.auditing.trace_reader import TraceReader
from support import run, traces

WITNESSED_SIZE = len(TRACE) - len(traces.groups_of(TRACE)[-1])


def test_an_honest_trace_is_read_and_counted():
    reader, groups = read(TRACE)
    assert groups == [body[8:] for body in BODIES] and reader.ended
    tally = reader.tally
    assert (tally.connections, tally.requests, tally.unanswered) == (1, 3, 1)
    assert tally.procedure_calls == 1


def test_a_cut_is_an_alarm_only_before_the_witnessed_head():
    for size in range(WITNESSED_SIZE):
        with pytest.raises(Unfaithful, match=r"is cut|does not begin with a header"):
            read(TRACE[:size])
    for size in range(WITNESSED_SIZE, len(TRACE)):
        assert read(TRACE[:size])[0].groups == 3


def test_every_witnessed_byte_is_checked():
    for at in range(WITNESSED_SIZE):
        with pytest.raises(Unfaithful):
            read(TRACE[:at] + bytes([TRACE[at] ^ 1]) + TRACE[at + 1 :])


def test_a_trace_can_grow_byte_by_byte():
    file = io.BytesIO(START)
    reader, groups = TraceReader(file, RUN, WITNESSED), []
    for byte in TRACE[len(START) :]:
        at = file.tell()
        file.seek(0, os.SEEK_END)
        file.write(bytes([byte]))
        file.seek(at)
        groups += iter(reader.next_group, None)
    assert groups == read(TRACE)[1]


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (TRACE + b"x", "goes on after the run's end"),
        (START + struct.pack("<II", 0xFFFFFFFF, 1), "larger than any"),
        (TRACE[:8] + b"\2" + TRACE[9:], "has version 2"),
        (traces.chained(START, BODIES, b"another key")[0], "not the one that the observer wrote"),
        (traces.chained(START, [BODIES[0]] * 3, RUN.key)[0], "the head that the witness has"),
        (traces.chained(START, [traces.encoded([(9, 1, b"")])], RUN.key)[0], "unknown kind 9"),
    ],
    ids=range(6),
)
def test_an_alarm_says_why(trace, cause):
    with pytest.raises(Unfaithful, match=cause):
        read(trace)


def test_the_fuzz_target_finds_nothing_in_seeded_changes():
    chance = random.Random(1)
    for _ in range(3000):
        data = bytearray(chance.choice((TRACE, ADVICE, *BODIES)))
        for _ in range(chance.randrange(3)):
            at, size = chance.randrange(len(data)), chance.choice((1, 1, 1, 4))
            data[at : at + size] = chance.randbytes(chance.choice((size, size, 0, 9)))
        check(bytes(data))


@pytest.mark.corpus
def test_the_fuzzer_of_the_replays_readers_finds_nothing_in_a_short_run(tmp_path):
    command = (sys.executable, fuzz_audit_readers.__file__, "-seed=1", "-runs=50000")
    assert b"Done 50000 runs" in run(*command, cwd=tmp_path).succeeded().stderr


def test_the_request_that_differs_is_quoted_safely():
    records = [Record(*it) for group in GROUPS for it in group]
    alarm = with_request(AuditAlarm(3, "replay", "", 1), records, 8, b"2" * 500)
    assert (alarm.request_number, alarm.request_offset) == (2, 6)
    assert (alarm.request, alarm.given) == (r'"get \x1b[2J\n"', r'"is \xff\n"')
    assert alarm.expected == f'"is {"2" * 117}"...'


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink(__file__, path)])
def test_only_a_regular_file_is_opened(make, tmp_path):
    (tmp_path / "000001").mkdir()
    make(tmp_path / "000001" / "trace")
    with pytest.raises(Unfaithful, match="000001/trace is not a regular file"):
        open_part(tmp_path, 1, "trace")
    (tmp_path / "000002").symlink_to("000001")
    with pytest.raises(Unfaithful, match="000002 is not a folder"):
        open_part(tmp_path, 2, "trace")
