"""The observer's image alone. A test plays its clients, its server, its witness and its host."""

import contextlib
import functools
import hashlib
import hmac
import json
import os
import socket
import ssl
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

from cryptography.hazmat.primitives.serialization import Encoding

from sgxrewrite.operations.auditing.observer_image import build_observer
from support import TIME_LIMIT, build_image, scratch_folder
from support.broker import REPORT_DATA, Broker

CLIENT, LIBRARY, INPUT, INPUT_END, OUTPUT, OUTPUT_END, BROKEN, END = range(1, 9)
RUN, NONCE, SESSION = 7, b"n" * 32, b"s" * 32
COMMIT = struct.Struct("<32sQQ32s")
CLAIMS = struct.Struct("<8s32s32s32sII")


class WitnessHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body, answer = self.rfile.read(int(self.headers["Content-Length"])), NONCE
        if self.path.endswith("attest"):
            _, nonce, self.server.key, _, *sizes = CLAIMS.unpack_from(body)
            end = CLAIMS.size + sum(sizes)
            assert body[end:][REPORT_DATA] == hashlib.sha256(body[:end]).digest() + bytes(32)
            assert nonce == NONCE
            answer = struct.pack("<Q", RUN) + SESSION
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def do_GET(self):
        self.send_response(101)
        self.end_headers()
        self.close_connection = True
        while len(message := self.rfile.read(COMMIT.size)) == COMMIT.size:
            _, count, has_ended, head = COMMIT.unpack(message)
            self.server.commits.append((count, has_ended, head))
            self.server.may_answer.acquire()
            answer = self.server.reply(count)
            if answer is None:
                return
            self.wfile.write(struct.pack("<QQ", *answer))


class Witness(Broker):
    """Each answer takes one of `may_answer`. If `reply` gives None, it hangs up instead."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = WitnessHandler
        self.forget()

    def forget(self, answers=1 << 30):
        self.reset()
        self.commits, self.may_answer = [], threading.Semaphore(answers)
        self.reply = lambda count: (0, count)


@functools.cache
def observer_image(witness):
    image = scratch_folder() / "observer.sgx"
    ca = witness.ca[0].public_bytes(Encoding.DER)
    build_observer(build_image("/bin/true"), "127.0.0.1", ca, image)
    return image


def client_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def receive(connection, size):
    """Fewer only if the stream ends."""
    data = bytearray()
    while len(data) < size and (more := connection.recv(min(size - len(data), 1 << 20))):
        data += more
    return bytes(data)


class Observed(contextlib.ExitStack):
    """A running observer. `trace` is where the host puts what the observer writes."""

    def __init__(self, witness, backend="sim", trace=None, backlog=4096):
        super().__init__()
        self.witness, self.folder, self.context = witness, scratch_folder(), client_context()
        self.trace = trace or self.folder / "trace"
        self.server = self.enter_context(socket.socket(socket.AF_UNIX))
        self.server.bind(str(self.folder / "server"))
        self.server.listen(backlog)
        self.server.settimeout(TIME_LIMIT)
        variables = {"BACKEND": backend, "STATS": self.folder / "stats", "TMPDIR": self.folder}
        with (
            socket.create_server(("127.0.0.1", 0), backlog=4096) as listener,
            open(self.trace, "wb") as file,
        ):
            listener.setblocking(False)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.address, descriptors = listener.getsockname(), (listener.fileno(), file.fileno())
            words = ("127.0.0.1", witness.server_port, self.folder / "server", *descriptors)
            self.process = subprocess.Popen(
                [observer_image(witness), *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=descriptors,
                env=os.environ | {f"SGXREWRITE_{it}": str(variables[it]) for it in variables},
            )
        self.enter_context(self.process)
        self.callback(self.process.kill)
        self.first_line = self.process.stdout.readline().decode()
        if self.first_line.startswith("run "):
            self.process.stdin.write(b"\n")

    def connect_plainly(self):
        return self.enter_context(socket.create_connection(self.address, TIME_LIMIT))

    def connect(self):
        plain = self.connect_plainly()
        return self.enter_context(self.context.wrap_socket(plain, suppress_ragged_eofs=False))

    def accept(self):
        """The server's end of the next connection, and its number."""
        connection = self.enter_context(self.server.accept()[0])
        connection.settimeout(TIME_LIMIT)
        return connection, int.from_bytes(receive(connection, 8), "little")

    def pair(self):
        return self.connect(), self.accept()[0]

    def end(self):
        """Its status and its last words."""
        self.process.stdin.close()
        return self.process.wait(TIME_LIMIT), self.process.stdout.read().decode()

    def counters(self):
        return json.loads((self.folder / "stats").read_text())

    def groups(self):
        """Each as its head and its records, after a check of its tag."""
        data = self.trace.read_bytes()
        head, at = hashlib.sha256(data[:56]).digest(), 56
        assert struct.unpack_from("<8sIIQ", data) == (b"SGXRWTRC", 1, 0, RUN)
        while at < len(data):
            size, count = struct.unpack_from("<II", data, at)
            head = hashlib.sha256(head + data[at : at + 8 + size]).digest()
            at, records = at + 8, []
            for _ in range(count):
                kind, size, connection = struct.unpack_from("<IIQ", data, at)
                records.append((kind, connection, data[at + 16 : at + 16 + size]))
                at += 16 + size
            assert data[at : at + 32] == hmac.digest(self.witness.key, head, "sha256")
            at += 32
            yield head, records

    def records(self, commit=None):
        """All of them, or those that a commit covers."""
        groups = list(self.groups())
        if commit:
            groups = groups[: commit[0]]
            assert groups[-1][0] == commit[2]
        return [record for _, records in groups for record in records]

    def kinds(self, number=1):
        return [kind for kind, connection, _ in self.records() if connection == number]
