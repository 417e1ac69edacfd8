"""Split libraries under audit, from the recording to the verdict."""

import contextlib
import functools
import os
import random
import signal
import socket
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from errno import EACCES

import pytest

import sgxrewrite
from sgxrewrite.operations.auditing import recording as recording_module
from support import error_line, invoke, run, scratch_folder
from support.ledger import SONAME, build_server, split_ledger, split_zlib
from support.observer import client_context, receive
from support.witness import Witness

pytestmark = pytest.mark.corpus

LEDGER_ADD = struct.pack("<I", 3)  # its place in ledger.edl
GREETING = f"{SONAME}\n".encode()
MALFORMED = 1
PATIENCE = 30


@functools.cache
def ledger_image():
    folder = scratch_folder()
    (folder / "note").write_text("measured")
    manifest = f'environment.fixed = {{ COLOUR = "green" }}\nfiles.trusted = ["{folder}/note"]'
    split_ledger(folder, manifest=manifest).succeeded()
    split_zlib(folder)
    build_server(folder).succeeded()
    return folder / "app.sgx"


class Audit(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.image, self.log, self.messages = ledger_image(), folder / "log", folder / "messages"
        self.witness = Witness()
        self.enter_context(self.witness.running("--image", self.image, "--allow-simulated"))

    def record(self, backend="sim"):
        owner = {"witness": self.witness.url, "ca": self.witness.ca}
        with self.messages.open("a") as output:
            self.recording = sgxrewrite.audit_record(
                self.image,
                log=self.log,
                listen="127.0.0.1:0",
                backend=backend,
                output=output,
                **owner,
            )
        return self.enter_context(self.recording)

    def client(self):
        """A function from a request to its answer, which is empty if none comes."""
        host, _, port = self.recording.address.rpartition(":")
        plain = socket.create_connection((host, int(port)), PATIENCE)
        link = self.enter_context(client_context().wrap_socket(plain))
        answers = self.enter_context(link.makefile())

        def ask(request):
            with contextlib.suppress(OSError):
                link.sendall(f"{request}\n".encode())
                return answers.readline().strip()
            return ""

        return ask

    def verify(self):
        return sgxrewrite.audit_verify(self.image, log=self.log, store=self.witness.store)

    def assert_faithful(self):
        report = self.verify()
        assert report.alarm is None
        return report


@pytest.fixture
def audit(tmp_path):
    with Audit(tmp_path) as audit:
        yield audit


def checksum(size):
    return str(zlib.crc32(bytes(at * at % 251 for at in range(size))))


def test_handles_state_and_threads_work_as_natively(audit, backend):
    with audit.record(backend):
        one, other = audit.client(), audit.client()
        assert [one("deposit 5"), other("deposit 7"), one("deposit 1")] == ["5", "7", "6"]
        assert [one("add 2"), other("add 3")] == ["2", "5"]
        # Each thread's slow destructor has run before the next thread asks.
        assert [one("threads") for _ in range(3)] == ["1"] * 3
        with ThreadPoolExecutor(2) as pool:
            assert sorted(pool.map(lambda ask: ask("meet"), (one, other))) == ["0", "1"]
    assert audit.assert_faithful().runs[0].procedure_calls >= 12


def test_the_systems_zlib_with_calls_larger_than_any_buffer_on_the_way(audit):
    with audit.record():
        ask = audit.client()
        for size in (1, 70_000, 3_000_000):
            assert ask(f"pack {size}") == checksum(size)
    audit.assert_faithful()


def test_the_library_gets_nothing_of_the_hosts(audit, tmp_path, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.setenv("SHAPE", "round")
    (tmp_path / "file").write_text("the host's")
    with audit.record():
        ask = audit.client()
        assert [ask("look COLOUR"), ask("look SHAPE")] == ["green", "unset"]
        assert ask(f"look {audit.image.parent}/note") == "measured"
        assert ask(f"look {tmp_path}/file") == "closed"
        assert ask("look 0") == "empty"
        # 3 and 4 are its sealed ends.
        assert {ask(f"look {number}") for number in range(5, 20)} == {"closed"}
        assert ask("dial") == str(EACCES)
    audit.assert_faithful()


def test_a_crash_of_the_library_ends_the_server_and_is_no_alarm(audit):
    recording, ask = audit.record(), audit.client()
    assert [ask("add 4"), ask("crash")] == ["4", ""]
    with pytest.raises(sgxrewrite.SgxRewriteError, match="status 125"):
        recording.wait(PATIENCE)
    assert f"{SONAME}: the library has ended" in audit.messages.read_text()
    with audit.record():
        assert audit.client()("add 1") == "1"
    assert len(audit.assert_faithful().runs) == 2


def chatter(ask, seed):
    choices, answered = random.Random(seed), 0
    while ask(choices.choice(["add 3", "deposit 2", "pack 20000", "pack 9", "threads"])):
        answered += 1
    return answered


@pytest.mark.parametrize("victim", ["_server", "_observer", None])
def test_no_false_alarm_under_concurrent_clients_and_kills(audit, victim):
    for seed in range(4):
        recording = audit.record()
        clients = [audit.client() for _ in range(6)]
        assert all(ask("pack 1") for ask in clients)
        with ThreadPoolExecutor(len(clients)) as pool:
            for index, ask in enumerate(clients):
                pool.submit(chatter, ask, 10 * seed + index)
            time.sleep(random.Random(seed).uniform(0.1, 0.6))
            if victim:
                os.kill(getattr(recording, victim).pid, signal.SIGKILL)
            with contextlib.suppress(sgxrewrite.SgxRewriteError):
                recording.stop()
    assert all(run.procedure_calls > 24 for run in audit.assert_faithful().runs)


class Line:
    """A stream to a library, as the host can open one."""

    def __init__(self, path, greeting):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.socket.sendall(greeting)
        self.number = receive(self.socket, 8)

    def call(self, request):
        send_message(self.socket, request)
        return receive_message(self.socket)


def send_message(stream, message):
    stream.sendall(struct.pack("<I", len(message)) + message)


def receive_message(stream):
    return receive(stream, int.from_bytes(receive(stream, 4), "little"))


class Meddler(contextlib.ExitStack):
    """A host between the server and the observer. `meddle` answers each call of ledger_add."""

    def __init__(self, folder, meddle):
        super().__init__()
        self.observer, self.meddle, self.lines, self.kept = folder / "real", meddle, [], None
        (folder / "procedures").rename(self.observer)
        self.listener = self.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.bind(str(folder / "procedures"))
        self.listener.listen()
        self.callback(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while caller := self.listener.accept()[0]:
                threading.Thread(target=self.relay, args=(caller,), daemon=True).start()

    def open_line(self, greeting=GREETING):
        self.lines.append(line := Line(self.observer, greeting))
        self.enter_context(line.socket)
        return line

    def relay(self, caller):
        with caller, contextlib.suppress(OSError):
            line = self.open_line(caller.recv(200))
            caller.sendall(line.number)
            while request := receive_message(caller):
                is_add = request.startswith(LEDGER_ADD)
                answer = self.meddle(self, line, request) if is_add else line.call(request)
                send_message(caller, answer)
            line.socket.close()


@contextlib.contextmanager
def meddled(audit, monkeypatch, meddle):
    start, hosts = recording_module.start_recording, []

    def start_behind_meddler(image, advice, folder, *more, **options):
        hosts.append(audit.enter_context(Meddler(folder, meddle)))
        return start(image, advice, folder, *more, **options)

    monkeypatch.setattr(recording_module, "start_recording", start_behind_meddler)
    with audit.record():
        yield hosts[0]


def with_number(message, number):
    """The argument of a request, or the result of an answer."""
    return message[:8] + struct.pack("<q", number)


def change_nothing(host, line, request):
    return line.call(request)


def change_an_argument(host, line, request):
    return line.call(with_number(request, 100))


def change_a_result(host, line, request):
    return with_number(line.call(request), 100)


def ignore_the_second_result(host, line, request):
    answer = line.call(request)
    host.kept = host.kept or answer
    return host.kept


def drop_the_call(host, line, request):
    return bytes(4) + request[4:]


def repeat_the_call(host, line, request):
    line.call(request)
    return line.call(request)


def inject_on_a_new_connection(host, line, request):
    host.open_line().call(with_number(request, 100))
    return line.call(request)


def swap_the_calls(host, line, request):
    """Each stream carries the bytes that the server sends, and the server gets the true results."""
    if host.kept:
        return host.kept
    host.kept = host.lines[1].call(with_number(request, 10))
    return line.call(request)


@pytest.mark.parametrize(
    ("meddle", "answers"),
    [
        (change_nothing, ["1", "11"]),
        (change_an_argument, ["100", "200"]),
        (change_a_result, ["100", "100"]),
        (ignore_the_second_result, ["1", "1"]),
        (drop_the_call, ["1", "10"]),
        (repeat_the_call, ["2", "22"]),
        (inject_on_a_new_connection, ["101", "211"]),
        (swap_the_calls, ["11", "10"]),
    ],
)
def test_a_host_that_meddles_with_calls_is_caught(audit, monkeypatch, meddle, answers):
    with meddled(audit, monkeypatch, meddle):
        one, other = audit.client(), audit.client()
        assert [one("deposit 0"), other("deposit 0")] == ["0", "0"]
        assert [one("add 1"), other("add 10")] == answers
    alarm = audit.verify().alarm
    assert (alarm and alarm.kind) == (None if meddle is change_nothing else "replay")
    if meddle is change_an_argument:
        assert alarm.library == SONAME


def test_the_host_can_end_a_library_but_not_start_it_afresh(audit, monkeypatch):
    add_one = LEDGER_ADD + struct.pack("<iq", 0, 1)
    with meddled(audit, monkeypatch, change_nothing) as host:
        assert host.open_line(b"libother.so\n").number == b""
        kept, cut = host.open_line(), host.open_line()
        assert [kept.call(add_one)[8], cut.call(add_one)[8]] == [1, 2]
        assert kept.call(b"\xff" * 9)[:4] == struct.pack("<I", MALFORMED)
        cut.socket.close()
        assert receive_message(kept.socket) == b""
        assert receive_message(host.open_line().socket) == b""
    assert audit.verify().alarm.kind == "replay"


def test_a_forged_result_in_the_log_is_caught(audit):
    with audit.record():
        ask = audit.client()
        assert [ask("add 1000000"), ask("add 234567")] == ["1000000", "1234567"]
    trace = audit.log / "000001/trace"
    honest, result = trace.read_bytes(), struct.pack("<q", 1234567)
    assert honest.count(result) == 1
    forged = honest.replace(result, struct.pack("<q", 7654321)).replace(b"1234567", b"7654321")
    trace.write_bytes(forged)
    assert audit.verify().alarm.kind == "log"
    trace.write_bytes(honest)
    audit.assert_faithful()


def make_observer(folder):
    owner = ("--witness", "https://127.0.0.1:1", "--ca", Witness().ca)
    return invoke("audit", "observer", folder / "app.sgx", *owner, "-o", folder / "observer.sgx")


@pytest.mark.parametrize(
    "line",
    [
        'files.allowed = ["/var/tmp/"]',
        'files.encrypted = ["/var/tmp/"]',
        'environment.allowed = ["COLOUR"]',
        'network.connect = ["127.0.0.1:9"]',
        'working_directory = "."',
        'profile = "open"',
    ],
)
def test_a_library_with_an_input_past_the_trace_is_refused(tmp_path, line):
    reason = f"{SONAME}: it cannot be audited, since it was split with {line.split()[0]}"
    split_ledger(tmp_path, manifest=line).succeeded()
    assert reason in build_server(tmp_path).succeeded().stderr.decode()
    assert reason in error_line(make_observer(tmp_path))


def test_two_libraries_with_different_files_at_one_path_are_refused(tmp_path):
    manifest = f'files.trusted = ["{tmp_path}/note"]'
    (tmp_path / "note").write_text("one")
    split_ledger(tmp_path, manifest=manifest).succeeded()
    (tmp_path / "note").write_text("other")
    split_zlib(tmp_path, "--manifest", tmp_path / "ledger.toml")
    build_server(tmp_path).succeeded()
    assert f"{tmp_path}/note differs" in error_line(make_observer(tmp_path))


def test_the_server_gets_the_warnings_of_its_librarys_split(tmp_path):
    (tmp_path / "odd.c").write_text("int count; int next(void) { return ++count; }")
    (tmp_path / "odd.edl").write_text("enclave { trusted { public int next(void); }; };")
    library = tmp_path / "libodd.so"
    flags = ("-shared", "-fPIC", "-fsanitize=address", "-Wl,-soname,libodd.so")
    run("gcc", *flags, tmp_path / "odd.c", "-o", f"{library}.1").succeeded()
    library.symlink_to("libodd.so.1")
    given = sgxrewrite.split(library, tmp_path / "odd.edl", tmp_path / "split").image.warnings
    assert ["AddressSanitizer" in given[0], "count" in given[1]] == [True, True]
    split_ledger(tmp_path).succeeded()
    said = build_server(tmp_path).succeeded().stderr.decode()
    assert [it for it in given if it not in said] == []
