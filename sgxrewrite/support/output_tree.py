"""Write a tree of files so that no part of it passes for the whole."""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath
from sgxrewrite.support.termination import ENDING_SIGNALS

# Not hidden: what SIGKILL or a power cut leaves may be large, and may be plain text.
UNFINISHED = "sgxrewrite-unfinished-"
WRITE_REMEDY = "choose a place in a writable folder with free space"


def is_unused_lost_and_found(path: StrPath) -> bool:
    """A new file system has this folder, which only root may list."""
    if os.path.basename(path) != "lost+found" or os.path.islink(path) or not os.path.isdir(path):
        return False
    if os.access(path, os.R_OK):
        return not os.listdir(path)
    return os.path.ismount(os.path.dirname(path))


def require_vacant(output: StrPath) -> None:
    if not os.path.lexists(output):
        return
    remedy = "name a new or an empty directory"
    with explain_os_errors(output, "use it as the output", remedy):
        names = [it.name for it in Path(output).iterdir() if not is_unused_lost_and_found(it)]
    if unfinished := [name for name in names if name.startswith(UNFINISHED)]:
        cause = f"it holds {unfinished[0]}, so another run is writing to it or was cut short"
        raise SgxRewriteError(output, cause, remedy)
    if names:
        raise SgxRewriteError(output, "it is not empty", remedy)


@contextmanager
def atomic_tree(output: StrPath) -> Iterator[Path]:
    """Yield a new directory that no one else can reach. It becomes `output` if the block succeeds.

    An `output` that exists may be a mount point, so it stays, and the entries are moved into it.
    """
    target = Path(os.path.realpath(output))
    exists = target.exists()
    with explain_os_errors(output, "write it", WRITE_REMEDY), ExitStack() as cleanup:
        private = tempfile.mkdtemp(prefix=UNFINISHED, dir=target if exists else target.parent)
        # Opened first, because syncfs reports the write errors since then.
        descriptor = os.open(private, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, descriptor)
        try:
            (tree := Path(private, "tree")).mkdir(0o700)
            yield tree
            _sync_file_system(descriptor)
            with _signals_deferred():
                if exists:
                    _move_entries(tree, target)
                else:
                    _move(tree, target)
            _sync_file_system(descriptor)
        finally:
            with _signals_deferred():
                _remove_tree(private)
        _sync_file_system(descriptor)


def _remove_tree(top: str) -> None:
    """TemporaryDirectory would follow symbolic links to change modes, before Python 3.11.8."""
    for _, directories, _, parent in os.fwalk(top):
        for name in directories:
            if stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
                os.chmod(name, 0o700, dir_fd=parent)
    shutil.rmtree(top)


def _sync_file_system(descriptor: int) -> None:
    """One wait for the disk, where fsync would take one for each file."""
    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _signals_deferred() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, *ENDING_SIGNALS})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _move_entries(tree: Path, target: Path) -> None:
    """The target keeps its owner, and others get no right that they lack in either."""
    if any(it != tree.parent and not is_unused_lost_and_found(it) for it in target.iterdir()):
        raise SgxRewriteError(target, "files appeared in it meanwhile", "name a new directory")
    withheld = ~tree.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    if (mode := target.stat().st_mode) & withheld:
        with explain_os_errors(target, "make it as private as the input", "name a new one in it"):
            target.chmod(stat.S_IMODE(mode) & ~withheld)
    tree.chmod(0o700)
    with ExitStack() as undo:
        # Hidden names go last, and an encrypted directory does not open without its own.
        for entry in sorted(tree.iterdir(), key=lambda each: each.name.startswith(".")):
            _move(entry, target / entry.name)
            undo.callback(_move, target / entry.name, entry)
        undo.pop_all()


def _move(source: Path, target: Path) -> None:
    """A directory gets a new parent only if it may be written."""
    mode = source.lstat().st_mode
    is_read_only_directory = stat.S_ISDIR(mode) and not mode & stat.S_IWUSR
    if is_read_only_directory:
        source.chmod(stat.S_IMODE(mode) | stat.S_IWUSR)
    source.rename(target)
    if is_read_only_directory:
        target.chmod(stat.S_IMODE(mode))
