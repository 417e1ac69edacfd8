"""Write a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors

StrPath = str | os.PathLike[str]

WRITE_REMEDY = "choose a file in a writable folder with free space"


@contextmanager
def atomic_output(
    path: StrPath, mode: int = 0o666, *, replace: bool = True, durable: bool = True
) -> Iterator[BinaryIO]:
    """Yield a new seekable file, which takes the name `path` when the block succeeds.

    Without `replace`, a file that has that name by then stays. `durable` waits for the disk.
    """
    with explain_os_errors(path, "write it", WRITE_REMEDY):
        if os.path.exists(path) and not os.path.isfile(path):
            # A pipe or a device must never be replaced by a file.
            with open(path, "wb") as stream, tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                shutil.copyfileobj(spool, stream)
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".partial-{os.urandom(8).hex()}")
        try:
            with _partial_file(partial, mode) as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            _publish(partial, target, replace)
        finally:
            with suppress(OSError):
                partial.unlink()


@contextmanager
def _partial_file(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Where the system allows, it has no name until it is whole, so a kill leaves nothing."""
    descriptor = None
    if os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, mode)
    is_nameless = descriptor is not None
    if descriptor is None:
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
    with open(descriptor, "w+b") as file:
        yield file
        if is_nameless:
            # Only linkat follows this link, and Python uses linkat only if given a `src_dir_fd`.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def _publish(partial: Path, target: Path, replace: bool) -> None:
    if replace:
        partial.replace(target)
    else:
        with suppress(FileExistsError):
            os.link(partial, target)


def write_output(path: StrPath, pieces: Iterable[bytes], mode: int = 0o666) -> None:
    with atomic_output(path, mode) as file:
        file.writelines(pieces)


def refuse_to_overwrite(output: StrPath, inputs: Iterable[StrPath]) -> None:
    if not os.path.isfile(output):
        return
    for each in inputs:
        if os.path.exists(each) and os.path.samefile(output, each):
            raise SgxRewriteError(output, "it is also an input", "choose another output")


def sync_folder(path: StrPath) -> None:
    """Wait until the disk has the folder's names."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
