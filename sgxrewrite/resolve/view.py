"""The build's input files, under the paths that they will have inside the enclave.

Links are followed here, one component at a time and never by the host, so none leaves the root.
"""

from __future__ import annotations

import fnmatch
import os
import posixpath
import stat
from collections.abc import Iterator
from typing import NamedTuple

from sgxrewrite.resolve.root import Root
from sgxrewrite.support.errors import explain_os_errors

APP_FOLDER = "/app"
LINK_LIMIT = 40  # as in Linux
# What these hold belongs to the running machine, not to the build.
KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


class Node(NamedTuple):
    mode: int
    link_target: str | None = None


class Resolved(NamedTuple):
    path: str  # without links
    mode: int
    passed: tuple[str, ...]  # every folder and link on the way, and `path`


DIRECTORY = Node(stat.S_IFDIR)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class View:
    def __init__(self, root: Root) -> None:
        self.root = root
        self.files_read: set[str] = set()
        self._mounts: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self._nodes: dict[str, Node | None] = {}
        self._resolved: dict[str, Resolved | None] = {}

    def mount(self, path: str, host_path: str) -> None:
        """Show a file or folder of the host at `path`, under APP_FOLDER."""
        self._mounts[path] = os.path.realpath(host_path)
        self._forget()

    def link(self, path: str, target: str) -> None:
        self._links[path] = target
        self._forget()

    def mounted_path(self, host_path: str) -> str | None:
        """Where a mount shows this absolute path of the host."""
        for path, source in self._mounts.items():
            if is_within(host_path, source):
                return posixpath.normpath(posixpath.join(path, os.path.relpath(host_path, source)))
        return None

    def host_path(self, path: str) -> str:
        """The host's name for a path that has no link before its last component."""
        mount = self._mount_of(path)
        if mount is None:
            return self.root.folder.rstrip("/") + path
        return self._mounts[mount].rstrip("/") + path[len(mount) :] or "/"

    def shown_name(self, path: str) -> str:
        """The name by which the user knows a file, for messages."""
        return path if self.root.archive and not self._mount_of(path) else self.host_path(path)

    def node(self, path: str) -> Node | None:
        if path not in self._nodes:
            self._nodes[path] = self._examine(path)
        return self._nodes[path]

    def resolve(self, path: str) -> Resolved | None:
        if path not in self._resolved:
            self._resolved[path] = self._walk(path)
        return self._resolved[path]

    def regular_file(self, path: str) -> str | None:
        """The path without links, if it leads to a regular file."""
        found = self.resolve(path)
        return found.path if found and stat.S_ISREG(found.mode) else None

    def is_executable(self, path: str) -> bool:
        """Whether a search of PATH would stop at it."""
        found = self.resolve(path)
        return found is not None and stat.S_ISREG(found.mode) and bool(found.mode & 0o111)

    def read(self, path: str) -> bytes:
        """A configuration file; nothing if it is missing or unreadable."""
        found = self.regular_file(path)
        if found is None or not os.access(source := self.host_path(found), os.R_OK):
            return b""
        self.files_read.add(source)
        with explain_os_errors(source, "read it", "check the file"), open(source, "rb") as file:
            return file.read()

    def children(self, folder: str) -> list[str]:
        """The paths in a folder that is named without links, in an order no locale changes."""
        source = self.host_path(folder)
        names = {
            path[len(folder) :].lstrip("/").partition("/")[0]
            for path in (*self._mounts, *self._links)
            if path != folder and is_within(path, folder)
        }
        if not names or os.path.isdir(source):
            with explain_os_errors(source, "list it", "check its permissions"):
                names.update(os.listdir(source))
        return [posixpath.join(folder, name) for name in sorted(names, key=os.fsencode)]

    def glob(self, pattern: str, folder: str = "/") -> Iterator[str]:
        """The paths that match; `**` stands for any depth of folders, without following links."""
        first, _, rest = pattern.lstrip("/").partition("/")
        found = self.resolve(folder)
        if found is None:
            return
        if not first:
            yield folder
        elif not any(wildcard in first for wildcard in "*?["):
            yield from self.glob(rest, posixpath.join(folder, first))
        elif stat.S_ISDIR(found.mode) and os.access(self.host_path(found.path), os.R_OK):
            if first == "**":
                yield from self.glob(rest, folder)
            for child in self.children(found.path):
                name = posixpath.basename(child)
                if first != "**":
                    if fnmatch.fnmatchcase(name, first):
                        yield from self.glob(rest, posixpath.join(folder, name))
                elif (node := self.node(child)) and stat.S_ISDIR(node.mode):
                    yield from self.glob(pattern, posixpath.join(folder, name))

    def _forget(self) -> None:
        self._nodes.clear()
        self._resolved.clear()

    def _mount_of(self, path: str) -> str | None:
        return max((each for each in self._mounts if is_within(path, each)), key=len, default=None)

    def _examine(self, path: str) -> Node | None:
        if path in self._links:
            return Node(stat.S_IFLNK, self._links[path])
        if any(each != path and is_within(each, path) for each in self._mounts):
            return DIRECTORY
        source = self.host_path(path)
        try:
            mode = os.lstat(source).st_mode
            target = os.readlink(source) if stat.S_ISLNK(mode) else None
        except (OSError, ValueError):
            return None
        if target is not None and self._mount_of(path):
            return self._examine_mounted_link(path, source, target)
        return Node(mode, target)

    def _examine_mounted_link(self, path: str, source: str, target: str) -> Node | None:
        """Make the link lead to the same file inside, without naming the host's build folder."""
        destination = os.path.normpath(os.path.join(os.path.dirname(source), target))
        if (inside := self.mounted_path(destination)) is not None:
            return Node(stat.S_IFLNK, posixpath.relpath(inside, posixpath.dirname(path)))
        if os.path.isabs(target):
            return Node(stat.S_IFLNK, target)
        if not os.path.exists(source):
            return None
        self._mounts[path] = os.path.realpath(source)
        return Node(os.stat(source).st_mode)

    def _walk(self, path: str) -> Resolved | None:
        pending = path.split("/")[::-1]
        current, mode = "/", stat.S_IFDIR
        passed: list[str] = []
        links = 0
        while pending:
            name = pending.pop()
            if not stat.S_ISDIR(mode):
                return None
            if name == "..":
                current = posixpath.dirname(current)
            if name in ("", ".", ".."):
                continue
            child = posixpath.join(current, name)
            node = self.node(child)
            if node is None or links > LINK_LIMIT:
                return None
            passed.append(child)
            if node.link_target is None:
                current, mode = child, node.mode
            elif self._leads_to_kernel(node.link_target):
                return None
            else:
                links += 1
                current = "/" if node.link_target.startswith("/") else current
                pending += node.link_target.split("/")[::-1]
        return Resolved(current, mode, tuple(passed))

    @staticmethod
    def _leads_to_kernel(target: str) -> bool:
        in_kernel = any(is_within(target, folder) for folder in KERNEL_FOLDERS)
        return in_kernel and not is_within(target, "/dev/shm")
