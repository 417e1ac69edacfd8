"""The file system that absolute paths are taken from: this machine's, or `--root`'s."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.termination import unwinding_on_signals


@dataclass(frozen=True)
class Root:
    folder: str = "/"
    archive: str | None = None  # what `folder` was unpacked from
    run_config: object = field(default=None, compare=False)  # a container's JSON, unchecked

    @property
    def is_host(self) -> bool:
        return self.folder == "/"


@contextmanager
def open_root(root: str | os.PathLike[str] | None) -> Iterator[Root]:
    """A tree as it is, or an archive or OCI layout unpacked for as long as the block lasts."""
    if root is None:
        yield Root()
        return
    path = os.fspath(root)
    if not os.path.exists(path):
        remedy = "give --root an unpacked tree, or an OCI or `docker save` archive"
        raise SgxRewriteError(path, "no such file or folder", remedy)
    if not os.path.isdir(path) and not os.path.isfile(path):
        raise SgxRewriteError(path, "it is not a regular file", "save the archive to one first")
    if os.path.isdir(path) and not os.path.isfile(os.path.join(path, "oci-layout")):
        yield Root(os.path.realpath(path))
        return

    from sgxrewrite.resolve.containers import unpack_root  # few builds need tarfile

    with unwinding_on_signals(), _scratch_folder() as folder:
        run_config = unpack_root(path, folder)
        yield Root(os.path.realpath(folder), path, run_config)


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """Unlike a TemporaryDirectory, it goes even if a signal comes while it is made or removed."""
    folder = os.path.join(tempfile.gettempdir(), f"sgxrewrite-root-{os.urandom(16).hex()}")
    try:
        with explain_os_errors(folder, "create it", "set TMPDIR to a folder with room"):
            os.mkdir(folder, 0o700)
        yield folder
        shutil.rmtree(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
