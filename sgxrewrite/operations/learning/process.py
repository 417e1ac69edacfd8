"""Runs a learning image, giving each of its runs the same standard input."""

from __future__ import annotations

import os
import signal
import stat
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

PIECE_SIZE = 1 << 16


class RepeatableInput:
    """This process's standard input. A terminal is passed on as it is."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._reading = threading.Lock()
        self._position: int | None = None
        self._is_pipe = False
        with suppress(OSError):
            mode = os.fstat(0).st_mode
            self._is_pipe = stat.S_ISFIFO(mode)
            self._position = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None

    @contextmanager
    def from_the_start(self) -> Iterator[int | None]:
        """The descriptor for a child to read from; None if it can inherit this process's."""
        if self._position is not None:
            os.lseek(0, self._position, os.SEEK_SET)
        if not self._is_pipe:
            yield None
            return
        reader, writer = os.pipe()
        threading.Thread(target=self._feed, args=(writer,), daemon=True).start()
        try:
            yield reader
        finally:
            os.close(reader)

    def _feed(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as pipe:
            index = 0
            while piece := self._piece(index):
                pipe.write(piece)
                pipe.flush()
                index += 1

    def _piece(self, index: int) -> bytes:
        if index == len(self._pieces):
            # An earlier run's feeder may be waiting for this very piece.
            with self._reading:
                if index == len(self._pieces):
                    self._pieces.append(os.read(0, PIECE_SIZE))
        return self._pieces[index]


def run_to_the_end(
    command: Sequence[str], environment: Mapping[str, str], stdin: RepeatableInput
) -> int:
    with stdin.from_the_start() as descriptor:
        process = subprocess.Popen(command, env=environment, stdin=descriptor)
        try:
            with _signals_left_to(process):
                return process.wait()
        finally:
            # If this process is ending, the image that refuses nothing must not outlive it.
            process.kill()
            process.wait()


@contextmanager
def _signals_left_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Ctrl-C or SIGTERM is how a server's run ends, and its manifest is still to be written."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # The terminal sends Ctrl-C to the program too.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    terminate = signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
