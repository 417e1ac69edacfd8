"""Gives a replay the checked records of one run, and knows when there will be no more."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from sgxrewrite.operations.auditing.log_folder import open_part, runs_in
from sgxrewrite.operations.auditing.report import bad_log
from sgxrewrite.operations.auditing.store import Store
from sgxrewrite.operations.auditing.trace import HEADER
from sgxrewrite.operations.auditing.trace_reader import TraceReader

POLL_SECONDS = 0.05
PIECE_SIZE = 1 << 16


@dataclass(frozen=True)
class Source:
    log: Path
    store: Store
    follow: bool
    patience: float  # seconds for which a followed log may lack what the witness has

    def without_following(self) -> Source:
        return replace(self, follow=False)

    def awaits(self, number: int) -> bool:
        """If it follows, returns True once the witness has that run."""
        while self.follow and not self.store.has_run(number):
            time.sleep(POLL_SECONDS)
        return self.follow


class RunFeed:
    def __init__(self, source: Source, number: int) -> None:
        self._source, self.number = source, number
        self._behind_since: float | None = None
        self._ask_witness()

    def _ask_witness(self) -> None:
        """Before the log is read, which then has all that the witness has."""
        self.is_superseded = self._source.store.has_run(self.number + 1)
        self.run, self.witnessed = self._source.store.read(self.number)

    def has_successor(self) -> bool:
        """Whether the log has gone on to a later run, and so has all of this one."""
        return self.is_superseded and max(runs_in(self._source.log), default=0) > self.number

    def open(self, name: str) -> BinaryIO | None:
        """None if the run was cut off before it had that file, and so released nothing."""
        while True:
            file = open_part(self._source.log, self.number, name)
            least = HEADER.size if name == "trace" else 1
            if file is not None and os.fstat(file.fileno()).st_size >= least:
                self._behind_since = None
                return file
            if file is not None:
                file.close()
            # A run that was stopped before its server started has only its end.
            is_behind = self.witnessed.groups > (self.witnessed.ended and name == "advice")
            if not self._waits(is_behind, self.is_superseded or self.witnessed.ended):
                if is_behind:
                    raise bad_log(self.number, f"the witness has it, but the log lacks its {name}")
                return None

    def records(self, reader: TraceReader) -> Iterator[bytes]:
        """Unless it follows, it stops at today's size, since the server may outrun the replay."""
        size = reader.size()
        while True:
            reader.witnessed = self.witnessed
            is_complete = self._source.follow and self.has_successor()
            piece = bytearray()
            while self._source.follow or reader.offset < size:
                group = reader.next_group()
                if group is None:
                    break
                self._behind_since = None
                piece += group
                if len(piece) >= PIECE_SIZE:
                    yield bytes(piece)
                    piece.clear()
            yield bytes(piece)  # even if empty, so that the replay can end the wait
            is_over = reader.ended or is_complete
            is_behind = reader.lacks() > 0 or (not is_over and self._hides_later_run())
            if not self._waits(is_behind, is_over):
                return reader.require_all_witnessed()

    def _hides_later_run(self) -> bool:
        store = self._source.store
        return self.is_superseded and any(
            store.read(it)[1].groups for it in range(self.number + 1, store.last_number() + 1)
        )

    def _waits(self, is_behind: bool, is_over: bool) -> bool:
        """Whether more may come. If so, it has waited a moment."""
        now = time.monotonic()
        self._behind_since = (self._behind_since or now) if is_behind else None
        if not self._source.follow or (is_over and not is_behind):
            return False
        if self._behind_since and now - self._behind_since > self._source.patience:
            return False
        time.sleep(POLL_SECONDS)
        self._ask_witness()
        return True
