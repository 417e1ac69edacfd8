"""Tells tar archives and compressed files by their first bytes."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from functools import partial
from typing import IO, Any

HEAD_SIZE = 512

Decompressor = Callable[[IO[bytes]], Any]  # gives a binary file

DECOMPRESSORS: dict[bytes, Decompressor] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    # Left to guess, lzma would take the zeros with which bsdtar pads its output for a new stream.
    rb"\xfd7zXZ\x00": partial(lzma.open, format=lzma.FORMAT_XZ),
    rb"\x5d\x00\x00": lzma.open,
}


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def decompressor_for(head: bytes) -> Decompressor | None:
    """What opens a file that starts so. Read to its end, the result checks the checksum."""
    return next((it for magic, it in DECOMPRESSORS.items() if re.match(magic, head)), None)
