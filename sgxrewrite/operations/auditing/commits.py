"""The stream of commits. Every response of the server waits for this path, so it has no HTTP."""

from __future__ import annotations

import asyncio
import hmac
import struct
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from enum import IntEnum

from sgxrewrite.operations.auditing.store import Commit, OpenRun, Store
from sgxrewrite.operations.serving.blocking_link import BlockingLink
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
    """Only the newest run takes commits. Any thread may call it."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock, self._turn = store, store.lock("witness"), threading.Lock()
        last = store.last_number()
        self.open = OpenRun(store, last) if last else None

    def begin_run(
        self, key: bytes, image: bytes, observer: bytes, simulated: bool, debug: bool = False
    ) -> OpenRun:
        with self._turn:
            self._close_run()  # first, since the new run may exist even after an error
            number = self._store.add_run(key, image, observer, simulated, debug)
            self.open = OpenRun(self._store, number)
            return self.open

    def close(self) -> None:
        with self._turn:
            self._close_run()
        self._lock.close()

    def _close_run(self) -> None:
        run, self.open = self.open, None
        if run is not None:
            run.close()

    def run_of(self, untrusted_session: bytes) -> OpenRun:
        if (run := self.open) is None:
            raise CommitRefused(Status.UNKNOWN_SESSION, "there is no run")
        if not hmac.compare_digest(untrusted_session, run.run.session):
            raise CommitRefused(Status.UNKNOWN_SESSION, "the session is not the newest run's")
        return run

    def commit(self, untrusted_messages: bytes) -> Commit:
        """One or more messages, which share one write. Returns what is then on disk."""
        with self._turn:
            newest = None
            for session, groups, ended, head in MESSAGE.iter_unpack(untrusted_messages):
                run, commit = self.run_of(session), Commit(groups, ended == 1, head)
                if ended > 1 or not commit.may_follow(newest or run.last):
                    reason = "the commit does not append to the run"
                    raise CommitRefused(Status.NOT_AN_APPEND, reason)
                newest = commit
            if commit != run.last:
                try:
                    run.write(commit)
                except OSError as error:
                    raise CommitRefused(Status.CANNOT_WRITE, f"cannot write ({error})") from error
            return commit


class CommitStream(asyncio.Protocol):
    """Takes over a connection. A stranger's is closed, at its first message or after a time.

    The observer's gets a thread, so that a commit costs no round of the event loop.
    """

    def __init__(
        self, transport: asyncio.Transport, ledger: Ledger, log: Callable[[bool, Facts], object]
    ) -> None:
        self._transport, self._ledger, self._log = transport, ledger, log
        self._unread = b""
        self._link: BlockingLink | None = None
        self._deadline = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) < MESSAGE.size:
            return
        try:
            self._ledger.run_of(MESSAGE.unpack_from(self._unread)[0])
        except CommitRefused as refusal:
            self._refuse(refusal, self._transport.write)
            self._transport.close()
        else:
            self._link = BlockingLink(self._transport, CONNECTION_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        if self._link:
            threading.Thread(target=self._serve, args=(self._link,), daemon=True).start()

    def _serve(self, link: BlockingLink) -> None:
        with closing(link), suppress(OSError):
            try:
                self._confirm_all(link)
            except CommitRefused as refusal:
                self._refuse(refusal, link.send)

    def _confirm_all(self, link: BlockingLink) -> None:
        unread = self._unread
        while True:
            if whole := len(unread) - len(unread) % MESSAGE.size:
                messages, unread = unread[:whole], unread[whole:]
                newest = self._ledger.commit(messages)
                if newest.ended:
                    facts = {"step": "end", "groups": newest.groups, "head": newest.head.hex()}
                    self._log(True, facts)
                answers = b""
                for _, groups, _, _ in MESSAGE.iter_unpack(messages):
                    answers += ANSWER.pack(Status.ON_DISK, groups)
                link.send(answers)
            if not (data := link.receive()):
                return
            unread += data

    def _refuse(self, refusal: CommitRefused, send: Callable[[bytes], None]) -> None:
        self._log(False, {"step": "commit", "reason": str(refusal)})
        send(ANSWER.pack(refusal.status, 0))
