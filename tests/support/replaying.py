"""Records a server behind a stand-in for the observer, which has no TLS and no witness."""

import dataclasses
import io
import signal
import socket
import struct
import subprocess
import threading
import time
from contextlib import suppress

from sgxrewrite.operations.auditing.advice import HEADER, encode_front, read_start
from sgxrewrite.operations.auditing.replay import replay
from sgxrewrite.operations.auditing.server import start_recording
from support import scratch_folder

TIME_LIMIT = 30

CLIENT, LIBRARY, INPUT, INPUT_END, OUTPUT, OUTPUT_END, BROKEN, END = range(1, 9)
TURN, SIGNAL, CLOCK, BOOT, RESULT, ANSWER, CHANGE, FILE, STATUS, CONNECTION, READ = range(1, 12)
WRITE, READY, MOMENT = range(12, 15)
WITH_BYTES = {SIGNAL, BOOT, ANSWER, STATUS, MOMENT}


class Client:
    def __init__(self, run, number):
        self._run, self._number, self._received = run, number, b""
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(TIME_LIMIT)
        self._socket.connect(str(run.folder / "server"))
        self._socket.sendall(struct.pack("<Q", number))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run.records.append((BROKEN, self._number, b""))
        self._socket.close()

    def send(self, data):
        self._run.records.append((INPUT, self._number, data))
        self._socket.sendall(data)

    def receive_until(self, end=None):
        """Without `end`, until the server ends the connection."""
        while end is None or end not in self._received:
            data = b""
            with suppress(ConnectionResetError):
                data = self._socket.recv(1 << 20)
            self._run.records.append((OUTPUT if data else OUTPUT_END, self._number, data))
            if not data and end is None:
                return self._received
            if not data:
                raise ConnectionError("the server is gone")
            self._received += data
        answer, _, self._received = self._received.partition(end)
        return answer

    def ask(self, request, end="\n"):
        self.send(f"{request}{end}".encode())
        return self.receive_until(end.encode()).decode()


class Run:
    def __init__(self, image, *arguments):
        self.image, self.folder, self.records = image, scratch_folder(), []
        self.advice, self._lock, self._count = self.folder / "advice", threading.Lock(), 0
        with (self.folder / "messages").open("wb") as messages:
            streams = {"stdin": subprocess.DEVNULL, "stdout": messages, "stderr": messages}
            self.server = start_recording(
                image, self.advice, self.folder, list(map(str, arguments)), **streams
            )

    def __enter__(self):
        while not (self.folder / "server").exists():
            assert self.server.poll() is None, self.messages
            time.sleep(0.005)
        return self

    def __exit__(self, *_):
        self.server.send_signal(signal.SIGTERM)
        try:
            self.server.wait(TIME_LIMIT)
        finally:
            self.server.kill()

    @property
    def messages(self):
        return (self.folder / "messages").read_text()

    def connect(self):
        with self._lock:
            self._count += 1
            self.records.append((CLIENT, self._count, b""))
            return Client(self, self._count)

    def replay(self, root=None, *, records=None, events=None, doubt=None, **start):
        """Other keywords change the advice's description of the start."""
        advice = self.advice
        if events is not None or start:
            advice = scratch_folder() / "advice"
            advice.write_bytes(self.advice_with(self.events() if events is None else events, start))
        trace = encode_records(self.records if records is None else records)
        return replay(self.image, advice, trace, root or scratch_folder(), doubt)

    def _front_and_events(self):
        data = self.advice.read_bytes()
        *_, start_size, size = HEADER.unpack_from(data)
        return data[: HEADER.size + start_size], data[HEADER.size + start_size : size]

    def start(self):
        return read_start(io.BytesIO(self._front_and_events()[0]))

    def events(self):
        """Each is a kind, and a number or bytes."""
        data, found = iter(self._front_and_events()[1]), []
        for kind in data:
            digits = 0
            for place, byte in enumerate(data):
                digits |= byte % 128 << 7 * place
                if byte < 128:
                    break
            value = digits >> 1 ^ -(digits & 1)
            if kind in WITH_BYTES:
                value = bytes(next(data) for _ in range(value))
            found.append((kind, value))
        return found

    def advice_with(self, events, changes):
        """`events` may be their bytes."""
        front = encode_front(dataclasses.replace(self.start(), **changes))
        body = events if isinstance(events, bytes) else encode_events(events)
        header = HEADER.pack(*HEADER.unpack_from(front)[:-1], len(front) + len(body))
        return header + front[HEADER.size :] + body


def encode_records(records):
    for kind, connection, data in records:
        yield struct.pack("<IIQ", kind, len(data), connection) + data


def encode_events(events):
    data = bytearray()
    for kind, value in events:
        number = len(value) if isinstance(value, bytes) else value
        digits = number << 1 ^ number >> 63
        data.append(kind)
        while digits >= 128:
            data.append(digits % 128 + 128)
            digits >>= 7
        data.append(digits)
        data += value if isinstance(value, bytes) else b""
    return bytes(data)
