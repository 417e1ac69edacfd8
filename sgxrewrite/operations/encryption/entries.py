"""What sources hand to targets, and how both reach the host's files without following a link."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sgxrewrite.encrypted import faults
from sgxrewrite.encrypted.pages import Run

TARGET_LIMIT = 4095  # of a symbolic link, as in Linux
# Each level holds two descriptors, and a process may have as few as 1,024.
DEPTH_LIMIT = 256


@dataclass
class Content:
    size: int
    runs: Iterable[Run]  # read on demand
    is_symbolic_link: bool = False
    warning: str | None = None

    @classmethod
    def of_symbolic_link(cls, target: bytes) -> Content:
        return cls(len(target), [Run(0, target)], is_symbolic_link=True)


@contextmanager
def closing_descriptor(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_entry(parent: int, name: bytes, status: os.stat_result) -> Iterator[int]:
    """Open the file or directory that `status` describes, and nothing that has replaced it."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    with faults.reading():
        descriptor = os.open(name, flags, dir_fd=parent)
    with closing_descriptor(descriptor):
        require_unchanged(descriptor, status)
        yield descriptor


def require_unchanged(descriptor: int, before: os.stat_result) -> None:
    with faults.reading():
        now = os.fstat(descriptor)
    is_same = os.path.samestat(now, before) and now.st_mode == before.st_mode
    has_new_content = (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
    if not is_same or (stat.S_ISREG(now.st_mode) and has_new_content):
        remedy = "stop what writes to it, and run this again"
        raise faults.Fault("changed", "it changed while it was read", remedy)


def names_in(directory: int) -> list[bytes]:
    with faults.reading():
        return sorted(map(os.fsencode, os.listdir(directory)))


def status_of(parent: int, name: bytes) -> os.stat_result:
    with faults.reading():
        return os.stat(name, dir_fd=parent, follow_symlinks=False)


def regular_files(directory: int, depth: int = 0) -> Iterator[tuple[int, bytes, os.stat_result]]:
    """Each with its parent and name, for a first look. The copy reports what cannot be read."""
    with suppress(faults.Fault):
        for name in names_in(directory):
            with suppress(faults.Fault):
                status = status_of(directory, name)
                if stat.S_ISREG(status.st_mode):
                    yield directory, name, status
                elif stat.S_ISDIR(status.st_mode) and depth < DEPTH_LIMIT:
                    with open_entry(directory, name, status) as child:
                        yield from regular_files(child, depth + 1)
