"""The ELF model: what the kernel and the dynamic linker read of a file, checked as it is read.

This is the package's only ELF parser. It exists because importing LIEF takes longer than a whole
build whose rewrites are cached, and it reads only what such a build needs. LIEF reads the rest
(tables.py).
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sgxrewrite.support.abi import PAGE_SIZE
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors

FileBytes = bytes | mmap.mmap

ELF_MAGIC = b"\x7fELF"
USER_ADDRESS_LIMIT = 1 << 47
# Linux refuses program headers that take more than 64 KiB.
SEGMENT_LIMIT = 1170
DYNAMIC_ENTRY_LIMIT = 65536
STRING_LIMIT = 1 << 20

ET_EXEC, ET_DYN = 2, 3
EM_X86_64 = 62
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_PHDR, PT_GNU_EH_FRAME = 1, 2, 3, 6, 0x6474E550
PT_GNU_RELRO = 0x6474E552
PF_X, PF_W, PF_R = 1, 2, 4
DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SONAME, DT_RPATH = 1, 5, 10, 14, 15
DT_TEXTREL, DT_RUNPATH, DT_FLAGS, DT_FILTER = 22, 29, 30, 0x7FFFFFFF
DF_TEXTREL = 4

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<I20xQQ24x")  # name, offset and size
DYNAMIC_ENTRY = struct.Struct("<qQ")

MACHINE_NAMES = {
    3: "32-bit x86",
    8: "MIPS",
    20: "PowerPC",
    21: "PowerPC64",
    22: "s390",
    40: "ARM",
    183: "AArch64",
    243: "RISC-V",
    258: "LoongArch",
}
TYPE_NAMES = {1: "an object file", 4: "a core dump"}


class ElfError(SgxRewriteError):
    """The file is not a sound x86-64 program or library."""


class Header(NamedTuple):
    identity: bytes
    type: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    header_size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    section_names_index: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


@dataclass(frozen=True)
class Linkage:
    """What an object asks of the dynamic linker."""

    interpreter: str | None = None
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: str | None = None
    runpath: str | None = None
    has_text_relocations: bool = False
    strings: range = range(0)  # file offsets of the dynamic string table

    @property
    def is_library(self) -> bool:
        return self.interpreter is None and bool(self.needed or self.soname)


def page_down(address: int) -> int:
    return address & -PAGE_SIZE


def page_up(address: int) -> int:
    return page_down(address + PAGE_SIZE - 1)


@contextmanager
def map_file(path: str) -> Iterator[FileBytes]:
    """The bytes of a regular file, read only as far as they are used."""
    with explain_os_errors(path, "read it", "check its permissions"), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else None
    if mapping is None:
        yield b""
    else:
        with mapping:
            yield mapping


class Elf:
    """An x86-64 executable or shared object. Needs no section headers."""

    def __init__(self, data: FileBytes, name: str) -> None:
        self.data = data
        self.name = name
        self.header = self._read_header()
        self.segments = self._read_segments()
        self.loads = [each for each in self.segments if each.type == PT_LOAD]
        self._check_loads()
        self.linkage = self._read_linkage()

    @property
    def image_start(self) -> int:
        return page_down(self.loads[0].address)

    @property
    def image_end(self) -> int:
        return page_up(max(each.address + each.memory_size for each in self.loads))

    def segment_of_type(self, segment_type: int) -> Segment | None:
        return next((each for each in self.segments if each.type == segment_type), None)

    def load_at(self, address: int) -> Segment | None:
        """The segment whose bytes in the file hold this address."""
        for each in self.loads:
            if 0 <= address - each.address < each.file_size:
                return each
        return None

    def file_offset(self, address: int) -> int | None:
        load = self.load_at(address)
        return None if load is None else address - load.address + load.offset

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: fewer at a segment's end, none outside every segment."""
        load = self.load_at(address)
        if load is None:
            return b""
        start = address - load.address + load.offset
        return self.data[start : min(start + size, load.offset + load.file_size)]

    def section_bytes(self, name: str) -> bytes:
        """For our own runtime only: unlike all else here, the section headers are not checked."""
        header = self.header
        table = self.data[header.sections_offset :][: header.section_count * SECTION.size]
        sections = list(SECTION.iter_unpack(table))
        _, start, size = sections[header.section_names_index]
        names = range(start, start + size)
        return b"".join(
            self.data[start : start + size]
            for name_index, start, size in sections
            if self._string(names, name_index) == name
        )

    def _damaged(self, cause: str) -> ElfError:
        return ElfError(self.name, cause, "copy, reinstall or rebuild the file")

    def _truncated(self, part: str) -> ElfError:
        return self._damaged(f"truncated: it has {len(self.data)} bytes and ends before {part}")

    def _read_header(self) -> Header:
        remedy = "use its x86-64 build"
        if self.data[:4] != ELF_MAGIC:
            cause = "not an ELF file" if len(self.data) else "not an ELF file: it is empty"
            raise ElfError(self.name, cause, "name a Linux x86-64 program or a #! script")
        if self.data[4:5] == b"\x01":
            raise ElfError(self.name, "a 32-bit ELF file, and only 64-bit ones run", remedy)
        if len(self.data) < HEADER.size:
            raise self._truncated("its ELF header does")
        header = Header(*HEADER.unpack_from(self.data))
        big_endian = header.identity[5] == 2
        machine = int.from_bytes(self.data[18:20], "big" if big_endian else "little")
        if machine != EM_X86_64:
            architecture = MACHINE_NAMES.get(machine, f"machine {machine}")
            raise ElfError(self.name, f"built for another architecture ({architecture})", remedy)
        if header.identity[4:6] != b"\x02\x01":
            raise self._damaged("its ELF class or byte order is invalid")
        if header.type not in (ET_EXEC, ET_DYN):
            kind = TYPE_NAMES.get(header.type, f"an ELF file of type {header.type}")
            raise ElfError(self.name, f"{kind}, not a program", "name a linked executable")
        return header

    def _read_segments(self) -> list[Segment]:
        header = self.header
        if not 0 < header.segment_count <= SEGMENT_LIMIT:
            raise self._damaged(
                f"it claims {header.segment_count} program headers "
                f"(Linux takes 1 to {SEGMENT_LIMIT})"
            )
        if header.segment_size != SEGMENT.size:
            raise self._damaged(f"its program headers claim {header.segment_size} bytes each")
        end = header.segments_offset + header.segment_count * SEGMENT.size
        if end > len(self.data):
            raise self._truncated("its program headers do")
        table = self.data[header.segments_offset : end]
        return [Segment(*fields) for fields in SEGMENT.iter_unpack(table)]

    def _check_loads(self) -> None:
        if not self.loads:
            raise self._damaged("it has no loadable segment")
        previous_end = 0
        for each in self.loads:
            if each.file_size and each.offset + each.file_size > len(self.data):
                raise self._truncated("a loadable segment does")
            if each.file_size > each.memory_size or (each.address - each.offset) % PAGE_SIZE:
                raise self._damaged(f"its segment at {each.address:#x} cannot be mapped")
            if each.address + each.memory_size > USER_ADDRESS_LIMIT:
                raise self._damaged(f"its segment at {each.address:#x} is outside user memory")
            if each.address < previous_end:
                raise self._damaged("its loadable segments overlap or are out of order")
            previous_end = each.address + each.memory_size

    def _string(self, table: range, index: int) -> str:
        start = table.start + index
        stop = min(table.stop, start + STRING_LIMIT, len(self.data))
        end = self.data.find(b"\0", start, stop) if start < stop else -1
        if end < 0:
            raise self._damaged("a name for the dynamic linker lies outside its table")
        return os.fsdecode(self.data[start:end])

    def dynamic_entries(self) -> list[tuple[int, int]]:
        segment = self.segment_of_type(PT_DYNAMIC)
        if segment is None:
            return []
        size = min(segment.file_size, DYNAMIC_ENTRY_LIMIT * DYNAMIC_ENTRY.size)
        table = self.read(segment.address, size)
        entries = []
        for offset in range(0, len(table) - DYNAMIC_ENTRY.size + 1, DYNAMIC_ENTRY.size):
            tag, value = DYNAMIC_ENTRY.unpack_from(table, offset)
            if tag == 0:
                break
            entries.append((tag, value))
        return entries

    def _read_linkage(self) -> Linkage:
        entries = self.dynamic_entries()
        values = dict(entries)
        start = self.file_offset(values[DT_STRTAB]) if DT_STRTAB in values else None
        strings = range(0)
        if start is not None:
            strings = range(start, min(start + values.get(DT_STRSZ, 0), len(self.data)))

        def name_for(tag: int) -> str | None:
            return self._string(strings, values[tag]) if tag in values else None

        interpreter = None
        if (segment := self.segment_of_type(PT_INTERP)) and segment.file_size:
            interpreter = self._string(range(segment.offset, segment.offset + segment.file_size), 0)
        needed = dict.fromkeys(value for tag, value in entries if tag in (DT_NEEDED, DT_FILTER))
        return Linkage(
            interpreter=interpreter,
            needed=tuple(self._string(strings, index) for index in needed),
            soname=name_for(DT_SONAME),
            rpath=None if DT_RUNPATH in values else name_for(DT_RPATH),
            runpath=name_for(DT_RUNPATH),
            has_text_relocations=DT_TEXTREL in values or bool(values.get(DT_FLAGS, 0) & DF_TEXTREL),
            strings=strings,
        )
