"""Recording and replaying a server, with a stand-in for the observer."""

import errno
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sgxrewrite import SgxRewriteError
from sgxrewrite.operations.auditing.replay import replay
from sgxrewrite.operations.auditing.server import require_auditable
from support import scratch_folder
from support.journal import contents, first_run, home, journal_image, mirrored_home, replaced, talk
from support.replaying import (
    CHANGE,
    CLOCK,
    CONNECTION,
    FILE,
    INPUT,
    OUTPUT,
    READ,
    TURN,
    WRITE,
    Run,
    encode_events,
    encode_records,
)

REQUESTS = ("add 3", "facts", "list", "fill 300000", "relay 200000", "save copy", "show copy")


@pytest.fixture(scope="module")
def short_run():
    with first_run() as run, run.connect() as first, run.connect() as second:
        assert [first.ask("add 5"), second.ask("add 70"), first.ask("add 0")] == ["5", "75", "75"]
    return run


def test_a_threaded_server_replays_and_leaves_the_same_files():
    with first_run() as run, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(talk, [run] * 4, [REQUESTS * 2] * 4))
        assert talk(run, ["wait", "add 0", "list"]) == ["1 0 1 1 0", "24", ". .. copy journal "]
    assert {(len(each[3]), each[4]) for each in answers} == {(300000, "200000")}
    assert (run.server.returncode, run.messages) == (0, "")
    verdict = run.replay(root := scratch_folder())
    assert (verdict.faithful, verdict.cause, verdict.records) == (True, "", len(run.records))
    assert contents(mirrored_home(root)) == contents(home())
    assert "stopped" in contents(home())


def test_a_client_may_be_left_waiting_when_the_server_stops_listening():
    with first_run() as run, run.connect() as first:
        first.ask("hold")
        with run.connect() as last, run.connect() as waiting:
            assert [last.ask("add 1"), first.ask("unlisten")] == ["1", "0"]
            assert waiting.receive_until() == b""
        assert first.ask("add 1") == "2"
    assert run.replay().cause == ""


def test_a_duplicate_of_an_epoll_is_the_same_and_files_have_no_holes():
    with first_run() as run:
        assert talk(run, ["twin", "add 1", "hole"]) == ["1", "1", str(errno.EINVAL)]
    assert run.replay().cause == ""


def test_what_cannot_be_replayed_is_refused_with_the_reason():
    with first_run() as run:
        assert talk(run, ["fork", "dial", "add 1"]) == ["-1", "-1", "1"]
    assert "could not replay it: starting another process" in run.messages
    assert "could not replay it: an outgoing connection" in run.messages
    assert run.replay().faithful


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("line", "cause"),
    [("memory.shared = true", "shared"), ('files.temporary = ["/tmp/own/"]', "stays secret")],
)
def test_an_image_that_cannot_be_replayed_is_refused_at_the_start(line, cause):
    with pytest.raises(SgxRewriteError, match=cause):
        require_auditable(journal_image(line))


def test_the_verdict_has_the_place_of_a_changed_response(short_run):
    verdict = short_run.replay(
        records=replaced(short_run.records, (OUTPUT, 1, b"75\n"), [(OUTPUT, 1, b"76\n")])
    )
    assert not verdict.faithful
    assert (verdict.connection, verdict.input_offset, verdict.output_offset) == (1, 12, 3)


def test_a_request_cannot_be_served_before_a_response_that_came_first(short_run):
    """The advice still fits each connection by itself, but the second client had its 75 before
    the first had sent its 5."""
    records = replaced(short_run.records, (INPUT, 1, b"add 5\n"), [])
    records = replaced(records, (OUTPUT, 1, b"5\n"), [])
    late = [(OUTPUT, 2, b"75\n"), (INPUT, 1, b"add 5\n"), (OUTPUT, 1, b"5\n")]
    verdict = short_run.replay(records=replaced(records, late[0], late))
    assert (verdict.faithful, verdict.connection) == (False, 2)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ((READ, 7), (READ, 0), "the trace has a response"),
        ((READ, 7), (READ, 8), "the trace has a response"),
        ((READ, 7), (READ, -errno.EIO), "impossible result"),
        ((WRITE, 2), (WRITE, -errno.EPIPE), "the trace has a response"),
        ((FILE, 2), (FILE, -errno.ENOSPC), "the files differ: write"),
        ((CONNECTION, 2), (CONNECTION, 1), "as another"),
        ((TURN, 1), (TURN, 9), "does not exist"),
    ],
)
def test_advice_cannot_hide_or_invent(short_run, old, new, cause):
    verdict = short_run.replay(events=replaced(short_run.events(), old, [new]))
    assert not verdict.faithful
    assert cause in verdict.cause


def test_the_clock_cannot_step_back():
    with first_run() as run:
        talk(run, ["facts"])
    events = [(kind, -1 if kind == CLOCK else value) for kind, value in run.events()]
    assert "sets the clock back" in run.replay(events=events).cause


def test_cut_advice_is_no_kill_if_the_trace_goes_on(short_run):
    events = short_run.events()
    verdict = short_run.replay(events=events[: events.index((READ, 7))])
    assert (verdict.faithful, verdict.connection) == (False, 2)


@pytest.mark.parametrize("journal", [b"5\n", b"5\n70\n", b"5\n71\n"])
def test_the_next_run_settles_a_write_in_doubt(short_run, journal):
    events, records = short_run.events(), short_run.records
    events = events[: events.index((FILE, 3), events.index((READ, 7)))]
    assert events[-1] == (CHANGE, 0)
    records = records[: records.index((OUTPUT, 2, b"75\n"))]
    killed = short_run.replay(root := scratch_folder(), events=events, records=records)
    assert killed.faithful
    assert contents(mirrored_home(root)) == {"journal": b"5\n"}

    with first_run(journal=journal) as second:
        talk(second, ["add 1"])
    verdict = second.replay(root, doubt=killed.doubt)
    assert verdict.faithful == (b"71" not in journal)
    assert verdict.faithful or f"{home()}/journal was 5 bytes" in verdict.cause


def test_a_replay_follows_a_run_that_goes_on():
    is_over = threading.Event()

    def growing():
        done = 0
        while not is_over.wait(0.005) or done < len(run.records):
            records = run.records[done:]
            done += len(records)
            yield from encode_records(records)

    with ThreadPoolExecutor(1) as pool:
        try:
            with first_run() as run:
                following = pool.submit(replay, run.image, run.advice, growing(), scratch_folder())
                for _ in range(8):
                    talk(run, ["add 1", "facts"])
                    time.sleep(0.04)
        finally:
            is_over.set()
    assert (following.result().cause, following.result().records) == ("", len(run.records))


@pytest.mark.corpus
def test_killed_runs_raise_no_false_alarm():
    chance, root, doubt = random.Random(1), scratch_folder(), None
    for number in range(40):
        with Run(journal_image()) if number else first_run() as run, ThreadPoolExecutor(6) as pool:
            requests = [[*chance.choices(REQUESTS, k=30), *["add 1"] * 300] for _ in range(6)]
            pool.map(talk, [run] * 6, requests)
            time.sleep(chance.uniform(0, 0.3))
            run.server.kill()
        verdict = run.replay(root, doubt=doubt)
        assert (verdict.faithful, verdict.cause) == (True, "")
        doubt = verdict.doubt


@pytest.mark.corpus
@pytest.mark.parametrize("seed", range(4))
def test_damaged_advice_gets_a_verdict(seed):
    """Never a crash or a hang. If it passes, the server has answered and stored the same."""
    with first_run() as run:
        talk(run, ["add 1", "wait", "relay 9000", "save copy", "list", "show copy", "add 2"])
    chance, alarms = random.Random(seed), 0
    for _ in range(50):
        events = run.events()
        at = chance.randrange(len(events))
        if chance.random() < 0.5:
            value = chance.choice((0, 1, -1, -11, -512, 1 << 31, 1 << 62, chance.randrange(99)))
            events[at : at + chance.randrange(2)] = [(events[at][0], value)] * chance.randrange(3)
        else:
            data = bytearray(encode_events(events))
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(4)] = chance.randbytes(chance.randrange(12))
            events = bytes(data)
        verdict = run.replay(root := scratch_folder(), events=events)
        alarms += not verdict.faithful
        assert verdict.cause or contents(mirrored_home(root))["journal"] == b"1\n2\n"
    assert alarms > 10
