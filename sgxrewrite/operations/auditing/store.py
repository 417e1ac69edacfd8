"""The witness's store: each run's key and newest commit. docs/reference/audit-formats.md has it."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import secrets
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sgxrewrite.image.reader import open_regular
from sgxrewrite.operations.auditing.trace import HASH_SIZE, first_head
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import atomic_output, sync_folder, write_output

FORMAT = b"sgxrewrite audit store 1\n"
# Each part of a run's file has a block to itself, so that a torn write spoils no other.
BLOCK = 4096
SLOTS = (BLOCK, 2 * BLOCK)
RUN = struct.Struct("<Q32s32s32s32s??")
COMMIT = struct.Struct("<Q?32s")
RUN_NAME = re.compile("[0-9]{6,19}")
SESSION_SIZE = 32
RESTORE = "restore the store from a backup, or begin a new store and a new log"


class Run(NamedTuple):
    number: int
    key: bytes
    session: bytes
    image: bytes  # the server's MRENCLAVE
    observer: bytes  # its MRENCLAVE
    simulated: bool
    debug: bool = False


class Commit(NamedTuple):
    groups: int
    ended: bool
    head: bytes

    def may_follow(self, last: Commit) -> bool:
        return self == last or (self.groups > last.groups and not last.ended)


def run_name(number: int) -> str:
    return f"{number:06}"


class Store:
    """Anyone may read it while a witness writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        remedy = "give --store the folder that `audit witness` keeps"
        with open_regular(path / "format", remedy) as file:
            if file.read(len(FORMAT) + 1) != FORMAT:
                cause = "it is not a store of version 1"
                raise SgxRewriteError(path, cause, "use the release of sgxrewrite that made it")

    @classmethod
    def create(cls, path: Path) -> Store:
        """Opens it if it exists."""
        remedy = "give --store a new or empty folder"
        with explain_os_errors(path, "make a store there", remedy):
            path.mkdir(0o700, parents=True, exist_ok=True)
            if not os.path.lexists(path / "format"):
                if set(os.listdir(path)) - {"runs", "lost+found"}:
                    raise SgxRewriteError(path, "it holds other files, and no store", remedy)
                (path / "runs").mkdir(0o700, exist_ok=True)
                with atomic_output(path / "format", replace=False) as file:
                    file.write(FORMAT)
                sync_folder(path)
                sync_folder(path.resolve().parent)
        return cls(path)

    def lock(self, user: str) -> BinaryIO:
        """It is held until the result is closed, also by a child."""
        with explain_os_errors(self.path, "lock it", "give --store a folder that you may write"):
            file = open(self.path / f"{user}.lock", "ab")  # noqa: SIM115
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                cause = f"another `audit {user}` is using it"
                raise SgxRewriteError(self.path, cause, "wait for that one, or stop it") from None
        return file

    def last_number(self) -> int:
        with explain_os_errors(self.path / "runs", "read it", RESTORE):
            names = os.listdir(self.path / "runs")
        return max((int(it) for it in names if RUN_NAME.fullmatch(it)), default=0)

    def has_run(self, number: int) -> bool:
        return os.path.lexists(self.file_of(number))

    def file_of(self, number: int) -> Path:
        return self.path / "runs" / run_name(number)

    def read(self, number: int) -> tuple[Run, Commit]:
        run, slots = self.read_slots(number)
        return run, max(filter(None, slots))

    def read_slots(self, number: int) -> tuple[Run, list[Commit | None]]:
        """A slot is None if a write to it was torn, and so never confirmed."""
        with open_regular(self.file_of(number), RESTORE) as file:
            data = file.read(SLOTS[-1] + BLOCK)
        run = _unsealed(data, 0, RUN.size)
        slots = [_unsealed(data, at, COMMIT.size) for at in SLOTS]
        if run is None or RUN.unpack(run)[0] != number or not any(slots):
            raise SgxRewriteError(self.file_of(number), "it is damaged", RESTORE)
        commits = [Commit._make(COMMIT.unpack(it)) if it else None for it in slots]
        return Run._make(RUN.unpack(run)), commits

    def add_run(
        self, key: bytes, image: bytes, observer: bytes, simulated: bool, debug: bool
    ) -> int:
        number = self.last_number() + 1
        run = Run(number, key, secrets.token_bytes(SESSION_SIZE), image, observer, simulated, debug)
        commit = COMMIT.pack(0, False, first_head(number, image))
        blocks = [_sealed(it) for it in (RUN.pack(*run), commit, commit)]
        write_output(self.file_of(number), blocks, 0o600)
        with explain_os_errors(self.path, "write it", "check its disk"):
            sync_folder(self.path / "runs")
        return number


class OpenRun:
    """The run that takes commits. They go to the two slots in turn, whose blocks exist already."""

    def __init__(self, store: Store, number: int) -> None:
        self.run, slots = store.read_slots(number)
        self.last = max(filter(None, slots))
        self._slot = slots.index(self.last)
        with explain_os_errors(store.file_of(number), "write it", "check its owner and its disk"):
            self._descriptor = os.open(store.file_of(number), os.O_WRONLY)
            # A witness that was killed may have left a commit that it had not yet synced.
            os.fdatasync(self._descriptor)
            sync_folder(store.path / "runs")

    def write(self, commit: Commit) -> None:
        """Returns once the disk has it. After an OSError, the other slot is still whole."""
        slot = 1 - self._slot
        if os.pwrite(self._descriptor, _sealed(COMMIT.pack(*commit)), SLOTS[slot]) != BLOCK:
            raise OSError("the write was cut short")
        os.fdatasync(self._descriptor)
        self._slot, self.last = slot, commit

    def close(self) -> None:
        os.close(self._descriptor)


def _sealed(data: bytes) -> bytes:
    return (data + hashlib.sha256(data).digest()).ljust(BLOCK, b"\0")


def _unsealed(content: bytes, start: int, size: int) -> bytes | None:
    data, digest = content[start : start + size], content[start + size :][:HASH_SIZE]
    return data if hashlib.sha256(data).digest() == digest else None
