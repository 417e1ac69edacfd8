"""Advice that fits a false response or a false file, by a way that no honest run has."""

import bisect
import errno
import os
import struct

import pytest

from support import scratch_folder
from support.journal import contents, first_run, home, mirrored_home, replaced, talk
from support.replaying import (
    BOOT,
    BROKEN,
    CHANGE,
    FILE,
    INPUT,
    MOMENT,
    OUTPUT,
    OUTPUT_END,
    READ,
    WRITE,
)
from support.server_example import await_truth

HOSTS_DIRECTORY = 'working_directory = "."'


def until_last(items, kind):
    """Up to and with the last such item, or of that kind, as if a kill had come there."""
    return items[: 1 + max(at for at, item in enumerate(items) if kind in (item, item[0]))]


@pytest.fixture(scope="module")
def measured_run():
    with first_run() as run, run.connect() as client:
        assert [client.ask("measure"), client.ask("abc")] == ["", "4  4"]
    return run


@pytest.mark.parametrize(("waiting", "size"), [(4, 4), (0, 4), (4, 2), (4, -errno.EAGAIN)])
def test_input_that_the_server_was_shown_stays_there(measured_run, waiting, size):
    events = until_last(measured_run.events(), WRITE)
    at = events.index((READ, 4))
    events[events.index((READ, 4), at + 1)] = READ, size
    events[at] = READ, waiting
    records = until_last(measured_run.records, INPUT)
    answer = f"{waiting} {max(size, -1):2}\n".encode()
    verdict = measured_run.replay(events=events, records=[*records, (OUTPUT, 1, answer)])
    assert verdict.faithful == (waiting == size)


@pytest.mark.parametrize(("sizes", "is_honest"), [((1, 1, 0), True), ((1, 0, 1), False)])
def test_no_input_follows_its_end(sizes, is_honest):
    with first_run() as run:
        with run.connect() as client:
            client.ask("sip")
            client.send(b"abc")
        await_truth(lambda: contents(home())["journal"] == b"1\n" * 3)
    left = iter(sizes)
    events = until_last(run.events(), (FILE, 2))
    events = [(READ, next(left)) if it == (READ, 1) else it for it in events]
    records = replaced(run.records, (INPUT, 1, b"abc"), [(INPUT, 1, b"ab")])
    assert records[-1][0] == BROKEN
    assert run.replay(events=events, records=records).faithful == is_honest


@pytest.mark.parametrize("result", [3, -errno.EAGAIN])
def test_a_write_to_an_empty_socket_is_not_cut(measured_run, result):
    """A server that does not look at the result would give a part of its answer."""
    events = [*until_last(measured_run.events(), WRITE)[:-1], (WRITE, result)]
    records = until_last(measured_run.records, INPUT)
    assert "impossible result" in measured_run.replay(events=events, records=records).cause


def test_small_writes_fill_a_socket():
    with first_run() as run, run.connect() as client:
        client.send(b"drip 3000\n")
        await_truth(lambda: (WRITE, -errno.EAGAIN) in run.events())
        assert len(client.receive_until(b"\n")) == 3000
    assert run.replay().cause == ""


@pytest.mark.parametrize(
    ("last_event", "given", "is_honest"),
    [
        (WRITE, b"4  4\n", True),
        (WRITE, b"4", False),
        (WRITE, b"", False),
        (CHANGE, b"4  4\n", True),
        (CHANGE, b"4", False),
        (CHANGE, b"", True),
    ],
)
def test_a_kill_cuts_no_short_response(measured_run, last_event, given, is_honest):
    """The client would take the end of the connection for the end of the response."""
    events = until_last(until_last(measured_run.events(), WRITE), last_event)
    records = [*until_last(measured_run.records, INPUT), (OUTPUT, 1, given), (OUTPUT_END, 1, b"")]
    assert measured_run.replay(events=events, records=records).faithful == is_honest


@pytest.mark.parametrize("content", [b"1\n", b"21\n"])
def test_a_file_that_is_changed_or_rolled_back_during_a_run_is_caught(content):
    with first_run() as run, run.connect() as client:
        for request in ("add 1", "save copy", "add 10", "save copy"):
            client.ask(request)
        (home() / "copy").write_bytes(content)
        assert client.ask("show copy") == content.decode().strip()
    assert not run.replay().faithful


@pytest.mark.parametrize("more", ["", pytest.param(HOSTS_DIRECTORY, marks=pytest.mark.corpus)])
def test_the_working_directory_adds_nothing_to_the_files(more):
    with first_run(more) as run:
        assert talk(run, ["list"]) == [". .. journal "]
    honest = run.replay()
    assert (honest.faithful, honest.start.directory) == (True, os.getcwd() if more else "/")
    for directory in (f"/{home()}/new", f"/tmp/..{home()}/new", f"{home()}/new"[1:]):
        ways = [directory[:at] for at, it in enumerate(f"{directory}/") if it == "/" and at]
        files = run.start().files | dict.fromkeys([*ways, f"{home()}/new"], "a directory")
        verdict = run.replay(root := scratch_folder(), directory=directory, files=files)
        assert not verdict.faithful
        assert not (mirrored_home(root) / "new").exists()


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ({"directory": "/a" * 100_000}, "is damaged"),
        ({"is_root": [[]]}, "is damaged"),
        ({"arguments": ["a" * 200_000]}, "more arguments"),
    ],
)
def test_a_start_that_no_run_has_is_an_alarm(measured_run, start, cause):
    assert cause in measured_run.replay(**start).cause


def test_the_umask_cannot_lock_the_server_out_of_its_files(measured_run):
    events = measured_run.events()
    boot = next(value for kind, value in events if kind == BOOT)
    changed = boot[:40] + struct.pack("<Q", 0o777) + boot[48:]
    events = replaced(events, (BOOT, boot), [(BOOT, changed)])
    assert measured_run.replay(root := scratch_folder(), events=events).faithful
    assert os.stat(mirrored_home(root) / "journal").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("how", "files", "is_honest"),
    [
        ("exchange", {"journal": b"3\n", "copy": b"1\n2\n"}, True),
        pytest.param("exchange", {"journal": b"3\n"}, False, marks=pytest.mark.corpus),
        ("rename", {"journal": b"3\n"}, False),
        pytest.param("truncate", {"journal": b"", "copy": b"3\n"}, False, marks=pytest.mark.corpus),
        pytest.param("rmdir", {"copy": b"3\n"}, False, marks=pytest.mark.corpus),
    ],
)
def test_a_change_in_doubt_does_only_what_the_call_would(how, files, is_honest):
    with first_run() as run, run.connect() as client:
        for request in ("add 1", "add 2", "save copy", f"change {how}"):
            client.ask(request)
    events = until_last(until_last(until_last(run.events(), WRITE), FILE), CHANGE)
    records = until_last(run.records, INPUT)
    killed = run.replay(root := scratch_folder(), events=events, records=records)
    assert killed.faithful
    assert contents(mirrored_home(root)) == {"journal": b"1\n2\n", "copy": b"3\n"}
    with first_run(**files) as second:
        talk(second, ["add 0"])
    assert second.replay(root, doubt=killed.doubt).faithful == is_honest


@pytest.mark.corpus
def test_a_patch_for_a_moment_that_never_comes_reaches_no_response():
    """The moment's address is in data, and the advice ends before the next stretch begins."""
    with first_run() as run, run.connect() as client:
        address, text = client.ask("look_up").split()
    assert text == "PPPPPPPP"
    events, records = until_last(run.events(), WRITE), until_last(run.records, INPUT)
    at = events.index((READ, len("look_up\n"))) + 1

    def replay(stretch, answer):
        moment = struct.pack("<2Q", stretch, int(address, 16)).ljust(6 * 8 + 32 * 16, b"\0")
        forged = [*events[:at], (MOMENT, moment), (MOMENT, b""), *events[at:]]
        return run.replay(events=forged, records=[*records, (OUTPUT, 1, answer)])

    honest = f"{address} {text}\n".encode()
    last = bisect.bisect(range(1024), False, key=lambda it: replay(it, honest).faithful) - 1
    patched = f"{address} ".encode() + replay(last, honest).produced
    assert last > 0
    assert not replay(last, patched).faithful


def test_a_long_response_is_compared_as_it_is_made():
    """Otherwise the replay would hold all of it in memory."""
    with first_run() as run, run.connect() as client:
        client.send(b"fill 6000000\nadd 1\n")
        assert [len(client.receive_until(b"\n")) for _ in range(2)] == [6000000, 1]
    assert run.replay().faithful
    first = next(it for it in run.records if it[0] == OUTPUT)
    records = replaced(run.records, first, [(OUTPUT, 1, b"y" + first[2][1:])])
    assert not run.replay(root := scratch_folder(), records=records).faithful
    assert contents(mirrored_home(root)) == {"journal": b""}
