"""From clients to the verdict: honest hosts pass, and each way to cheat is caught."""

import contextlib
import itertools
import json
import os
import queue
import random
import shutil
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sgxrewrite
from sgxrewrite.operations.auditing.advice import HEADER
from sgxrewrite.operations.auditing.server import start_recording
from support import TIME_LIMIT, error_line, invoke, scratch_folder, traces
from support.auditing import VICTIMS, Audit, Client, ask, kill, notes_image, relayed, write_memory
from support.replaying import SIGNAL, encode_events


@pytest.fixture
def audit():
    with Audit(*notes_image()) as it:
        yield it


@pytest.fixture(scope="module")
def two_runs():
    """The first is killed, and the second answers from its journal."""
    with Audit(*notes_image()) as audit:
        recording = audit.record()
        assert ask(recording, "set a apple", "get a", "set b berry", "get c")[1] == "is apple"
        kill(recording, "group")
        with audit.record() as recording:
            assert ask(recording, "get b", "set b bean") == ["is berry", "change 3"]
    return audit.evidence


@pytest.fixture
def evidence(two_runs):
    return two_runs.copy()


def alarm_of(evidence, **options):
    report = evidence.verify(**options)
    assert not report.faithful
    return report.alarm


def test_verified_runs_are_not_replayed_and_their_logs_may_go(evidence):
    report = json.loads(invoke(*evidence.arguments(), "--json").succeeded().stdout)
    assert (report["faithful"], report["alarm"]) == (True, None)
    assert [(it["ended"], it["requests"]) for it in report["runs"]] == [(False, 4), (True, 2)]
    assert "it was cut off" in report["runs"][0]["host_word"][0]
    [journal] = evidence.store.glob("verified/*/**/journal")
    assert journal.read_text() == "a apple\nb berry\nb bean\n"
    shutil.rmtree(evidence.log / "000001")
    again = evidence.verify()
    assert (again.faithful, again.runs, again.verified_before) == (True, (), 2)
    os.truncate(evidence.log / "000002" / "trace", 100)
    assert "its trace is cut" in alarm_of(evidence).cause


def test_a_run_starts_from_the_last_ones_files_even_if_the_log_lists_it_late(evidence, monkeypatch):
    monkeypatch.setattr("sgxrewrite.operations.auditing.run_feed.runs_in", lambda _: [1])
    assert evidence.verify().faithful


def test_advice_that_ends_before_the_server_does_is_reported_as_a_kill(evidence):
    """The host may so drop all that a server writes as it stops."""
    assert not any("killed" in it for it in evidence.copy().verify().runs[1].host_word)
    path = evidence.log / "000002" / "advice"
    advice = bytearray(path.read_bytes())
    *front, _ = HEADER.unpack_from(advice)
    sigterm = encode_events([(SIGNAL, struct.pack("<i28x", signal.SIGTERM))])[:6]
    HEADER.pack_into(advice, 0, *front, advice.rindex(sigterm))
    path.write_bytes(advice)
    report = evidence.verify()
    assert (report.faithful, report.runs[1].ended) == (True, True)
    assert "its server was killed" in report.runs[1].host_word[0]


def changed(groups, at):
    groups[at] = groups[at].replace(b"apple", b"lemon")


def swapped(groups, at):
    groups[at - 1], groups[at] = groups[at], groups[at - 1]


EDITS = {
    "changed": changed,
    "dropped": lambda groups, at: groups.pop(at),
    "repeated": lambda groups, at: groups.insert(at, groups[at]),
    "reordered": swapped,
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("message", [b"set a apple\n", b"is apple\n"])
def test_an_edit_of_the_trace_is_caught(evidence, edit, message):
    path = evidence.log / "000001" / "trace"
    trace = path.read_bytes()
    groups = traces.groups_of(trace)
    [at] = (index for index, group in enumerate(groups) if message in group)
    EDITS[edit](groups, at)
    path.write_bytes(trace[: traces.HEADER_SIZE] + b"".join(groups))
    assert path.read_bytes() != trace
    alarm = alarm_of(evidence)
    assert (alarm.run, alarm.kind) == (1, "log")
    assert "is not the one that the observer wrote there" in alarm.cause


def cut_last_group(first, _):
    trace = (first / "trace").read_bytes()
    last = max(trace.rfind(it) for it in traces.groups_of(trace) if b"is \n" in it)
    os.truncate(first / "trace", last)


def swap_runs(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def pipe_for_advice(first, _):
    (first / "advice").unlink()
    os.mkfifo(first / "advice")


LOG_FAULTS = {
    "its trace is cut": cut_last_group,
    "the log lacks its trace": lambda first, _: shutil.rmtree(first),
    "the log lacks its advice": lambda first, _: (first / "advice").unlink(),
    "advice is not a regular file": pipe_for_advice,
    "holds the trace of run 2": swap_runs,
    "the witness does not": lambda first, _: shutil.copytree(first, first.with_name("000003")),
}


@pytest.mark.parametrize("cause", LOG_FAULTS)
def test_a_cut_missing_swapped_or_repeated_run_is_caught(evidence, cause):
    LOG_FAULTS[cause](evidence.log / "000001", evidence.log / "000002")
    outcome = invoke(*evidence.arguments())
    assert outcome.status == 1
    assert outcome.stdout.startswith(b"NOT FAITHFUL: run ") and cause.encode() in outcome.stdout


def test_what_cannot_be_told_is_no_verdict(evidence):
    for option, value in (("--log", "missing"), ("--store", evidence.log), ("--state", "missing")):
        error_line(invoke(*evidence.arguments(), option, value), status=2)
    error_line(invoke("audit", "verify", __file__, *evidence.arguments()[3:]), status=2)


@pytest.mark.corpus
def test_a_run_whose_server_never_started_is_no_gap(audit):
    os.mkfifo(audit.data / "pipe")
    with pytest.raises(sgxrewrite.SgxRewriteError, match="no replay could have it"):
        audit.record()
    (audit.data / "pipe").unlink()
    assert "its server did not start" in audit.evidence.verify().runs[0].host_word
    shutil.rmtree(audit.evidence.log / "000001")
    with audit.record() as recording:
        ask(recording, "set a 1")
    assert [run.number for run in audit.evidence.verify().runs] == [2]


@pytest.mark.corpus
def test_a_run_whose_server_never_started_hands_on_the_first_files(audit):
    state = scratch_folder()
    (state / audit.data.relative_to("/")).mkdir(parents=True)
    (state / audit.data.relative_to("/") / "journal").write_text("a apple\n")
    os.mkfifo(audit.data / "pipe")
    with pytest.raises(sgxrewrite.SgxRewriteError, match="no replay could have it"):
        audit.record()
    (audit.data / "pipe").unlink()
    assert audit.evidence.verify(state=state).faithful
    with audit.record() as recording:
        assert ask(recording, "get a") == ["is"]
    assert "journal was absent" in alarm_of(audit.evidence).cause


@pytest.mark.corpus
def test_the_files_that_the_server_began_with_matter(audit):
    (audit.data / "journal").write_text("a apple\n")
    state = scratch_folder()
    copy = shutil.copytree(audit.data, state / audit.data.relative_to("/"))
    with audit.record() as recording:
        assert ask(recording, "get a", "set a apricot") == ["is apple", "change 2"]
    assert "journal" in alarm_of(audit.evidence).cause
    assert [len(audit.evidence.verify(state=state).runs) for _ in range(2)] == [1, 0]
    assert (copy / "journal").read_text() == "a apple\n"
    (copy / "journal").write_text("a acorn\n")
    assert "journal" in alarm_of(audit.evidence, state=state).cause


@pytest.mark.corpus
def test_changed_memory_is_caught_at_the_first_request_that_shows_it(audit):
    with audit.record() as recording:
        ask(recording, "roll")
        with Client(recording) as client:
            client.ask("set a 100")
            write_memory(recording, int(client.ask("where a"), 16), b"9")
            assert [client.ask("get a") for _ in range(2)] == ["is 900"] * 2
    alarm = alarm_of(audit.evidence)
    assert (alarm.run, alarm.connection, alarm.request_number, alarm.request_offset) == (
        1,
        2,
        3,
        18,
    )
    assert (alarm.request, alarm.expected, alarm.given) == (
        r'"get a\n"',
        r'"is 100\n"',
        r'"is 900\n"',
    )


@pytest.mark.corpus
@pytest.mark.parametrize("victim", [None, "server"])
@pytest.mark.parametrize("journal", ["a 1\na 3\n", "a 1\n", ""])
def test_a_changed_or_rolled_back_file_is_caught(audit, victim, journal):
    with audit.record() as recording:
        ask(recording, "set a 1", "set a 2")
        if victim:
            kill(recording, victim)
    (audit.data / "journal").write_text(journal)
    with audit.record() as recording:
        assert ask(recording, "get a") != ["is 2"]
    alarm = alarm_of(audit.evidence)
    assert (alarm.run, alarm.kind) == (2, "replay") and "journal" in alarm.cause


@pytest.mark.corpus
def test_another_binary_is_caught(audit, monkeypatch):
    other, _ = notes_image('-DGOT="was"')
    with pytest.raises(sgxrewrite.SgxRewriteError, match="it observes another image"):
        audit.record(other)
    monkeypatch.setattr(
        "sgxrewrite.operations.auditing.recording.start_recording",
        lambda _, *rest, **more: start_recording(other, *rest, **more),
    )
    with audit.record() as recording:  # behind the right observer
        assert ask(recording, "set a 1", "get a")[1] == "was 1"
    assert alarm_of(audit.evidence).kind == "replay"
    audit.evidence.image = other
    assert alarm_of(audit.evidence).kind == "image"


REQUESTS = ["set a 1", "set a 2", "get a"]
# Each turns the three lines that should pass into those that do.
CHEATS = {
    "changed": lambda lines: [lines[0], lines[1].replace(b"2", b"7"), lines[2]],
    "dropped": lambda lines: [lines[0], lines[2]],
    "repeated": lambda lines: [lines[0], lines[1], lines[1], lines[2]],
    "reordered": lambda lines: [lines[1], lines[0], lines[2]],
}


@pytest.mark.corpus
@pytest.mark.parametrize("cheat", CHEATS)
@pytest.mark.parametrize("side", ["requests", "responses"])
def test_a_relay_that_cheats_is_caught(audit, cheat, side):
    def passed(lines, which):
        return CHEATS[cheat](lines) if which == side else lines

    def relay(accept):
        observer, server = accept()
        requests = passed([observer.readline() for _ in REQUESTS], "requests")
        server.write(b"".join(requests))
        observer.write(b"".join(passed([server.readline() for _ in requests], "responses")))

    with audit.record() as recording, relayed(recording, relay), Client(recording) as client:
        answers = client.ask("\n".join(REQUESTS), len(CHEATS[cheat]([b""] * 3)))
    assert answers != "change 1\nchange 2\nis 2"
    alarm = alarm_of(audit.evidence)
    assert (alarm.kind, alarm.connection, alarm.request_number) == ("replay", 1, 1)


@pytest.mark.corpus
def test_advice_that_fits_a_stale_read_is_caught(audit):
    """The server gets the read first. All bytes then agree with the trace: only the order lies."""

    def relay(accept):
        writer, to_writer = accept()
        held = writer.readline()
        writer.write(b"change 1\n")
        reader, to_reader = accept()
        to_reader.write(reader.readline())
        stale = to_reader.readline()
        to_writer.write(held)
        assert to_writer.readline() == b"change 1\n"
        reader.write(stale)

    with audit.record() as recording, relayed(recording, relay), Client(recording) as writer:
        assert writer.ask("set a 1") == "change 1"
        assert ask(recording, "get a") == ["is"]
    alarm = alarm_of(audit.evidence)
    assert (alarm.connection, alarm.request) == (1, r'"set a 1\n"')
    assert "a response that the server has not given" in alarm.cause


@pytest.mark.corpus
def test_no_damage_to_the_advice_stops_the_verifier(two_runs):
    chance, alarms = random.Random(1), 0
    for _ in range(150):
        evidence = two_runs.copy()
        path = evidence.log / "000002" / "advice"
        advice = bytearray(path.read_bytes())
        at = chance.randrange(chance.choice((64, len(advice), len(advice))))
        advice[at : at + chance.choice((1, 1, 8, len(advice)))] = chance.randbytes(1)
        path.write_bytes(advice)
        alarms += not evidence.verify().faithful
    assert alarms > 50


@pytest.mark.corpus
def test_a_growing_log_is_followed_across_a_kill_up_to_an_alarm(audit):
    passed = queue.Queue()
    with ThreadPoolExecutor() as pool:
        following = pool.submit(audit.evidence.verify, follow=True, on_run=passed.put)
        recording = audit.record()
        ask(recording, "set a 1")
        kill(recording, "group")
        with audit.record() as recording, Client(recording) as client:
            assert passed.get(timeout=TIME_LIMIT).number == 1
            write_memory(recording, int(client.ask("where a"), 16), b"2")
            assert client.ask("get a") == "is 2"
            alarm = following.result(TIME_LIMIT).alarm  # while the run goes on
    assert (alarm.run, alarm.request_number) == (2, 2)


@pytest.mark.corpus
def test_a_followed_log_may_not_stay_behind_the_witness(evidence):
    cut_last_group(evidence.log / "000001", None)
    assert "its trace is cut" in alarm_of(evidence, follow=True, patience=1).cause


@contextlib.contextmanager
def busy_clients(recording, seed, count=6):
    """Each has had an answer when the block begins."""
    stopping, answered = threading.Event(), threading.Semaphore(0)

    def work(chance):
        with contextlib.suppress(OSError):
            while not stopping.is_set():
                with Client(recording) as client:
                    for _ in range(chance.randrange(1, 40)):
                        key = chance.randrange(20)
                        choices = (f"set {key} {chance.random()}", f"get {key}", "roll")
                        requests = chance.choices(choices, k=chance.randrange(1, 4))
                        client.ask("\n".join(requests), chance.randint(1, len(requests)))
                    answered.release()

    with ThreadPoolExecutor(count) as pool:
        clients = [pool.submit(work, random.Random(f"{seed} {it}")) for it in range(count)]
        try:
            assert all(answered.acquire(timeout=TIME_LIMIT) for _ in clients)
            yield
        finally:
            stopping.set()
    for client in clients:
        client.result()


@pytest.mark.corpus
def test_a_run_is_verified_while_it_goes_on(audit):
    with ThreadPoolExecutor() as pool:
        with audit.record() as recording, busy_clients(recording, 0):
            for _ in range(3):
                report = audit.evidence.verify()
                assert (report.alarm, report.runs[0].ended) == (None, False)
            following = pool.submit(audit.evidence.verify, follow=True)
            time.sleep(2)
        report = following.result(TIME_LIMIT)
    assert (report.alarm, report.runs[0].ended) == (None, True)


@pytest.mark.corpus
@pytest.mark.parametrize("series", range(10))
def test_ten_honest_recordings_raise_no_alarm(audit, series):
    """Half of them end in a kill, and all under load. Each starts from the last one's files."""
    chance = random.Random(series)
    endings = [None] * 5 + list(itertools.islice(itertools.cycle(VICTIMS), series, series + 5))
    chance.shuffle(endings)
    for number, victim in enumerate(endings, 1):
        with audit.record() as recording, busy_clients(recording, (series, number)):
            time.sleep(chance.uniform(0, 0.2))
            kill(recording, victim) if victim else recording.stop()
        if number == len(endings) or chance.random() < 0.4:
            report = audit.evidence.verify()
            assert (report.alarm, report.runs[-1].number) == (None, number)
            assert report.runs[-1].requests >= 6
