"""The addresses of code that an object's data holds once it is loaded."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from sgxrewrite.elf.reader import Elf
from sgxrewrite.elf.relocations import (
    DT_JMPREL,
    DT_PLTRELSZ,
    DT_RELA,
    DT_RELASZ,
    POINTER,
    R_IRELATIVE,
    R_JUMP_SLOT,
    R_RELATIVE,
    records,
)
from sgxrewrite.passes.shuffle.symbols import Symbol

DT_RELRSZ, DT_RELR = 35, 36
R_64 = 1
RELOCATION = struct.Struct("<QIIq")  # place, type, symbol and addend
PLACES_PER_BITMAP = 63


def relocated_addresses(elf: Elf, symbols: list[Symbol]) -> Iterator[tuple[int, int]]:
    """Each place, and the address that it gets."""
    tags = dict(elf.dynamic_entries())

    def table(start_tag: int, size_tag: int, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        start = tags.get(start_tag, 0)
        return records(elf, range(start, start + tags.get(size_tag, 0)), layout)

    for start_tag, size_tag in ((DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)):
        for place, kind, symbol, addend in table(start_tag, size_tag, RELOCATION):
            if kind in (R_RELATIVE, R_IRELATIVE):
                yield place, addend
            elif kind == R_JUMP_SLOT:
                yield place, word_at(elf, place)  # the way into the PLT, until it is bound
            elif kind == R_64 and symbol < len(symbols) and symbols[symbol].address:
                yield place, symbols[symbol].address + addend
    for place in _packed_places(table(DT_RELR, DT_RELRSZ, POINTER)):
        yield place, word_at(elf, place)


def words_within(elf: Elf, code: range) -> set[int]:
    """A fixed-address program has no relocations to tell its pointers from its numbers."""
    low, high, found = code.start, code.stop, set()
    for load in elf.loads:
        extent = range(load.address + -load.address % POINTER.size, load.address + load.file_size)
        found |= {word for [word] in records(elf, extent, POINTER) if low <= word < high}
    return found


def _packed_places(table: Iterator[tuple[int, ...]]) -> Iterator[int]:
    """RELR: an even word is a place, and an odd one is a bitmap of the places that follow."""
    place = 0
    for [word] in table:
        if word & 1:
            bits = (bit for bit in range(PLACES_PER_BITMAP) if word >> bit & 2)
            yield from (place + bit * POINTER.size for bit in bits)
            place += PLACES_PER_BITMAP * POINTER.size
        else:
            yield word
            place = word + POINTER.size


def word_at(elf: Elf, place: int) -> int:
    return int.from_bytes(elf.read(place, POINTER.size), "little")
