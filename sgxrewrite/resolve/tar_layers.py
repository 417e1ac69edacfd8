"""Applies one tar layer to a folder. No member, link or whiteout reaches outside that folder."""

from __future__ import annotations

import os
import posixpath
import shutil
import tarfile

from sgxrewrite.resolve.checked_tar import ArchiveError
from sgxrewrite.resolve.view import LINK_LIMIT

WHITEOUT_PREFIX = ".wh."
OPAQUE_WHITEOUT = ".wh..wh..opq"


def apply_layer(layer: tarfile.TarFile, root: str) -> None:
    members = layer.getmembers()
    # Whiteouts hide the lower layers only, wherever they stand in their own.
    for member in members:
        if _is_whiteout(member):
            _apply_whiteout(*os.path.split(_locate(root, member.name)))
    for member in members:
        if not _is_whiteout(member) and (path := _locate(root, member.name)) != root:
            _extract(layer, member, path, root)


def _is_whiteout(member: tarfile.TarInfo) -> bool:
    return posixpath.basename(posixpath.normpath(member.name)).startswith(WHITEOUT_PREFIX)


def _locate(root: str, name: str) -> str:
    """The host's path of a member: its folders are made, and their links followed, in `root`."""
    folder, last = posixpath.split(posixpath.normpath("/" + name.lstrip("/")))
    pending = folder.split("/")[::-1]
    current = root
    links = 0
    while pending:
        part = pending.pop()
        path = os.path.join(current, part)
        if part in ("", ".", ".."):
            current = os.path.dirname(current) if part == ".." and current != root else current
        elif os.path.islink(path):
            links += 1
            if links > LINK_LIMIT:
                raise ArchiveError(f"its member {name} lies behind a loop of links")
            target = os.readlink(path)
            current = root if target.startswith("/") else current
            pending += target.split("/")[::-1]
        else:
            _make_folder(path)
            current = path
    return os.path.join(current, last) if last else current


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _make_folder(path: str) -> None:
    if not _is_folder(path):
        _remove(path)
        os.mkdir(path, 0o700)


def _remove(path: str) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _apply_whiteout(folder: str, name: str) -> None:
    hidden = os.listdir(folder) if name == OPAQUE_WHITEOUT else [name[len(WHITEOUT_PREFIX) :]]
    for each in hidden:
        if each not in ("", ".", ".."):
            _remove(os.path.join(folder, each))


def _extract(layer: tarfile.TarFile, member: tarfile.TarInfo, path: str, root: str) -> None:
    """Devices and pipes are left out, and of the permissions only "executable" is kept."""
    if member.isdir():
        _make_folder(path)
    elif member.islnk():
        _link(member, path, root)
    else:
        _remove(path)
        if member.issym():
            os.symlink(member.linkname, path)
        elif member.isreg() and (content := layer.extractfile(member)):
            with open(path, "xb") as file:
                shutil.copyfileobj(content, file)
                os.fchmod(file.fileno(), 0o700 if member.mode & 0o111 else 0o600)
            os.utime(path, (member.mtime, member.mtime))


def _link(member: tarfile.TarInfo, path: str, root: str) -> None:
    original = _locate(root, member.linkname)
    if _is_folder(original) or not os.path.lexists(original):
        raise ArchiveError(f"its member {member.name} is a hard link to no file in the image")
    if original != path:
        _remove(path)
        os.link(original, path, follow_symlinks=False)
