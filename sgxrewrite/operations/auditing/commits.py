"""The stream of commits. Every response of the server waits for this path, so it has no HTTP."""

from __future__ import annotations

import asyncio
import hmac
import struct
from collections.abc import Callable
from enum import IntEnum

from sgxrewrite.operations.auditing.store import Commit, OpenRun, Store
from sgxrewrite.operations.serving.refusal import Facts
from sgxrewrite.operations.serving.web import CONNECTION_SECONDS

MESSAGE = struct.Struct("<32sQQ32s")  # session, count of groups, whether it has ended, head
ANSWER = struct.Struct("<QQ")  # status, count of groups


class Status(IntEnum):
    ON_DISK = 0
    UNKNOWN_SESSION = 1
    NOT_AN_APPEND = 2
    CANNOT_WRITE = 3


class CommitRefused(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Ledger:
    """Only the newest run takes commits."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, store.lock("witness")
        last = store.last_number()
        self.open = OpenRun(store, last) if last else None

    def begin_run(
        self, key: bytes, image: bytes, observer: bytes, simulated: bool, debug: bool = False
    ) -> OpenRun:
        if self.open is not None:  # first, since the new run may exist even after an error
            self.open.close()
            self.open = None
        self.open = OpenRun(
            self._store, self._store.add_run(key, image, observer, simulated, debug)
        )
        return self.open

    def close(self) -> None:
        if self.open is not None:
            self.open.close()
        self._lock.close()

    def commit(self, untrusted_messages: bytes) -> Commit:
        """Messages that came together share one write. Returns what is then on disk."""
        run = self.open
        if run is None:
            raise CommitRefused(Status.UNKNOWN_SESSION, "there is no run")
        newest = run.last
        for session, groups, ended, head in MESSAGE.iter_unpack(untrusted_messages):
            if not hmac.compare_digest(session, run.run.session):
                raise CommitRefused(Status.UNKNOWN_SESSION, "the session is not the newest run's")
            commit = Commit(groups, ended == 1, head)
            if ended > 1 or not commit.may_follow(newest):
                raise CommitRefused(Status.NOT_AN_APPEND, "the commit does not append to the run")
            newest = commit
        if newest != run.last:
            try:
                run.write(newest)
            except OSError as error:
                raise CommitRefused(Status.CANNOT_WRITE, f"cannot write ({error})") from error
        return newest


class CommitStream(asyncio.Protocol):
    """Takes over a connection. A stranger's is closed, at its first message or after a time."""

    def __init__(
        self, transport: asyncio.Transport, ledger: Ledger, log: Callable[[bool, Facts], object]
    ) -> None:
        self._transport, self._ledger, self._log = transport, ledger, log
        self._unread = b""
        self._deadline = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        whole = len(data) - len(data) % MESSAGE.size
        messages, self._unread = data[:whole], data[whole:]
        if not messages:
            return
        try:
            newest = self._ledger.commit(messages)
        except CommitRefused as refusal:
            self._transport.write(ANSWER.pack(refusal.status, 0))
            self._transport.close()
            self._log(False, {"step": "commit", "reason": str(refusal)})
            return
        counts = (groups for _, groups, _, _ in MESSAGE.iter_unpack(messages))
        self._transport.write(b"".join(ANSWER.pack(Status.ON_DISK, it) for it in counts))
        self._deadline.cancel()
        if newest.ended:
            self._log(True, {"step": "end", "groups": newest.groups, "head": newest.head.hex()})

    def pause_writing(self) -> None:
        self._transport.abort()  # it does not read its answers

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
