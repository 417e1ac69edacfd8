"""The files among which a learning run takes place: this machine's, or a container's."""

from __future__ import annotations

import os
import posixpath
import pwd
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

from sgxrewrite.manifest.interpreters import is_source_file
from sgxrewrite.resolve.archives import packed_in
from sgxrewrite.resolve.root import Root
from sgxrewrite.resolve.view import View, is_within

# Reading one of these can block, or have effects.
KERNEL_PATHS = ("/proc", "/sys", "/dev")
SCRATCH_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run")
PRIVATE_NAME = re.compile(r"\.env(\..*|rc)?|\.git", re.DOTALL)
FIRST_USER_ID = 1000


def parents(path: str) -> list[str]:
    """From the nearest up, without the root."""
    return [str(each) for each in PurePosixPath(path).parents][:-1]


class Scene:
    """Make it just before the first run, since it notes what is there already."""

    def __init__(self, root: Root, working_directory: str) -> None:
        self.root, self.working_directory = root, working_directory
        self._view = View(root)
        self._started = time.time_ns()
        chosen = posixpath.normpath(os.environ.get("TMPDIR") or "/tmp")
        self.scratch_folders = (*SCRATCH_FOLDERS, *([chosen] if chosen.startswith("/") else []))
        people = (user for user in pwd.getpwall() if user.pw_uid >= FIRST_USER_ID)
        self._homes = {os.path.expanduser("~"), *(user.pw_dir for user in people)}
        self._earlier_scratch = {it for each in self.scratch_folders for it in self.children(each)}

    def look_again(self) -> None:
        self._view = View(self.root)

    @property
    def is_container(self) -> bool:
        return not self.root.is_host

    def real_path(self, path: str) -> str | None:
        if self.root.is_host:  # a view follows no link into /proc or /dev
            return os.path.realpath(path) if os.path.exists(path) else None
        found = self._view.resolve(path)
        return found.path if found else None

    def _host_path(self, path: str) -> str:
        """One that no link leads out of a container by; empty if there is no such file."""
        if self.root.is_host:
            return path
        real = self.real_path(path)
        return self._view.host_path(real) if real else ""

    def status(self, path: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.stat(self._host_path(path))
        return None

    def exists(self, path: str) -> bool:
        """A link counts, wherever it leads, and so does what lies in a closed folder."""
        folder, name = posixpath.split(path)
        try:
            return bool((found := self._host_path(folder)) and os.lstat(os.path.join(found, name)))
        except OSError as error:
            return isinstance(error, PermissionError)

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self._host_path(path))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self._host_path(path))

    def is_closed(self, path: str) -> bool:
        """A container's files are known to all who have it, as an image's are."""
        status = self.status(path)
        return self.root.is_host and status is not None and not status.st_mode & stat.S_IROTH

    def is_private(self, path: str) -> bool:
        """Also by its name, or by a closed folder such as ~/.aws.

        A home or a folder in /tmp is closed as a rule, so that tells nothing.
        """
        real = self.real_path(path) or path
        folders = list(takewhile(lambda it: not self.is_a_workplace(it), parents(real)))
        if folders and posixpath.dirname(folders[-1]) in self.scratch_folders:
            folders = []
        is_named_so = self.root.is_host and PRIVATE_NAME.fullmatch(posixpath.basename(path))
        return bool(is_named_so) or any(map(self.is_closed, (real, *folders)))

    def is_a_workplace(self, folder: str) -> bool:
        """A home, a scratch folder or the working one, or what lies above one of them."""
        places = (self.working_directory, *self._homes, *self.scratch_folders)
        return posixpath.dirname(folder) == "/home" or any(is_within(it, folder) for it in places)

    def is_new_scratch(self, path: str) -> bool:
        """For a name directly in a scratch folder: whether it came with the run, and went."""
        return path not in self._earlier_scratch and not self.exists(path)

    def has_changed(self, path: str) -> bool:
        status = self.status(path)
        return status is not None and self._started < status.st_mtime_ns <= time.time_ns()

    def children(self, folder: str) -> list[str]:
        with suppress(OSError):
            return [
                posixpath.join(folder, it) for it in sorted(os.listdir(self._host_path(folder)))
            ]
        return []

    def walk(self, tree: str) -> Iterator[tuple[str, os.stat_result]]:
        """All below a folder, without following links."""
        top = self._host_path(tree)
        for folder, folders, files in os.walk(top):
            for path in (os.path.join(folder, name) for name in (*folders, *files)):
                with suppress(OSError):
                    yield tree + path[len(top) :], os.lstat(path)

    def read(self, path: str, limit: int) -> bytes:
        real = self.real_path(path) or path
        if self.is_file(path) and not any(is_within(real, it) for it in KERNEL_PATHS):
            with suppress(OSError), open(self._host_path(path), "rb") as file:
                return file.read(limit)
        return b""

    def holds_packed_code(self, path: str) -> bool:
        host_path = self._host_path(path)
        return os.access(host_path, os.R_OK) and bool(packed_in(host_path).objects)

    def is_script(self, path: str) -> bool:
        if is_source_file(path):
            return self.is_file(path) and os.access(self._host_path(path), os.R_OK)
        return self.read(path, 2) == b"#!"
