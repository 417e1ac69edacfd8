"""The functions in Go's own table, `.gopclntab`, which stripping leaves in place."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from sgxrewrite.elf.reader import PF_X, Elf

# What follows the version's byte: the rest of the magic, the instruction and pointer sizes.
SIGNATURE = b"\xff\xff\xff\x00\x00\x01\x08"
WORD = struct.Struct("<Q")
INT3 = 0xCC
FUNCTION_ALIGNMENT = 16
SAMPLE_SIZE = 64
TABLE_LIMIT = 64
BASE_FIELD = 3  # a word of the header, if the entries are relative


class Layout(NamedTuple):
    table_field: int | None  # which word of the header holds the table's offset
    entry: struct.Struct
    is_relative: bool  # to the start of Go's code


LAYOUTS = {
    0xFB: Layout(None, struct.Struct("<Q8x"), False),  # Go 1.2
    0xFA: Layout(7, struct.Struct("<Q8x"), False),  # 1.16
    0xF0: Layout(8, struct.Struct("<I4x"), True),  # 1.18
    0xF1: Layout(8, struct.Struct("<I4x"), True),  # 1.20
}


def find_go_functions(elf: Elf) -> list[range]:
    for offset in _headers(elf):
        layout = LAYOUTS[elf.data[offset]]
        entries = _read_entries(elf, offset, layout)
        base = _find_base(elf, offset, entries, layout.is_relative) if entries else None
        if base is not None:
            return [range(base + start, base + end) for start, end in pairwise(entries)]
    return []


def _headers(elf: Elf) -> Iterator[int]:
    """Each place where the table may start. The signature also occurs as a mere constant."""
    position = 0
    for _ in range(TABLE_LIMIT):
        position = elf.data.find(SIGNATURE, position + 1)
        if position < 0:
            return
        if elf.data[position - 1] in LAYOUTS and position + 9 * WORD.size <= len(elf.data):
            yield position - 1


def _read_entries(elf: Elf, header: int, layout: Layout) -> list[int]:
    """Where each function starts, and where the last one ends."""
    [count] = WORD.unpack_from(elf.data, header + WORD.size)
    start = header + 2 * WORD.size
    if layout.table_field is not None:
        start = header + WORD.unpack_from(elf.data, header + layout.table_field * WORD.size)[0]
    end = start + (count + 1) * layout.entry.size
    if count < SAMPLE_SIZE or end > len(elf.data):
        return []
    entries = [entry for [entry] in layout.entry.iter_unpack(elf.data[start:end])]
    return entries if all(first <= second for first, second in pairwise(entries)) else []


def _find_base(elf: Elf, header: int, entries: list[int], is_relative: bool) -> int | None:
    """Where the entries count from.

    The header's own field is 0 in position-independent programs and since Go 1.26. But Go fills
    the space before each function with INT3, and only the true base lines the entries up with it.
    """
    step = len(entries) // SAMPLE_SIZE
    sample = entries[1::step][:SAMPLE_SIZE]
    [stated] = WORD.unpack_from(elf.data, header + BASE_FIELD * WORD.size)
    for load in elf.loads:
        if not load.flags & PF_X:
            continue
        lowest, highest = load.address - entries[0], load.address + load.file_size - entries[-1]
        bases = range(lowest + -lowest % FUNCTION_ALIGNMENT, highest + 1, FUNCTION_ALIGNMENT)
        likely = stated if is_relative else 0
        for base in chain([likely] * (lowest <= likely <= highest), bases if is_relative else ()):
            if _follow_padding(elf, sample, base - load.address + load.offset):
                return base
    return None


def _follow_padding(elf: Elf, sample: list[int], file_bias: int) -> bool:
    misses = 0
    for entry in sample:
        misses += elf.data[file_bias + entry - 1] != INT3
        if misses > SAMPLE_SIZE // 4:
            return False
    return True
