"""Gives a learning run a container's files in place of this machine's."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.resolve.root import Root
from sgxrewrite.resolve.view import KERNEL_FOLDERS, View
from sgxrewrite.support.errors import explain_os_errors

# As a container engine does, the run gets these from the machine.
FROM_THE_MACHINE = (*KERNEL_FOLDERS, "/etc/resolv.conf", "/etc/hosts")


@contextmanager
def scratch_copy(root: Root) -> Iterator[Root]:
    """The run changes only this. Owners are not kept, so any user may change any file in it."""
    if root.is_host:
        yield root
        return
    with tempfile.TemporaryDirectory(prefix="sgxrewrite-learn-") as private:
        copy = os.path.join(os.path.realpath(private), "root")
        with explain_os_errors(
            root.archive or root.folder, "copy it", "set TMPDIR to a folder with room"
        ):
            _copy(
                root.folder, copy, left_out={private, *(root.folder + it for it in KERNEL_FOLDERS)}
            )
            if not os.path.lexists(f"{copy}/tmp"):
                os.mkdir(f"{copy}/tmp")
                os.chmod(f"{copy}/tmp", 0o1777)
        yield Root(copy)


def _copy(source: str, target: str, left_out: set[str]) -> None:
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISDIR(status.st_mode) and source not in left_out:
        os.mkdir(target)
        for name in os.listdir(source):
            _copy(f"{source}/{name}", f"{target}/{name}", left_out)
        os.chmod(target, 0o777)
    elif stat.S_ISREG(status.st_mode):
        shutil.copyfile(source, target)
        os.chmod(target, 0o777 if status.st_mode & 0o111 else 0o666)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def mount_points(copy: Root, host_paths: Iterable[str]) -> dict[str, str]:
    """Makes a place in the copy for each path that the machine has, and returns them by path."""
    points: dict[str, str] = {}
    for path in sorted({it.rstrip("/") for it in (*FROM_THE_MACHINE, *host_paths)}):
        if os.path.exists(path) and not any(path.startswith(f"{it}/") for it in points):
            points[path] = _make_place(copy, path, os.path.isdir(path))
    return points


def _make_place(copy: Root, path: str, is_folder: bool) -> str:
    """A link is followed inside the copy, and replaced if it leads nowhere."""
    view = View(copy)
    if (found := view.resolve(path)) and stat.S_ISDIR(found.mode) == is_folder:
        return view.host_path(found.path)
    folder, name = os.path.split(path)
    place = Path(_make_place(copy, folder, is_folder=True), name)
    with explain_os_errors(path, "show it in the container", "use a path that the container lacks"):
        place.unlink(missing_ok=True)
        if is_folder:
            place.mkdir()
        else:
            place.touch()
    return str(place)


def without_command(learned: Manifest, given: Manifest, with_command: Manifest) -> Manifest:
    """Leaves out what `build --root` takes from the container again."""
    implied = {
        field: getattr(given, field)
        for field in ("fixed_arguments", "working_directory", "trusted_files")
        if getattr(learned, field) == getattr(with_command, field)
    }
    variables = {
        name: value
        for name, value in learned.fixed_environment.items()
        if name in given.fixed_environment or name not in with_command.fixed_environment
    }
    return replace(learned, **implied, fixed_environment=variables)
