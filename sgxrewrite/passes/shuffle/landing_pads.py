"""Where an exception enters a function, from its table in `.gcc_except_table`."""

from __future__ import annotations

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.shuffle.cursor import OMITTED, Cursor, UnreadableTable
from sgxrewrite.passes.shuffle.frames import Frame

LONGEST_HEADER = 40
# A row takes at most 16 bytes, and covers at least one byte of the function.
TABLE_BYTES_PER_CODE_BYTE = 16
SHARED_TABLE_BYTES = 1 << 16  # the parts of a split function may share a table


def landing_pads(elf: Elf, frame: Frame) -> set[int]:
    if not frame.exception_table:
        return set()
    header = Cursor(elf.read(frame.exception_table, LONGEST_HEADER), frame.exception_table)
    has_own_base = (encoding := header.byte()) != OMITTED
    base = header.encoded(encoding) if has_own_base else frame.start
    if header.byte() != OMITTED:
        header.leb()  # the distance to the types
    encoding, size = header.byte(), header.leb()
    if size > (frame.end - frame.start) * TABLE_BYTES_PER_CODE_BYTE + SHARED_TABLE_BYTES:
        raise UnreadableTable
    start = header.address + header.position
    rows, pads = Cursor(elf.read(start, size), start).part(size), set()
    while not rows.at_end:
        try:
            offset, length, pad = (rows.encoded(encoding) for _ in range(3))
            rows.leb()  # the action
        except UnreadableTable:
            # Clang counts the headers of a split function's later parts among each part's rows.
            if has_own_base:
                break
            raise
        if has_own_base and offset >= frame.end - frame.start:
            break  # as the personality routine does
        if pad and length:
            pads.add(base + pad)
    return pads
