"""The layout of a trace, as abi/trace.h has it."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

MAGIC = b"SGXRWTRC"
VERSION = 1
HASH_SIZE = 32
GROUP_LIMIT = 0x1000000
HEADER = struct.Struct("<8sIIQ32s")  # magic, version, reserved, run, image
GROUP = struct.Struct("<II")  # size, count of records
RECORD = struct.Struct("<IIQ")  # kind, size, connection


class Kind(IntEnum):
    CLIENT = 1
    LIBRARY = 2
    INPUT = 3
    INPUT_END = 4
    OUTPUT = 5
    OUTPUT_END = 6
    BROKEN = 7
    END = 8


class Record(NamedTuple):
    kind: int
    connection: int
    data: bytes


def records_in(group: bytes) -> Iterator[Record]:
    """`group` is its records, which `TraceReader` has checked."""
    at = 0
    while at < len(group):
        kind, size, connection = RECORD.unpack_from(group, at)
        at += RECORD.size + size
        yield Record(kind, connection, group[at - size : at])


def header_of(run: int, image: bytes) -> bytes:
    return HEADER.pack(MAGIC, VERSION, 0, run, image)


def first_head(run: int, image: bytes) -> bytes:
    return hashlib.sha256(header_of(run, image)).digest()
