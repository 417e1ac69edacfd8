"""Reading a directory of plain files."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sgxrewrite.encrypted import faults, names, pages
from sgxrewrite.encrypted.pages import Run
from sgxrewrite.encrypted.reader import looks_encrypted
from sgxrewrite.operations.encryption import entries
from sgxrewrite.operations.encryption.entries import Content
from sgxrewrite.support.abi import PAGE_SIZE

RUN_SIZE = pages.LINKS_IN_NODE * PAGE_SIZE
ENCRYPTED_TWICE = "it seems to be encrypted already, and is now encrypted twice"


@dataclass
class PlainSource:
    descriptor: int

    def names(self) -> list[bytes]:
        return entries.names_in(self.descriptor)

    def directory(self, name: bytes, descriptor: int) -> PlainSource:
        _require_unreserved(name)
        return PlainSource(descriptor)

    def host_link(self, name: bytes) -> Content:
        _require_unreserved(name)
        with faults.reading():
            return Content.of_symbolic_link(os.readlink(name, dir_fd=self.descriptor))

    def file(self, name: bytes, descriptor: int, status: os.stat_result) -> Content:
        _require_unreserved(name)
        if status.st_size > pages.SIZE_LIMIT:
            cause = "it is larger than 1 TiB, which is the most that an encrypted file holds"
            raise faults.Fault("unsupported", cause, "split it")
        warning = ENCRYPTED_TWICE if looks_encrypted(descriptor) else None
        return Content(status.st_size, _runs(descriptor, status.st_size), warning=warning)

    def is_encrypted(self) -> bool:
        """By its record, or since format 1 has none, by all of its files."""
        with suppress(faults.Fault):
            status = entries.status_of(self.descriptor, names.RECORD)
            if stat.S_ISREG(status.st_mode) and _is_stored(self.descriptor, names.RECORD, status):
                return True
        found = False
        for parent, name, status in entries.regular_files(self.descriptor):
            with suppress(faults.Fault):
                if status.st_size and not (found := _is_stored(parent, name, status)):
                    break
        return found


def _is_stored(parent: int, name: bytes, status: os.stat_result) -> bool:
    with entries.open_entry(parent, name, status) as descriptor:
        return looks_encrypted(descriptor)


def _require_unreserved(name: bytes) -> None:
    if names.is_reserved(name):
        cause = "an encrypted directory keeps names that start with .sgxrwenc for itself"
        raise faults.Fault("unsupported", cause, "rename it")


def _runs(descriptor: int, size: int) -> Iterator[Run]:
    """Blocks of zeros that are stored stay so: a new hole would show the host where they are."""
    at = 0
    with faults.reading():
        while at < size and (start := _next_data(descriptor, at)) is not None:
            at = start - start % PAGE_SIZE
            hole = os.lseek(descriptor, start, os.SEEK_HOLE)
            end = min(pages.blocks_in(hole) * PAGE_SIZE, size)
            while at < end:
                count = min(RUN_SIZE - at % RUN_SIZE, end - at)
                if len(data := os.pread(descriptor, count, at)) != count:
                    raise OSError(errno.EIO, "it ends before its size")
                yield Run(at // PAGE_SIZE, data)
                at += count


def _next_data(descriptor: int, offset: int) -> int | None:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return None
