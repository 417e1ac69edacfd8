"""What the server's files hold at the start of a run, as the recorder and the replay find them."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

# By path: DIRECTORY, OTHER, "link to TARGET", or "SIZE bytes, SHA-256 DIGEST".
Digests = dict[str, str]
DIRECTORY, OTHER = "a directory", "neither a file, a directory nor a link"
UNMIRRORED = ("/proc", "/sys", "/dev")


def mirrored(allowed: Iterable[str]) -> list[str]:
    """Of the manifest's `files.allowed`. The server is told that the others do not exist."""
    return [it for it in allowed if not any(map(PurePosixPath(it).is_relative_to, UNMIRRORED))]


def ways_to(allowed: Iterable[str], directory: str) -> list[str]:
    """The directories that lead to the allowed files, and to the working directory."""
    ways = {PurePosixPath(directory)}
    ways |= {PurePosixPath(it) if it.endswith("/") else PurePosixPath(it).parent for it in allowed}
    return sorted({str(each) for way in ways for each in (way, *way.parents)})


def digest_files(allowed: list[str], directory: str) -> Digests:
    found = {way: DIRECTORY for way in ways_to(allowed, directory) if os.path.isdir(way)}
    for path in allowed:
        if path.endswith("/") and os.path.isdir(path):
            found.update((each, digest_of(each)) for each in _below(path))
        elif os.path.exists(path):
            found[path] = digest_of(os.path.realpath(path))
    return found


def _below(top: str) -> Iterator[str]:
    folders = [top]
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                folders += [entry.path] if entry.is_dir(follow_symlinks=False) else []
                yield entry.path


def digest_of(path: str) -> str:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return f"link to {os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return DIRECTORY if stat.S_ISDIR(mode) else OTHER
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return f"{file.tell()} bytes, SHA-256 {digest}"


def size_in(digest: str) -> int | None:
    number = digest.partition(" ")[0]
    return int(number) if number.isdecimal() and len(number) < 20 else None


def first_difference(recorded: Digests, here: Digests) -> str | None:
    for path in sorted(recorded.keys() | here.keys()):
        if recorded.get(path) != here.get(path):
            theirs, ours = (each.get(path, "absent") for each in (recorded, here))
            return (
                f"the run did not begin with the files that it should have: {path} was {theirs} "
                f"on the host, and is {ours} here"
            )
    return None
