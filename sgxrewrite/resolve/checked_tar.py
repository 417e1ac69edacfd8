"""Opens a tar archive only after checking it to its end.

`tarfile` alone takes a bad header for the end of the archive, and stops before the compressor's
checksum.
"""

from __future__ import annotations

import lzma
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sgxrewrite.support.compression import HEAD_SIZE, decompressor_for

MEMBER_LIMIT = 2_000_000
PIECE_SIZE = 1 << 20
SAVE_AGAIN = "save or copy it again"


class ArchiveError(Exception):
    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


@contextmanager
def decompressed(file: IO[bytes], subject: str) -> Iterator[IO[bytes]]:
    """The plain bytes, in a file: each step back in a compressed stream would unpack it again."""
    head = file.read(HEAD_SIZE)
    file.seek(0)
    if (decompressor := decompressor_for(head)) is None:
        yield file
        return
    with tempfile.TemporaryFile() as plain:
        try:
            with decompressor(file) as stream:
                shutil.copyfileobj(stream, plain, PIECE_SIZE)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise  # the disk's fault, not the archive's
            raise ArchiveError(f"{subject} is damaged ({error})", SAVE_AGAIN) from error
        plain.seek(0)
        yield plain


@contextmanager
def open_tar(file: IO[bytes], subject: str, *, is_whole: bool = False) -> Iterator[tarfile.TarFile]:
    """`is_whole` says that a digest vouches for it. Some tools write layers without an end mark."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        last = ""
        for count, member in enumerate(archive, 1):
            if count > MEMBER_LIMIT:
                raise ArchiveError(f"{subject} has more than {MEMBER_LIMIT:,} members")
            if member.size < 0:
                raise ArchiveError(f"{subject} has a damaged header for {member.name}", SAVE_AGAIN)
            last = f" after {member.name}"
        file.seek(archive.offset)
        zeros = 0
        while piece := file.read(PIECE_SIZE):
            if piece.strip(b"\0"):
                raise ArchiveError(f"{subject} has a damaged header{last}", SAVE_AGAIN)
            zeros += len(piece)
        if zeros < tarfile.BLOCKSIZE and not is_whole:
            raise ArchiveError(f"{subject} is cut short{last}", SAVE_AGAIN)
        yield archive
