"""Tells tar archives and compressed files by their first bytes."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import IO

HEAD_SIZE = 512
# The module that reads each format. The last is xz, or its forerunner lzma.
MODULES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bz2": re.compile(rb"BZh[1-9]1AY&SY"),
    "lzma": re.compile(rb"\xfd7zXZ\x00|\x5d\x00\x00"),
}

Decompressor = Callable[[IO[bytes]], IO[bytes]]


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def decompressor_for(head: bytes) -> Decompressor | None:
    """What opens a file that starts so. Read to its end, the result checks the checksum."""
    for name, magic in MODULES.items():
        if magic.match(head):
            opener: Decompressor = importlib.import_module(name).open
            return opener
    return None
