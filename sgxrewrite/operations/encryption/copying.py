"""The walk that copies a source to a target, and goes on past what it cannot copy."""

from __future__ import annotations

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from sgxrewrite.encrypted import faults
from sgxrewrite.encrypted.pages import Run
from sgxrewrite.operations.encryption import entries
from sgxrewrite.operations.encryption.attributes import SET_ID, give_mode_and_times, give_owner
from sgxrewrite.operations.encryption.encrypted_source import EncryptedSource
from sgxrewrite.operations.encryption.entries import Content
from sgxrewrite.operations.encryption.plain_source import PlainSource
from sgxrewrite.operations.encryption.report import EncryptionReport, LeftOut
from sgxrewrite.operations.encryption.targets import READABLE, EncryptedTarget, PlainTarget
from sgxrewrite.support.errors import printable
from sgxrewrite.support.output_tree import is_unused_lost_and_found

Source = PlainSource | EncryptedSource
Target = PlainTarget | EncryptedTarget

# Errors of the output that concern one file. Any other, such as a full disk, ends the run.
ERRORS_OF_ONE_FILE = (
    errno.EACCES,
    errno.EEXIST,
    errno.EFBIG,
    errno.EILSEQ,
    errno.EINVAL,
    errno.EMLINK,
    errno.ENAMETOOLONG,
    errno.EOPNOTSUPP,
    errno.EPERM,
)
SPECIAL_FILES = {stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}


def weight_of(status: os.stat_result) -> int:
    """A file's share of the progress, in bytes. Each of its names has a part."""
    return min(status.st_size, status.st_blocks * 512) // max(status.st_nlink, 1)


class Copier:
    """Paths are relative to the top, and `subject` is the source's top as the user named it."""

    def __init__(self, subject: str, target: Target, advance: Callable[[int], None]) -> None:
        self._subject, self._top, self._advance = subject, target, advance
        self._first_names: dict[tuple[int, int], bytes] = {}  # of files that have several
        self._counts = Counter[str]()
        self._left_out: list[LeftOut] = []
        self._warnings: list[str] = []
        self._weight_left = 0

    def report(self) -> EncryptionReport:
        counts = (self._counts[it] for it in ("files", "symbolic_links", "directories", "size"))
        files, links, directories, size = counts
        warnings = list(self._warnings)
        if os.geteuid() == 0 and self._counts["other_owners"]:
            warnings.append("the output's file system did not take every file's owner")
        return EncryptionReport(files, links, directories, size, (*self._left_out,), (*warnings,))

    def copy_entries(self, source: Source, target: Target, listing: list[bytes], at: bytes) -> None:
        for name in listing:
            path = os.path.join(at, name)
            try:
                self._copy_entry(source, target, name, path)
            except faults.Fault as fault:
                if fault.kind != "unreadable" or not is_unused_lost_and_found(self._shown(path)):
                    self._leave_out(path, fault)
            except OSError as error:
                if error.errno not in ERRORS_OF_ONE_FILE:
                    raise
                cause = f"cannot write its copy ({error.strerror})"
                remedy = "choose an output on another file system"
                self._leave_out(path, faults.Fault("unwritable", cause, remedy))

    def _copy_entry(self, source: Source, target: Target, name: bytes, path: bytes) -> None:
        status = entries.status_of(source.descriptor, name)
        if stat.S_ISDIR(status.st_mode):
            self._copy_directory(source, target, name, path, status)
        elif stat.S_ISREG(status.st_mode):
            self._copy_file(source, target, name, path, status)
        elif stat.S_ISLNK(status.st_mode):
            self._add(target, name, path, status, source.host_link(name))
        else:
            kind = SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), "a device")
            cause = f"it is {kind}, and only files, directories and symbolic links are copied"
            raise faults.Fault("unsupported", cause, "make it again where it is needed")

    def _copy_directory(
        self, source: Source, target: Target, name: bytes, path: bytes, status: os.stat_result
    ) -> None:
        if path.count(b"/") >= entries.DEPTH_LIMIT:
            cause = f"it lies more than {entries.DEPTH_LIMIT} directories deep"
            raise faults.Fault("unsupported", cause, "move it higher up")
        with entries.open_entry(source.descriptor, name, status) as original:
            child = source.directory(name, original)
            listing = child.names()
            os.mkdir(name, 0o700, dir_fd=target.descriptor)
            copy = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=target.descriptor)
            with entries.closing_descriptor(copy):
                self.copy_entries(child, target.directory(name, copy, status), listing, path)
        self._counts["other_owners"] += not give_owner(target.descriptor, name, status)
        give_mode_and_times(target.descriptor, name, status.st_mode, status)
        self._counts["directories"] += 1

    def _copy_file(
        self, source: Source, target: Target, name: bytes, path: bytes, status: os.stat_result
    ) -> None:
        self._weight_left = weight_of(status)
        with entries.open_entry(source.descriptor, name, status) as original:
            try:
                content = source.file(name, original, status)
                if not content.is_symbolic_link:
                    content.runs = self._watched(content.runs, original, status)
                self._add(target, name, path, status, content)
            except faults.Fault:
                entries.require_unchanged(original, status)  # a live writer looks like damage
                raise
            finally:
                self._advance(self._weight_left)

    def _watched(self, runs: Iterable[Run], original: int, status: os.stat_result) -> Iterator[Run]:
        size = 0
        for run in runs:
            yield run
            size += len(run.data)
            step = min(len(run.data), self._weight_left)
            self._weight_left -= step
            self._advance(step)
        entries.require_unchanged(original, status)
        self._counts["size"] += size

    def _add(
        self, target: Target, name: bytes, path: bytes, status: os.stat_result, content: Content
    ) -> None:
        inode = (status.st_dev, status.st_ino)
        if first_name := self._first_names.get(inode):
            directories = {"src_dir_fd": self._top.descriptor, "dst_dir_fd": target.descriptor}
            os.link(first_name, name, **directories, follow_symlinks=False)
            target.accept_hard_link(name, status)
        else:
            target.add(name, content)
            if status.st_nlink > 1:
                self._first_names[inode] = path
        if content.warning:
            self._warn(path, content.warning)
        has_owner = give_owner(target.descriptor, name, status)
        mode = READABLE if content.is_symbolic_link else status.st_mode
        # No key vouches for a mode, so the host must not get a privileged program this way.
        if mode & SET_ID and (isinstance(target, PlainTarget) or not has_owner):
            self._warn(path, "its copy is not setuid or setgid; use chmod if it should be")
            mode &= ~SET_ID
        give_mode_and_times(target.descriptor, name, mode, status)
        self._counts["other_owners"] += not has_owner
        self._counts["symbolic_links" if content.is_symbolic_link else "files"] += 1

    def _shown(self, path: bytes) -> str:
        return os.path.join(self._subject, os.fsdecode(path))

    def _leave_out(self, path: bytes, fault: faults.Fault) -> None:
        self._left_out.append(LeftOut(self._shown(path), fault.kind, fault.cause, fault.remedy))

    def _warn(self, path: bytes, warning: str) -> None:
        self._warnings.append(f"{printable(self._shown(path))}: {warning}")
