"""A change of a file that a kill may have cut off. The next run's digests choose its outcome."""

from __future__ import annotations

import base64
import ctypes
import json
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass

from sgxrewrite.operations.auditing.file_digests import Digests, digest_of, size_in
from sgxrewrite.support.abi import PAGE_SIZE

# `struct doubt` and `enum change` in loader/audit/verdict.h.
DOUBT = struct.Struct("<QQQ4096sQ4096s")
CHANGES = dict(
    enumerate(["write", "size", "open", "mkdir", "remove", "rename", "link", "symlink"], 1)
)
AT_FDCWD = -100
LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Doubt:
    change: str
    value: int
    path: str  # both under the sandbox's root
    other: str
    data: str  # in Base64


def describe_doubt(reported: bytes, root: str) -> str | None:
    """None if there is none, or if it is about a file that has lost its name."""
    if len(reported) < DOUBT.size:
        return None
    change, value, *places = DOUBT.unpack_from(reported)
    names = _paths_by_inode(root)
    texts = [os.fsdecode(text.partition(b"\0")[0]) for text in places[1::2]]
    path, other = (
        _path_of(names.get(it), text) for it, text in zip(places[::2], texts, strict=True)
    )
    if CHANGES.get(change) not in ("rename", "link"):
        other = texts[1]
    if path is None or other is None or change not in CHANGES:
        return None
    data = base64.b64encode(reported[DOUBT.size :]).decode()
    return json.dumps(asdict(Doubt(CHANGES[change], value, path, other, data)))


def _path_of(start: str | None, text: str) -> str | None:
    if start is None:
        return text if text.startswith("/") else None
    return os.path.join(start, text) if text else start


def _paths_by_inode(root: str) -> dict[int, str]:
    found = {os.lstat(root).st_ino: "/"}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in (*folders, *files)):
            found[os.lstat(path).st_ino] = "/" + os.path.relpath(path, root)
    return found


def settle(text: str, recorded: Digests) -> None:
    """Make the change, as far as the recorded digests say that it got. Only inside the sandbox."""
    doubt = Doubt(**json.loads(text))
    path, other = doubt.path, doubt.other
    # With the server's flags, or a call that had to fail could lose a file.
    places = [AT_FDCWD, os.fsencode(path), AT_FDCWD, os.fsencode(other)]
    flags = ctypes.c_uint(doubt.value)
    changes: dict[str, Callable[[], object]] = {
        "write": lambda: _write(doubt, recorded.get(path, "")),
        "size": lambda: os.truncate(path, doubt.value),
        "open": lambda: os.close(os.open(path, doubt.value, 0o666)),
        "mkdir": lambda: os.mkdir(path),
        "remove": lambda: LIBC.unlinkat(*places[:2], flags),
        "rename": lambda: LIBC.renameat2(*places, flags),
        "link": lambda: LIBC.linkat(*places, flags),
        "symlink": lambda: os.symlink(other, path),
    }
    with suppress(OSError, OverflowError):  # the files then stay different
        changes[doubt.change]()


def _write(doubt: Doubt, wanted: str) -> None:
    """A kill can end a write after any page."""
    data, done = base64.b64decode(doubt.data), 0
    with open(doubt.path, "r+b", buffering=0) as file:
        while done < len(data):
            offset = doubt.value + done
            done += os.pwrite(
                file.fileno(), data[done : done + PAGE_SIZE - offset % PAGE_SIZE], offset
            )
            has_size = os.fstat(file.fileno()).st_size == size_in(wanted)
            if has_size and digest_of(doubt.path) == wanted:
                return
