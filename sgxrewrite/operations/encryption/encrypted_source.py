"""Reading an encrypted directory, in which the host may have changed anything."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from sgxrewrite.encrypted import faults, names
from sgxrewrite.encrypted.header import SLOT_SIZE, Header, Kind
from sgxrewrite.encrypted.reader import open_stored
from sgxrewrite.encrypted.tree import Tree
from sgxrewrite.encrypted.version1 import Version1Tree
from sgxrewrite.encrypted.version2 import Version2Tree
from sgxrewrite.operations.encryption import entries
from sgxrewrite.operations.encryption.entries import Content

NO_HEADER = "it counts as empty, since it has no header; it was never synced, or it is damaged"


class Record(NamedTuple):
    header: Header
    path: bytes  # for files of format 1; may be empty


@dataclass
class EncryptedSource:
    descriptor: int
    secret: bytes
    checks_names: bool
    path: bytes  # as the program saw it
    id: bytes | None = None  # None without a record

    @classmethod
    def top(
        cls, descriptor: int, secret: bytes, path: bytes, checks_names: bool
    ) -> EncryptedSource:
        source = cls(descriptor, secret, checks_names, path)
        if not checks_names:
            return source
        try:
            record = _read_record(descriptor, names.SECRET_OF_TOP_RECORD)
        except faults.Fault as fault:
            if fault.kind != "wrong-key":
                raise
            cause = "it is not the top of its encrypted directory"
            raise faults.Fault("moved", cause, f"name the top, or {faults.IGNORE_NAMES}") from None
        return replace(source, id=record.header.id if record else None)

    def names(self) -> list[bytes]:
        return [name for name in entries.names_in(self.descriptor) if not names.is_reserved(name)]

    def directory(self, name: bytes, descriptor: int) -> EncryptedSource:
        child = replace(self, descriptor=descriptor, path=os.path.join(self.path, name), id=None)
        if not self.checks_names:
            return child
        try:
            record = _read_record(descriptor, self.secret)
        except faults.Fault as fault:
            if fault.kind == "wrong-key" and _is_a_top(descriptor):
                cause = "it is the top of another encrypted directory"
                raise faults.Fault("moved", cause, "give it to this command by itself") from None
            raise
        if record is None:
            return child
        self._check_name(name, record.header)
        return replace(child, id=record.header.id, path=record.path or child.path)

    def host_link(self, name: bytes) -> Content:
        cause = "it is a symbolic link that was made outside an enclave"
        raise faults.Fault("unsupported", cause, "if you trust it, make it again in the output")

    def file(self, name: bytes, descriptor: int, status: os.stat_result) -> Content:
        tree = open_stored(descriptor, self.secret)
        if tree is None:
            return Content(0, (), warning=NO_HEADER if status.st_size > 2 * SLOT_SIZE else None)
        if isinstance(tree, Version1Tree):
            path = os.path.join(self.path, name)
            if self.checks_names and not tree.is_bound_to(path):
                raise faults.bound_to_another_path(os.fsdecode(path))
            return Content(tree.size, tree.runs())
        if tree.header.kind == Kind.RECORD:
            cause = "it is a directory's record under another name"
            raise faults.Fault("moved", cause, "put it back as .sgxrwenc")
        if self.checks_names:
            self._check_name(name, tree.header)
        if tree.header.kind == Kind.FILE:
            return Content(tree.size, tree.runs(), warning=tree.warning)
        target = _first_bytes(tree)
        if not 0 < len(target) == tree.size <= entries.TARGET_LIMIT or b"\0" in target:
            raise faults.damaged("it is a symbolic link without a possible target")
        return Content.of_symbolic_link(target)

    def _check_name(self, name: bytes, header: Header) -> None:
        if self.id is None:
            raise faults.no_record("its directory")
        tag = names.name_tag(self.id, name)
        if tag not in header.name_tags and not _has(self.descriptor, names.voucher(tag, header.id)):
            raise faults.moved()


def _has(directory: int, name: bytes) -> bool:
    with faults.reading(), suppress(FileNotFoundError):
        os.stat(name, dir_fd=directory, follow_symlinks=False)
        return True
    return False


def _first_bytes(tree: Tree) -> bytes:
    """One run at most, whatever size the file claims."""
    run = next(tree.runs(), None)
    return run.data if run and run.first_block == 0 else b""


def _read_record(directory: int, secret: bytes) -> Record | None:
    if not _has(directory, names.RECORD):
        return None
    try:
        status = entries.status_of(directory, names.RECORD)
        if not stat.S_ISREG(status.st_mode):
            raise faults.damaged("it is no file")
        with entries.open_entry(directory, names.RECORD, status) as descriptor:
            if (tree := open_stored(descriptor, secret)) is None:
                return None
            if not isinstance(tree, Version2Tree) or tree.header.kind != Kind.RECORD:
                raise faults.damaged("it is no record")
            return Record(tree.header, _first_bytes(tree).partition(b"\0")[0])
    except faults.Fault as fault:
        if fault.kind not in ("damaged", "plain"):
            raise
        cause = "its record (the hidden file .sgxrwenc) is damaged"
        remedy = f"restore that file, or {faults.IGNORE_NAMES}"
        raise faults.Fault("damaged", cause, remedy) from fault


def _is_a_top(directory: int) -> bool:
    with suppress(faults.Fault):
        return _read_record(directory, names.SECRET_OF_TOP_RECORD) is not None
    return False
