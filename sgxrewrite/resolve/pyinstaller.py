"""Reads the table of the archive that PyInstaller puts in its programs.

PyInstaller's own reader comes only with the whole of PyInstaller, and has no limit on sizes.
"""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from typing import NamedTuple

from sgxrewrite.elf.reader import FileBytes

MAGIC = b"MEI\x0c\x0b\x0a\x0b\x0e"
# The magic, the archive's size, its table's offset and size, Python's version and its library.
FOOTER = struct.Struct("!8sIIII64s")
# The row's size, the member's offset and two sizes, whether it is compressed, and its type.
ROW = struct.Struct("!IIII?c")
UNPACKED_TYPES = b"bxZ"  # binaries, data and zip files; the rest never becomes a file


class Row(NamedTuple):
    name: str
    start: int
    stored_size: int
    is_compressed: bool


@dataclass(frozen=True)
class Table:
    python_library: str
    rows: list[Row]


def read_table(data: FileBytes, loaded_size: int) -> Table | None:
    """None for any other program. The archive lies past all that is loaded. Raises ValueError."""
    footer = data.rfind(MAGIC, loaded_size)
    if footer < 0 or footer + FOOTER.size > len(data):
        return None
    _, size, table_offset, table_size, _, library = FOOTER.unpack_from(data, footer)
    start = footer + FOOTER.size - size
    at, end = start + table_offset, start + table_offset + table_size
    if start < 0 or end > footer:
        return None
    rows = []
    while at < end:
        row_size, offset, stored_size, _, is_compressed, kind = ROW.unpack_from(data, at)
        if not ROW.size < row_size <= end - at or start + offset + stored_size > footer:
            raise ValueError("its table is damaged")
        if kind in UNPACKED_TYPES:
            name = _text(data[at + ROW.size : at + row_size])
            rows.append(Row(name, start + offset, stored_size, is_compressed))
        at += row_size
    return Table(_text(library), rows)


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])
