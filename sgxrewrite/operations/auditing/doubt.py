"""A change of a file that a kill may have cut off. The next run's digests choose its outcome."""

from __future__ import annotations

import base64
import json
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass

from sgxrewrite.operations.auditing.file_digests import Digests, digest_of, size_in

# `struct doubt` and `enum change` in loader/audit/verdict.h.
DOUBT = struct.Struct("<QQQ4096sQ4096s")
CHANGES = dict(
    enumerate(["write", "size", "open", "mkdir", "remove", "rename", "link", "symlink"], 1)
)
PAGE_SIZE = 4096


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
    if places[0] not in names or change not in CHANGES:
        return None
    path, other = (
        os.path.join(names.get(inode, "/"), text) if text else names.get(inode, "/")
        for inode, text in zip(places[::2], texts, strict=True)
    )
    other = texts[1] if CHANGES[change] == "symlink" else other
    data = base64.b64encode(reported[DOUBT.size :]).decode()
    return json.dumps(asdict(Doubt(CHANGES[change], value, path, other, data)))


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
    changes: dict[str, Callable[[], object]] = {
        "write": lambda: _write(doubt, recorded.get(path, "")),
        "size": lambda: os.truncate(path, doubt.value),
        "open": lambda: os.close(os.open(path, doubt.value, 0o666)),
        "mkdir": lambda: os.mkdir(path),
        "remove": lambda: os.rmdir(path) if os.path.isdir(path) else os.unlink(path),
        "rename": lambda: os.rename(path, other),
        "link": lambda: os.link(path, other, follow_symlinks=False),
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
