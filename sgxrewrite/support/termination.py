"""Lets `finally` blocks run before a signal ends the process."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Python turns SIGINT into an exception by itself.
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that would end the process at once ends it after the block has unwound."""
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not cut the cleaning short
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [it for it in ENDING_SIGNALS if is_main and signal.getsignal(it) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
