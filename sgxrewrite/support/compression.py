"""Tells tar archives and compressed files by their first bytes."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

HEAD_SIZE = 512

Decompressor = Callable[[IO[bytes]], Any]  # its context gives a binary file


@contextmanager
def _open_zstd(file: IO[bytes]) -> Iterator[Any]:
    """Reports damage as gzip and bz2 do."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.open(file) as stream:
            yield stream
    except zstd.ZstdError as error:
        raise OSError(str(error)) from error


DECOMPRESSORS: dict[bytes, Decompressor] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    # Left to guess, lzma would take the zeros with which bsdtar pads its output for a new stream.
    rb"\xfd7zXZ\x00": partial(lzma.open, format=lzma.FORMAT_XZ),
    rb"\x5d\x00\x00": lzma.open,
    # A frame, or a skippable one, with which pzstd starts.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,
}


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def decompressor_for(head: bytes) -> Decompressor | None:
    """What opens a file that starts so. Read to its end, the result checks the checksum."""
    return next((it for magic, it in DECOMPRESSORS.items() if re.match(magic, head)), None)
