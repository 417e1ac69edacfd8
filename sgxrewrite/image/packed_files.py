"""Reads a file's bytes, and then those of whatever is compressed or archived in it."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from itertools import chain, takewhile
from typing import IO, cast

from sgxrewrite.image.blobs import PIECE_SIZE
from sgxrewrite.support.compression import HEAD_SIZE, decompressor_for, is_tar

ZIP_MAGIC = b"PK\x03\x04"
DEPTH_LIMIT = 4
# An archive that is made to grow without end must not hold up the build.
GROWTH_LIMIT, GROWTH_ALLOWANCE = 1000, 1 << 28


def pieces_at_any_depth(file: IO[bytes]) -> Iterator[bytes]:
    """`file` must be seekable. An archive that is damaged is read as far as it can be."""
    left = file.seek(0, os.SEEK_END) * GROWTH_LIMIT + GROWTH_ALLOWANCE
    file.seek(0)
    for piece in _pieces(file, depth=0):
        yield piece
        if (left := left - len(piece)) < 0:
            return


def _pieces(file: IO[bytes], depth: int) -> Iterator[bytes]:
    head = file.read(HEAD_SIZE)
    is_packed = decompressor_for(head) or is_tar(head) or head.startswith(ZIP_MAGIC)
    if not is_packed or depth == DEPTH_LIMIT:
        yield head
        yield from _rest_of(file)
    elif depth == 0:
        yield head
        yield from _rest_of(file)
        yield from _contents(file, head, depth)
    else:
        # Going back in a compressed stream would unpack it again from its start.
        with tempfile.SpooledTemporaryFile(16 * PIECE_SIZE) as copy:
            with _ignoring_damage():
                for piece in chain([head], _rest_of(file)):
                    copy.write(piece)
                    yield piece
            yield from _contents(copy, head, depth)


def _rest_of(file: IO[bytes]) -> Iterator[bytes]:
    """What precedes a damaged part is still given, which a plain `read` would drop."""
    return iter(lambda: cast(BufferedIOBase, file).read1(PIECE_SIZE), b"")


def _contents(file: IO[bytes], head: bytes, depth: int) -> Iterator[bytes]:
    import tarfile  # few builds need these
    import zipfile

    file.seek(0)
    with _ignoring_damage():
        if decompressor := decompressor_for(head):
            with decompressor(file) as content:
                yield from _pieces(content, depth + 1)
        elif is_tar(head):
            with tarfile.open(fileobj=file, mode="r:") as archive:
                for member in takewhile(lambda it: it.size >= 0, archive):
                    if member.isreg() and (stored := archive.extractfile(member)):
                        yield from _pieces(stored, depth + 1)
        else:
            with zipfile.ZipFile(file) as folder:
                for entry in folder.infolist():
                    with _ignoring_damage(), folder.open(entry) as content:
                        yield from _pieces(content, depth + 1)


@contextmanager
def _ignoring_damage() -> Iterator[None]:
    """To the image an archive is only bytes. But a failing disk must not pass for a bad archive."""
    try:
        yield
    except OSError as error:
        if error.errno not in (None, errno.EINVAL):
            raise
    except MemoryError:
        raise
    except Exception:  # each decoder has errors of its own, and lets a few common ones through
        return
