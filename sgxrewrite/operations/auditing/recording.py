"""`audit record`: runs a server behind its observer, and adds the run to a log."""

from __future__ import annotations

import fcntl
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, Self

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.auditing import keeper
from sgxrewrite.operations.auditing.instruction_sites import unrecorded_instructions
from sgxrewrite.operations.auditing.libraries import SOCKET_SPELLING
from sgxrewrite.operations.auditing.observer_image import (
    build_observer,
    read_ca,
    require_observer,
    witness_endpoint,
)
from sgxrewrite.operations.auditing.server import auditable_manifest, start_recording
from sgxrewrite.operations.endpoints import Endpoint
from sgxrewrite.operations.running import START_REMEDY, loader_variables
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import WRITE_REMEDY, StrPath

# The trace has this name until the witness has given the run its number.
UNNUMBERED_TRACE = ".next-trace"
POLL_SECONDS = 0.02
WAIT_SECONDS = 0.1
CONNECT_SECONDS = 10
SERVER_END_SECONDS = 30
# The observer waits 2 seconds for clients, and may then try the witness twice for about 50.
OBSERVER_END_SECONDS = 120
LOADER_FAILURE = 125
# The first whose key is in the observer's reason.
OBSERVER_REMEDIES = {
    "write the trace": "give the log a disk with room, and record again",
    "a later run": "run one `audit record` for each witness, and keep all its runs in one log",
    "reach the witness": "start it again with the same store and certificate, and record again",
    "another image": "give `audit witness` and `audit record` the same image",
    "witness": "see the witness's log, and check --witness and --ca",
}


class Recording:
    """A server that is being recorded. As a context manager, it stops at the end of the block."""

    address: str  # HOST:PORT, where clients connect
    run: int
    folder: Path  # the run's, in the log
    observer_mrenclave: str
    warnings: tuple[str, ...]  # of what could make an honest run fail its audit

    def __init__(self, image: StrPath) -> None:
        self._image = image
        self._resources = ExitStack()
        self._observer: subprocess.Popen[bytes] | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._is_ready = self._is_over = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self, timeout: float = math.inf) -> bool:
        """Whether, within that many seconds, the server exited and the witness got the run's end.

        Raises SgxRewriteError if the server or the observer fails.
        """
        deadline = time.monotonic() + timeout
        while not self._has_lost_a_process():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, WAIT_SECONDS))
        self.stop()
        return True

    def stop(self) -> None:
        """Send the server SIGTERM, and end the run. Raises as `wait` does."""
        if self._is_over:
            return
        self._is_over = True
        with self._resources:
            server_status = self._end_server()
            self._end_observer()
            if server_status is not None and (server_status or not self._is_ready):
                raise self._server_error(server_status)

    def _has_lost_a_process(self) -> bool:
        return any(it and it.poll() is not None for it in (self._observer, self._server))

    def _end_server(self) -> int | None:
        """Its status, unless it just did as it was told."""
        if self._server is None:
            return None
        if self._server.poll() is not None:
            return self._server.returncode
        self._server.terminate()
        status = _wait_or_kill(self._server, SERVER_END_SECONDS)
        return status if status == LOADER_FAILURE else None

    def _end_observer(self) -> None:
        if self._observer is None:
            return
        assert self._observer.stdin
        assert self._observer.stdout
        self._observer.stdin.close()
        status = _wait_or_kill(self._observer, OBSERVER_END_SECONDS)
        if status:
            # A child of the observer may keep the pipe open.
            os.set_blocking(self._observer.stdout.fileno(), False)
            raise _observer_error(self._observer.stdout.read() or b"", status)

    def _server_error(self, status: int) -> SgxRewriteError:
        if status == LOADER_FAILURE:
            cause = f"the server was refused or stopped, with status {status}"
        else:
            cause = f"the server {_ending(status)}{'' if self._is_ready else ' before it listened'}"
        return SgxRewriteError(self._image, cause, "see its messages above")

    def _start_keeper(self) -> tuple[int, Path]:
        """Returns the process group for all that the run starts, and their private folder."""
        command = [sys.executable, "-I", "-S", keeper.__file__]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=0)
        self._resources.enter_context(process)
        assert process.stdout
        folder = os.fsdecode(process.stdout.read())
        if not folder:
            raise SgxRewriteError("TMPDIR", "no private folder can be made there", WRITE_REMEDY)
        self._resources.callback(self._kill_all, process.pid, folder)
        return process.pid, Path(folder)

    def _kill_all(self, group: int, folder: str) -> None:
        os.killpg(group, signal.SIGKILL)
        for process in filter(None, (self._server, self._observer)):
            with process:
                process.wait()
        shutil.rmtree(folder, ignore_errors=True)

    def _start_observer(self, command: list[str], log: Path, **options: Any) -> None:
        pipe = subprocess.PIPE
        with explain_os_errors(command[0], "start the observer", START_REMEDY):
            observer = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, **options)
        assert observer.stdout
        try:
            line = observer.stdout.readline()
            if not line.startswith(b"run "):
                raise _observer_error(line, observer.wait())
            self.run = int(line.split()[1])
            self.folder = _number_run(log, self.run)
        except BaseException:
            # The log does not have this run. That is no gap as long as the run has no commit.
            with observer:
                observer.kill()
            raise
        self._observer = observer

    def _let_clients_in(self, server_socket: Path) -> None:
        while not server_socket.exists():
            if self._has_lost_a_process():
                self.stop()
                raise _observer_error(b"", 0)
            time.sleep(POLL_SECONDS)
        assert self._observer
        assert self._observer.stdin
        with suppress(BrokenPipeError):
            self._observer.stdin.write(b"\n")
        self._is_ready = True


def audit_record(
    image: StrPath,
    *,
    log: StrPath,
    listen: str,
    witness: str,
    ca: StrPath,
    arguments: Iterable[str] = (),
    backend: str | None = None,
    output: IO[Any] | None = None,
) -> Recording:
    """Start the server and its observer, and return once clients can connect.

    The arguments are the options of `sgxrewrite audit record`. `backend` is the observer's. The
    messages of both go to the file `output`, or to this process's stdout and stderr.
    """
    require_observer()
    _require_apart(log, auditable_manifest(image))
    endpoint, certificate = witness_endpoint(witness), read_ca(ca)
    recording = Recording(image)
    recording.warnings = tuple(unrecorded_instructions(image))
    resources = recording._resources
    try:
        listener = resources.enter_context(_listen(listen))
        recording.address = str(Endpoint(*listener.getsockname()[:2]))
        witness_address = _find_witness(endpoint)
        trace = _open_log(Path(log), resources)
        group, private = recording._start_keeper()

        observer = private / "observer.sgx"
        built = build_observer(image, endpoint.host, certificate, observer)
        recording.observer_mrenclave = built.mrenclave
        procedures = resources.enter_context(_listen_for_calls(private / "procedures"))
        descriptors = (listener.fileno(), trace.fileno(), procedures.fileno())
        server = f"{SOCKET_SPELLING}{private / 'server'}"
        words = (observer, witness_address, endpoint.port, server, *descriptors)
        recording._start_observer(
            [str(word) for word in words],
            Path(log),
            env=os.environ | loader_variables(backend=backend, tmpdir=private),
            pass_fds=descriptors,
            stderr=output,
            process_group=group,
        )
        listener.close()
        procedures.close()

        recording._server = start_recording(
            image,
            recording.folder / "advice",
            private,
            list(arguments),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=group,
        )
        recording._let_clients_in(private / "server")
    except BaseException:
        with suppress(SgxRewriteError):
            recording.stop()
        raise
    return recording


def _require_apart(log: StrPath, manifest: Manifest) -> None:
    for tree in (each for each in manifest.allowed_files if each.endswith("/")):
        if Path(os.path.realpath(log)).is_relative_to(os.path.realpath(tree)):
            cause = f"it lies in {tree}, among the server's own files"
            raise SgxRewriteError(log, cause, "keep the log elsewhere")


def _listen(address: str) -> socket.socket:
    endpoint = Endpoint.parse(address)
    with explain_os_errors(address, "listen there", "choose another address or port"):
        family, *_, found = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(found, family=family, backlog=socket.SOMAXCONN)
    # Each client's socket inherits these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 300)
    listener.setblocking(False)
    return listener


def _listen_for_calls(path: Path) -> socket.socket:
    """Of split libraries."""
    with explain_os_errors(path, "listen there", "set TMPDIR to a folder with a shorter path"):
        listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def _find_witness(endpoint: Endpoint) -> str:
    """The observer has no resolver. It checks the name, wherever the address leads."""
    remedy = "start `sgxrewrite audit witness`, or mend --witness"
    with (
        explain_os_errors(str(endpoint), "reach the witness", remedy),
        socket.create_connection(endpoint, CONNECT_SECONDS) as probe,
    ):
        return str(probe.getpeername()[0])


def _open_log(log: Path, resources: ExitStack) -> IO[bytes]:
    """Locks the log, and returns the file for the new trace."""
    with explain_os_errors(log, "write the log", WRITE_REMEDY):
        log.mkdir(parents=True, exist_ok=True)
        lock = os.open(log, os.O_RDONLY | os.O_DIRECTORY)
        resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = "stop that one, or give this one a log and a witness of its own"
            raise SgxRewriteError(log, "another recording is writing it", remedy) from None
        # It holds the clients' requests in plain.
        trace = open(log / UNNUMBERED_TRACE, "wb", opener=_open_private)  # noqa: SIM115
        resources.enter_context(trace)
        resources.callback((log / UNNUMBERED_TRACE).unlink, missing_ok=True)
        resources.callback(os.fsync, trace.fileno())
        return trace


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _number_run(log: Path, run: int) -> Path:
    folder = log / f"{run:06}"
    if folder.exists():
        cause = f"the witness gave this run the number {run}, which the log already has"
        raise SgxRewriteError(log, cause, "a log belongs to one witness's store; start a new log")
    with explain_os_errors(folder, "create it", WRITE_REMEDY):
        folder.mkdir(0o700)  # the advice has the seed of all the server's random bytes
        (log / UNNUMBERED_TRACE).rename(folder / "trace")
    return folder


def _wait_or_kill(process: subprocess.Popen[bytes], seconds: float) -> int:
    with suppress(subprocess.TimeoutExpired):
        return process.wait(seconds)
    process.kill()
    return process.wait()


def _ending(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"


def _observer_error(report: bytes, status: int) -> SgxRewriteError:
    reason = report.decode(errors="replace").strip().removeprefix("failed ")
    if not reason:
        return SgxRewriteError("the observer", f"it {_ending(status)}", "see its messages above")
    remedies = (remedy for sign, remedy in OBSERVER_REMEDIES.items() if sign in reason)
    return SgxRewriteError("the observer", reason, next(remedies, "mend that, and record again"))
