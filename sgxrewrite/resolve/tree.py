"""The files of an image, as plain data."""

from __future__ import annotations

import os
import posixpath
import stat
from dataclasses import dataclass, field, replace
from functools import cached_property

from sgxrewrite.passes.result import Treatment
from sgxrewrite.resolve.traits import Trait
from sgxrewrite.resolve.view import APP_FOLDER, Resolved, View, is_within
from sgxrewrite.support.abi import ENTRY_CODE, ENTRY_VISIBLE


@dataclass(frozen=True)
class Entry:
    mode: int  # the kind, and permissions that no umask changes
    flags: int = 0
    source: str | None = None  # a regular file's path on the host,
    content: bytes | None = None  # or its bytes if the build made them
    link_target: str | None = None
    reason: str = ""
    treatment: Treatment = Treatment.PLAIN


@dataclass
class FileSet:
    program_path: str
    entries: dict[str, Entry]  # sorted by path, which has no links; every parent is there too
    inputs: list[str] = field(default_factory=list)  # files of the host that it depends on
    warnings: list[str] = field(default_factory=list)
    traits: tuple[Trait, ...] = ()  # that any of its code has

    @cached_property
    def links(self) -> dict[str, str]:
        """The target of each symbolic link."""
        return {path: it.link_target for path, it in self.entries.items() if it.link_target}


def _stable_mode(mode: int) -> int:
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK | 0o777
    if stat.S_ISDIR(mode):
        return stat.S_IFDIR | 0o755
    return stat.S_IFREG | (0o755 if mode & 0o111 else 0o644)


class Tree:
    """Entries being gathered. A file keeps its first reason and gains every flag it is given."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._added: set[tuple[Resolved, int]] = set()
        self.entries = {"/": Entry(_stable_mode(stat.S_IFDIR))}

    def add(self, found: Resolved, flags: int, reason: str) -> None:
        """Add a file or folder, and the folders and links that lead to it."""
        if (found, flags) in self._added:
            return
        self._added.add((found, flags))
        for path in found.passed:
            node = self.view.node(path)
            is_link = node is not None and node.link_target is not None
            if path != found.path:
                self.add_node(path, flags & ENTRY_VISIBLE if is_link else 0, "")
        self.add_node(found.path, flags, reason)

    def add_node(self, path: str, flags: int, reason: str) -> None:
        """Add one entry whose parent is there."""
        if is_within(path, APP_FOLDER):
            flags |= ENTRY_VISIBLE
        if (known := self.entries.get(path)) is not None:
            if flags & ~known.flags:
                self.entries[path] = replace(known, flags=known.flags | flags)
        elif (node := self.view.node(path)) is not None:
            self.entries[path] = Entry(
                mode=_stable_mode(node.mode),
                flags=flags,
                source=self.view.host_path(path) if stat.S_ISREG(node.mode) else None,
                link_target=node.link_target,
                reason=reason,
            )

    def add_generated(self, path: str, content: bytes, reason: str) -> None:
        """Add a file made by the build, in a top-level folder, in place of any of that name."""
        folder, name = posixpath.split(path)
        if (found := self.view.resolve(folder)) and stat.S_ISDIR(found.mode):
            self.add(found, 0, "")
            folder = found.path
        else:
            self.entries[folder] = Entry(_stable_mode(stat.S_IFDIR))
        path = posixpath.join(folder, name)
        flags = self.entries[path].flags & ENTRY_VISIBLE if path in self.entries else 0
        self.entries[path] = Entry(stat.S_IFREG | 0o644, flags, content=content, reason=reason)

    def add_unpacked(self, path: str, content: bytes, reason: str) -> None:
        """Add an object from an archive, in folders of the build's own."""
        folder = path
        while (folder := posixpath.dirname(folder)) not in self.entries:
            self.entries[folder] = Entry(_stable_mode(stat.S_IFDIR))
        self.entries[path] = Entry(stat.S_IFREG | 0o755, ENTRY_CODE, content=content, reason=reason)

    def sorted_entries(self) -> dict[str, Entry]:
        return {path: self.entries[path] for path in sorted(self.entries, key=os.fsencode)}
