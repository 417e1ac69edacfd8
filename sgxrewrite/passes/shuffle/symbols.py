"""An object's symbols with their names, and the sections that hold its code.

Sections and the full symbol table are hints, which may only name code or pin it.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from sgxrewrite.elf.reader import Elf
from sgxrewrite.elf.relocations import DT_SYMTAB, records
from sgxrewrite.elf.tables import SHF_ALLOC_AND_EXECINSTR, SHT_SYMTAB

DT_HASH, DT_GNU_HASH = 4, 0x6FFFFEF5
STT_OBJECT, STT_FUNC, STT_TLS, STT_GNU_IFUNC = 1, 2, 6, 10
SHN_ABS = 0xFFF1
SYMBOL = struct.Struct("<IBxHQQ")  # name, binding and type, section, value and size
SECTION = struct.Struct("<IIQQQQI20x")
WORD, GNU_HASH_HEADER = struct.Struct("<I"), struct.Struct("<III4x")
NAME_LIMIT = 1024


class Symbol(NamedTuple):
    name: str
    type: int
    address: int  # 0 if it has none here
    size: int


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbols:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        table = _file_records(elf, elf.header.sections_offset, elf.header.section_count, SECTION)
        self._sections = [Section(*each) for each in table]
        self.dynamic = list(self._read_dynamic())  # in the order by which relocations name them
        self.all = self.dynamic + list(self._read_full_table())

    def code_sections(self) -> list[range]:
        return [
            range(each.address, each.address + each.size)
            for each in self._sections
            if each.flags & SHF_ALLOC_AND_EXECINSTR == SHF_ALLOC_AND_EXECINSTR
        ]

    def section_named(self, name: str) -> range | None:
        for names in self._sections[self._elf.header.section_names_index :][:1]:
            for each in self._sections:
                if self._name(names.offset + each.name) == name:
                    return range(each.address, each.address + each.size)
        return None

    def function_names(self) -> dict[int, str]:
        kinds = (STT_FUNC, STT_GNU_IFUNC)
        return {each.address: each.name for each in reversed(self.all) if each.type in kinds}

    def _read_dynamic(self) -> Iterator[Symbol]:
        elf, tags = self._elf, dict(self._elf.dynamic_entries())
        if DT_SYMTAB in tags:
            start, names = tags[DT_SYMTAB], elf.linkage.strings.start
            extent = range(start, start + _dynamic_symbol_count(elf, tags) * SYMBOL.size)
            yield from (self._symbol(names, *each) for each in records(elf, extent, SYMBOL))

    def _read_full_table(self) -> Iterator[Symbol]:
        tables = [each for each in self._sections if each.type == SHT_SYMTAB]
        for table in tables[:1]:
            for names in self._sections[table.link :][:1]:
                found = _file_records(self._elf, table.offset, table.size // SYMBOL.size, SYMBOL)
                yield from (self._symbol(names.offset, *each) for each in found)

    def _symbol(self, names: int, *fields: int) -> Symbol:
        name, information, section, value, size = fields
        has_address = information & 0xF != STT_TLS and section != SHN_ABS
        return Symbol(self._name(names + name), information & 0xF, value * has_address, size)

    def _name(self, offset: int) -> str:
        name = self._elf.data[offset : offset + NAME_LIMIT].partition(b"\0")[0]
        return name.decode("utf-8", "backslashreplace")


def _file_records(
    elf: Elf, offset: int, count: int, layout: struct.Struct
) -> Iterator[tuple[int, ...]]:
    data = elf.data[offset : offset + count * layout.size]
    return layout.iter_unpack(data[: len(data) - len(data) % layout.size])


def _dynamic_symbol_count(elf: Elf, tags: dict[int, int]) -> int:
    """Only the hash tables tell. GNU's may leave out some imports."""

    def words(start: int, count: int) -> Iterator[int]:
        return (word for [word] in records(elf, range(start, start + count * WORD.size), WORD))

    if DT_HASH in tags:
        return next(words(tags[DT_HASH] + WORD.size, 1), 0)
    start = tags.get(DT_GNU_HASH, 0)
    header = range(start, start + GNU_HASH_HEADER.size * bool(start))
    for bucket_count, first, filter_size in records(elf, header, GNU_HASH_HEADER):
        buckets = header.stop + filter_size * 8
        last = max(words(buckets, bucket_count), default=0)
        if last < first:
            return first
        chain = words(buckets + (bucket_count + last - first) * WORD.size, len(elf.data))
        return last + next((index for index, word in enumerate(chain, 1) if word & 1), 0)
    return 0
