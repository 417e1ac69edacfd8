"""Writing a new directory, plain or encrypted. Only this process can reach it meanwhile."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from sgxrewrite.encrypted import names
from sgxrewrite.encrypted.header import NAME_TAG_LIMIT, Header, Kind
from sgxrewrite.encrypted.reader import open_stored
from sgxrewrite.encrypted.version2 import Version2Tree
from sgxrewrite.encrypted.writer import write_headers, write_stored
from sgxrewrite.operations.encryption.attributes import give_owner
from sgxrewrite.operations.encryption.entries import Content
from sgxrewrite.support.abi import PAGE_SIZE

# Whoever may search a directory must be able to read its record and its symbolic links.
READABLE = 0o644


@dataclass
class PlainTarget:
    descriptor: int

    def directory(self, name: bytes, descriptor: int, status: os.stat_result) -> PlainTarget:
        return PlainTarget(descriptor)

    def add(self, name: bytes, content: Content) -> None:
        if content.is_symbolic_link:
            os.symlink(b"".join(run.data for run in content.runs), name, dir_fd=self.descriptor)
            return
        with _new_file(self.descriptor, name) as file:
            for block, data in content.runs:
                file.seek(block * PAGE_SIZE)
                file.write(data)
            file.truncate(content.size)

    def accept_hard_link(self, name: bytes, status: os.stat_result) -> None:
        """A plain file does not know its names."""


@dataclass
class EncryptedTarget:
    descriptor: int
    secret: bytes
    id: bytes

    @classmethod
    def top(cls, descriptor: int, secret: bytes, status: os.stat_result) -> EncryptedTarget:
        record = Header.new(names.SECRET_OF_TOP_RECORD, Kind.RECORD, [])
        return cls(descriptor, secret, _write_record(descriptor, record, status))

    def directory(self, name: bytes, descriptor: int, status: os.stat_result) -> EncryptedTarget:
        record = self._new_header(Kind.RECORD, name)
        return EncryptedTarget(descriptor, self.secret, _write_record(descriptor, record, status))

    def add(self, name: bytes, content: Content) -> None:
        kind = Kind.SYMBOLIC_LINK if content.is_symbolic_link else Kind.FILE
        with _new_file(self.descriptor, name) as file:
            write_stored(file, self._new_header(kind, name), content.size, content.runs)

    def accept_hard_link(self, name: bytes, status: os.stat_result) -> None:
        """Make a file valid under the further name that it has just got."""
        os.chmod(name, 0o600, dir_fd=self.descriptor)
        with open(os.open(name, os.O_RDWR, dir_fd=self.descriptor), "r+b") as file:
            tree = open_stored(file.fileno(), self.secret)
            assert isinstance(tree, Version2Tree)
            header, tag = tree.header, names.name_tag(self.id, name)
            if len(header.name_tags) < NAME_TAG_LIMIT:
                header.name_tags.append(tag)
                write_headers(file, header)
            else:
                with _new_own_file(self.descriptor, names.voucher(tag, header.id), status):
                    pass

    def _new_header(self, kind: Kind, name: bytes) -> Header:
        return Header.new(self.secret, kind, [names.name_tag(self.id, name)])


def _write_record(directory: int, header: Header, status: os.stat_result) -> bytes:
    with _new_own_file(directory, names.RECORD, status) as file:
        write_stored(file, header, 0, ())
    return header.id


@contextmanager
def _new_own_file(directory: int, name: bytes, owner: os.stat_result) -> Iterator[BinaryIO]:
    with _new_file(directory, name) as file:
        yield file
        os.fchmod(file.fileno(), READABLE)
    give_owner(directory, name, owner)


@contextmanager
def _new_file(directory: int, name: bytes) -> Iterator[BinaryIO]:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
    try:
        with open(descriptor, "wb") as file:
            yield file
    except Exception:
        os.unlink(name, dir_fd=directory)
        raise
