"""What the dynamic linker is told: the addresses it stores, and the functions it calls."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from functools import cached_property

from sgxrewrite.elf.reader import DT_STRSZ, DT_STRTAB, Elf

DT_PLTRELSZ, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_INIT, DT_FINI, DT_JMPREL = 2, 6, 7, 8, 12, 13, 23
# The tags of each array's address and size: DT_INIT_ARRAY, DT_FINI_ARRAY and DT_PREINIT_ARRAY.
INITIALISER_ARRAYS = ((25, 27), (26, 28), (32, 33))
R_GLOB_DAT, R_JUMP_SLOT, R_RELATIVE, R_IRELATIVE = 6, 7, 8, 37

RELOCATION = struct.Struct("<QIIQ")  # place, type, symbol and addend
SYMBOL = struct.Struct("<I4xQ8x")  # name and value
POINTER = struct.Struct("<Q")
NAME_LIMIT = 256


class Relocations:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._tags = dict(elf.dynamic_entries())

    def initialisers(self, more_arrays: Iterable[range]) -> Iterator[int]:
        """The functions that run at loading and at exit, the resolvers of IFUNCs among them."""
        yield from (self._tags[tag] for tag in (DT_INIT, DT_FINI) if tag in self._tags)
        yield from self._addends(R_IRELATIVE).values()
        for array in (*(self._extent(*tags) for tags in INITIALISER_ARRAYS), *more_arrays):
            for index, [stored] in enumerate(records(self._elf, array, POINTER)):
                yield self._relative.get(array.start + index * POINTER.size, stored)

    def addresses(self) -> Iterator[int]:
        """Those that it stores in the object, and those that it gives to other objects."""
        yield from self._relative.values()
        yield from (value for _, value in self._symbols())

    def exported_at(self, name: bytes) -> list[int]:
        """The addresses of its symbols of this name, of which each version may have its own."""
        names = self._extent(DT_STRTAB, DT_STRSZ)
        text, wanted = self._elf.read(names.start, names.stop - names.start), name + b"\0"
        symbols = self._symbols() if wanted in text else ()
        return sorted({value for at, value in symbols if value and text.startswith(wanted, at)})

    def import_at(self, slot: int) -> bytes:
        """The name of the symbol whose address goes into this slot, if there is one."""
        if slot not in self._imports:
            return b""
        start = self._tags.get(DT_SYMTAB, 0) + self._imports[slot] * SYMBOL.size
        for name, _ in records(self._elf, range(start, start + SYMBOL.size), SYMBOL):
            text = self._elf.read(self._tags.get(DT_STRTAB, 0) + name, NAME_LIMIT)
            return text.partition(b"\0")[0]
        return b""

    def has_name(self, name: bytes) -> bool:
        """Whether it imports or exports such a symbol."""
        names = self._extent(DT_STRTAB, DT_STRSZ)
        return name + b"\0" in self._elf.read(names.start, names.stop - names.start)

    @cached_property
    def _imports(self) -> dict[int, int]:
        kinds = (R_GLOB_DAT, R_JUMP_SLOT)
        return {place: symbol for place, kind, symbol, _ in self._all() if kind in kinds}

    @cached_property
    def _relative(self) -> dict[int, int]:
        return self._addends(R_RELATIVE)

    def _symbols(self) -> Iterable[tuple[int, ...]]:
        """No tag gives the table's size, but linkers put its names behind it."""
        if DT_SYMTAB not in self._tags:
            return ()
        table = range(self._tags[DT_SYMTAB], self._tags.get(DT_STRTAB, 0))
        return records(self._elf, table, SYMBOL)

    def _addends(self, wanted: int) -> dict[int, int]:
        return {place: addend for place, kind, _, addend in self._all() if kind == wanted}

    def _all(self) -> Iterator[tuple[int, ...]]:
        for tags in ((DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)):
            yield from records(self._elf, self._extent(*tags), RELOCATION)

    def _extent(self, start_tag: int, size_tag: int) -> range:
        start = self._tags.get(start_tag, 0)
        return range(start, start + self._tags.get(size_tag, 0))


def records(elf: Elf, extent: range, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
    """As many whole records as the file holds at these addresses."""
    data = elf.read(extent.start, max(extent.stop - extent.start, 0))
    return layout.iter_unpack(data[: len(data) - len(data) % layout.size])
