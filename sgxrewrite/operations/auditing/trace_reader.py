"""Reads a run's trace, which is hostile until its tags and the witnessed head say otherwise."""

from __future__ import annotations

import hashlib
import hmac
import os
from dataclasses import dataclass, field
from typing import BinaryIO

from sgxrewrite.operations.auditing.report import Unfaithful, bad_log
from sgxrewrite.operations.auditing.store import Commit, Run
from sgxrewrite.operations.auditing.trace import (
    GROUP,
    GROUP_LIMIT,
    HASH_SIZE,
    HEADER,
    MAGIC,
    RECORD,
    VERSION,
    Kind,
    first_head,
    header_of,
)


@dataclass
class Tally:
    """A request is all the input of a client's connection up to the next output."""

    connections: int = 0
    requests: int = 0
    procedure_calls: int = 0
    abandoned: int = 0  # requests whose connection closed before any answer
    waiting: set[int] = field(default_factory=set)  # connections that await an answer
    libraries: set[int] = field(default_factory=set)

    @property
    def unanswered(self) -> int:
        return self.abandoned + len(self.waiting - self.libraries)


class TraceReader:
    """Holds one group at a time. The file may grow meanwhile."""

    def __init__(self, untrusted_file: BinaryIO, run: Run, witnessed: Commit) -> None:
        self._file, self._run = untrusted_file, run
        self._keyed = hmac.new(run.key, digestmod="sha256")
        self._head, self.offset = first_head(run.number, run.image), HEADER.size
        self.groups, self.ended, self.tally = 0, False, Tally()
        self.witnessed = witnessed
        self._check_header(untrusted_file.read(HEADER.size))

    def _check_header(self, untrusted_header: bytes) -> None:
        if untrusted_header == header_of(self._run.number, self._run.image):
            return
        if len(untrusted_header) < HEADER.size or not untrusted_header.startswith(MAGIC):
            raise self._alarm("its trace does not begin with a header")
        _, version, _, number, _ = HEADER.unpack(untrusted_header)
        if version != VERSION:
            raise self._alarm(f"its trace has version {version}, but the observer wrote {VERSION}")
        if number != self._run.number:
            raise self._alarm(f"its folder holds the trace of run {number}")
        raise self._alarm("its trace's header is not the one that the witness knows")

    def next_group(self) -> bytes | None:
        """The checked records of the next group, or None if the file has no whole one yet."""
        untrusted_sizes = self._file.read(GROUP.size)
        if untrusted_sizes and self.ended:
            raise self._alarm(f"its trace goes on after the run's end, at byte {self.offset}")
        if len(untrusted_sizes) < GROUP.size:
            return self._not_yet()
        size, count = GROUP.unpack(untrusted_sizes)
        if size > GROUP_LIMIT:
            raise self._bad_group("is larger than any that an observer writes")
        records, untrusted_tag = self._file.read(size), self._file.read(HASH_SIZE)
        if len(records) < size or len(untrusted_tag) < HASH_SIZE:
            return self._not_yet()
        head = hashlib.sha256(self._head + untrusted_sizes + records).digest()
        tag = self._keyed.copy()
        tag.update(head)
        if not hmac.compare_digest(tag.digest(), untrusted_tag):
            raise self._bad_group("is not the one that the observer wrote there")
        self._count(records, count)
        is_witnessed_head = self.groups + 1 == self.witnessed.groups
        if is_witnessed_head and head != self.witnessed.head:
            raise self._bad_group("does not give the head that the witness has")
        self._head, self.groups = head, self.groups + 1
        self.offset += GROUP.size + size + HASH_SIZE
        return records

    def size(self) -> int:
        start = self._file.tell()
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(start)
        return size

    def lacks(self) -> int:
        """How many witnessed groups are still to be read."""
        return max(0, self.witnessed.groups - self.groups)

    def require_all_witnessed(self) -> None:
        if self.lacks():
            has = f"it has {self.groups} whole groups, and the witness has {self.witnessed.groups}"
            raise self._alarm(f"its trace is cut: {has}")

    def _not_yet(self) -> bytes | None:
        self._file.seek(self.offset)
        return None

    def _count(self, records: bytes, count: int) -> None:
        """The tag shows that an observer wrote these, so only a faulty one fails here."""
        tally, at, last_start = self.tally, 0, len(records) - RECORD.size
        waiting, libraries, unpack = tally.waiting, tally.libraries, RECORD.unpack_from
        input_kind, output_kind = int(Kind.INPUT), int(Kind.OUTPUT)
        while at <= last_start and not self.ended:
            kind, size, connection = unpack(records, at)
            at, count = at + RECORD.size + size, count - 1
            if kind == input_kind:
                if connection not in waiting:
                    waiting.add(connection)
                    if connection in libraries:
                        tally.procedure_calls += 1
                    else:
                        tally.requests += 1
            elif kind == output_kind:
                waiting.discard(connection)
            else:
                self._count_event(kind, connection)
        if at != len(records) or count:
            raise self._bad_group("has malformed records")

    def _count_event(self, kind: int, connection: int) -> None:
        tally = self.tally
        if kind == Kind.CLIENT:
            tally.connections += 1
        elif kind == Kind.LIBRARY:
            tally.libraries.add(connection)
        elif kind == Kind.END:
            self.ended = True
        elif kind in (Kind.OUTPUT_END, Kind.BROKEN):
            tally.abandoned += connection in tally.waiting and connection not in tally.libraries
            tally.waiting.discard(connection)
        elif kind != Kind.INPUT_END:
            raise self._bad_group(f"has a record of the unknown kind {kind}")

    def _bad_group(self, what: str) -> Unfaithful:
        return self._alarm(f"group {self.groups + 1} of its trace, at byte {self.offset}, {what}")

    def _alarm(self, cause: str) -> Unfaithful:
        return bad_log(self._run.number, cause)
