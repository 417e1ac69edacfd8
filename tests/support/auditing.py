"""A whole audit on loopback: a witness, recordings of one server, clients, and a cheating host."""

import contextlib
import dataclasses
import functools
import os
import shutil
import signal
import socket
import ssl
import threading
from pathlib import Path

import sgxrewrite
from sgxrewrite.operations.endpoints import Endpoint
from support import TIME_LIMIT, build_image, compile_program, scratch_folder
from support.witness import Witness

NOTES_MANIFEST = """
profile = "locked"
arguments.fixed = ["{data}/journal"]
files.allowed = ["{data}/"]
network.listen = ["127.0.0.1:7000"]
"""
VICTIMS = ("server", "observer", "group", "recorder")


@functools.cache
def notes_image(*flags):
    """The image, and the folder of its files. Other flags give another binary."""
    data = notes_image()[1] if flags else scratch_folder()
    program = compile_program("notes_server.c", "-pthread", "-std=gnu2x", *flags)
    return build_image(program, manifest=NOTES_MANIFEST.format(data=data)), data


@dataclasses.dataclass
class Evidence:
    """What the owner verifies."""

    image: Path
    log: Path
    store: Path

    def verify(self, **options):
        return sgxrewrite.audit_verify(self.image, log=self.log, store=self.store, **options)

    def arguments(self):
        return ("audit", "verify", self.image, "--log", self.log, "--store", self.store)

    def copy(self):
        folder = scratch_folder()
        log, store = (shutil.copytree(it, folder / it.name) for it in (self.log, self.store))
        return Evidence(self.image, log, store)


class Audit(contextlib.ExitStack):
    """A new witness and a new log, for a server whose files in `data` start empty."""

    def __init__(self, image, data):
        super().__init__()
        shutil.rmtree(data)
        data.mkdir()
        self.data, self.witness = data, Witness()
        self.evidence = Evidence(image, scratch_folder() / "log", self.witness.store)
        self.evidence.log.mkdir()
        self.enter_context(self.witness.running("--image", image, "--allow-simulated"))

    def record(self, image=None):
        where = {"log": self.evidence.log, "witness": self.witness.url, "ca": self.witness.ca}
        image = image or self.evidence.image
        return sgxrewrite.audit_record(image, listen="127.0.0.1:0", backend="sim", **where)


class Client(contextlib.closing):
    """Of a protocol of lines."""

    def __init__(self, recording):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        plain = socket.create_connection(Endpoint.parse(recording.address), TIME_LIMIT)
        self.link = context.wrap_socket(plain)
        self.lines = self.link.makefile("rb")
        super().__init__(self)

    def close(self):
        self.lines.close()
        self.link.close()

    def ask(self, request, lines=1):
        self.link.sendall(f"{request}\n".encode())
        answers = [self.lines.readline() for _ in range(lines)]
        if not all(it.endswith(b"\n") for it in answers):
            raise ConnectionError("the answer was cut off")
        return b"".join(answers).decode().strip()


def ask(recording, *requests):
    with Client(recording) as client:
        return [client.ask(it) for it in requests]


def kill(recording, victim):
    """With SIGKILL. Returns once the recorder has cleaned up."""
    if victim == "recorder":  # which the observer may notice before the keeper does
        recording._observer.stdin.close()
        recording._observer.wait(TIME_LIMIT)
    if victim in ("group", "recorder"):
        os.killpg(os.getpgid(recording._server.pid), signal.SIGKILL)
    else:
        getattr(recording, f"_{victim}").kill()
    with contextlib.suppress(sgxrewrite.SgxRewriteError):
        recording.wait(TIME_LIMIT)


def write_memory(recording, address, data):
    with open(f"/proc/{recording._server.pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(address)
        memory.write(data)


@contextlib.contextmanager
def relayed(recording, relay):
    """Puts the host between the observer and the server, for one connection after another.

    `relay` gets a function that accepts the next: it returns a file to the observer and one to the
    server.
    """
    path = Path(recording._observer.args[3])
    real = path.rename(path.with_name("real"))
    with contextlib.ExitStack() as opened:
        listener = opened.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        listener.settimeout(TIME_LIMIT)

        def accept():
            ends = [listener.accept()[0], socket.socket(socket.AF_UNIX)]
            ends[1].connect(str(real))
            ends[1].sendall(ends[0].recv(8, socket.MSG_WAITALL))
            for end in ends:
                opened.enter_context(end).settimeout(TIME_LIMIT)
            return [opened.enter_context(end.makefile("rwb", buffering=0)) for end in ends]

        thread = threading.Thread(target=relay, args=(accept,))
        thread.start()
        yield
        thread.join()
