"""Finds the objects that a program unpacks as it runs: in zip files, such as jars and wheels, and
in PyInstaller's archives. Nothing is written to disk."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, NamedTuple

from sgxrewrite.elf.reader import ELF_MAGIC, Elf, ElfError, FileBytes, Linkage, map_file
from sgxrewrite.resolve import pyinstaller
from sgxrewrite.support.errors import explain_os_errors

ZIP_MAGIC, ZIP_END_MAGIC = b"PK\x03\x04", b"PK\x05\x06"
ZIP_END_REACH = 22 + 0xFFFF  # the last record, with its longest comment
HEAD_SIZE = 20  # up to an ELF header's machine
X86_64 = b"\x3e\0"
LINUX_ABIS = (0, 3)
# Of one archive, with all that is nested in it.
DEPTH_LIMIT = 4
MEMBER_LIMIT = 1_000_000
GROWTH_LIMIT, GROWTH_ALLOWANCE = 20, 256 << 20
PIECE_SIZE = 1 << 20


class PastLimit(Exception):
    """Its text names the limit."""


class PackedObject(NamedTuple):
    name: str  # its path in the archive; a nested archive counts as a folder
    content: bytes
    linkage: Linkage


@dataclass
class Packed:
    """What one file holds."""

    objects: list[PackedObject] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    python_library: str | None = None  # which a PyInstaller program will load


def packed_in(host_path: str) -> Packed:
    """The x86-64 Linux objects in a file. An archive past a limit gives none, and a problem."""
    with map_file(host_path) as data:
        reader = _Reader(len(data) * GROWTH_LIMIT + GROWTH_ALLOWANCE)
        try:
            if data[:4] == ELF_MAGIC:
                reader.read_pyinstaller(data)
            if _is_zip(data):
                remedy = "check its permissions"
                with explain_os_errors(host_path, "read it", remedy), open(host_path, "rb") as file:
                    reader.read_zip(file, "", depth=1)
        except PastLimit as limit:
            return Packed(problems=[str(limit)])
    return reader.packed


def _is_zip(data: FileBytes) -> bool:
    """A script or a launcher may come first."""
    if data[:4] == ZIP_MAGIC:
        return True
    if not data[:4].startswith((b"#!", ELF_MAGIC)):
        return False
    end = data.rfind(ZIP_END_MAGIC, max(0, len(data) - ZIP_END_REACH))
    return end >= 0 and end + 22 + int.from_bytes(data[end + 20 : end + 22], "little") == len(data)


class _Inflater(io.RawIOBase):
    """A zlib stream, unpacked only as far as it is read."""

    def __init__(self, data: bytes) -> None:
        self._rest, self._state = data, zlib.decompressobj()

    def read(self, size: int = -1) -> bytes:
        piece = self._state.decompress(self._rest, max(size, 0))
        self._rest = self._state.unconsumed_tail
        if not piece and not self._state.eof:
            raise EOFError
        return piece


class _Reader:
    def __init__(self, size_limit: int) -> None:
        self.packed = Packed()
        self._size_limit = self._bytes_left = size_limit
        self._members_left = MEMBER_LIMIT

    def read_pyinstaller(self, data: FileBytes) -> None:
        try:
            loaded_size = max(it.offset + it.file_size for it in Elf(data, "").loads)
            table = pyinstaller.read_table(data, loaded_size)
        except ElfError:
            return
        except ValueError as error:
            self.packed.problems.append(str(error))
            return
        if table is not None:
            self.packed.python_library = table.python_library
            self._count_members(len(table.rows))
            for row in table.rows:
                self._count(row.stored_size)
                stored = data[row.start : row.start + row.stored_size]
                opener = partial(_Inflater if row.is_compressed else io.BytesIO, stored)
                self._read_member(row.name, opener, depth=1)

    def read_zip(self, file: IO[bytes], prefix: str, depth: int) -> None:
        import zipfile  # few builds need it

        if depth > DEPTH_LIMIT:
            raise PastLimit(f"its archives are nested more than {DEPTH_LIMIT} deep")
        damage = f"{prefix.rstrip('/') or 'it'} is a damaged zip file"
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            self.packed.problems.append(damage)
            return
        members = [it for it in archive.infolist() if not it.filename.endswith(".class")]
        self._count_members(len(members))
        # Members that share their bytes could each take as long to read as the whole file.
        if sum(it.compress_size for it in members) > file.seek(0, io.SEEK_END):
            self.packed.problems.append(damage)
            return
        for member in members:
            if member.file_size < HEAD_SIZE:
                continue
            # zipfile unpacks other methods without a bound, and Java reads only these.
            if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                self._read_member(prefix + member.filename, partial(archive.open, member), depth)
            elif ".so" in member.filename:
                self.packed.problems.append(f"{prefix}{member.filename} is not packed by deflate")

    def _read_member(
        self, name: str, opener: Callable[[], IO[bytes] | _Inflater], depth: int
    ) -> None:
        try:
            with opener() as member:
                head = member.read(HEAD_SIZE)
                if not head.startswith(ZIP_MAGIC) and not _is_for_this_machine(head):
                    return
                content = b"".join([head, *self._pieces(member.read)])
        except (PastLimit, MemoryError):
            raise
        except Exception:  # each decoder has errors of its own
            self.packed.problems.append(f"{name} is damaged or encrypted")
            return
        if head.startswith(ZIP_MAGIC):
            self.read_zip(io.BytesIO(content), f"{name}/", depth + 1)
        else:
            with suppress(ElfError):
                self.packed.objects.append(PackedObject(name, content, Elf(content, name).linkage))

    def _pieces(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        while piece := read(PIECE_SIZE):
            self._count(len(piece))
            yield piece

    def _count_members(self, count: int) -> None:
        self._members_left -= count
        if self._members_left < 0:
            raise PastLimit(f"it has more than {MEMBER_LIMIT:,} members")

    def _count(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise PastLimit(f"it unpacks to more than {self._size_limit >> 20:,} MiB")


def _is_for_this_machine(head: bytes) -> bool:
    return head.startswith(ELF_MAGIC) and head[18:20] == X86_64 and head[7] in LINUX_ABIS
