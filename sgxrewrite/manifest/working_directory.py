"""Where a program starts if its manifest does not say."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.support.errors import printable

HOSTS_CHOICE = "."


def with_start_settled(manifest: Manifest) -> Manifest:
    """The manifest as an image states it: there, None means that the host chooses."""
    if manifest.working_directory == HOSTS_CHOICE:
        return replace(manifest, working_directory=None)
    return replace(manifest, working_directory="/") if _starts_at_root(manifest) else manifest


def _starts_at_root(manifest: Manifest) -> bool:
    if manifest.working_directory is not None or manifest.profile != "locked":
        return False
    # Here a relative path could lead from / to other files of the host's, with no refusal.
    lasting = set(manifest.host_paths) - set(manifest.temporary_directories)
    trees = [path for path in lasting if path.endswith("/")]
    takes_any_path = manifest.allowed_arguments is True or "*" in manifest.allowed_arguments
    return not ("/" in trees or (trees and takes_any_path))


def relative_path_warnings(manifest: Manifest) -> Iterator[str]:
    """For an argument that leads to one of the manifest's files, but not from /."""
    if not _starts_at_root(manifest):
        return
    named = {path.rstrip("/") for path in (*manifest.trusted_files, *manifest.host_paths)}
    allowed = () if manifest.allowed_arguments is True else manifest.allowed_arguments
    for word in (*manifest.fixed_arguments, *allowed):
        path = posixpath.normpath(word or "/")
        if path.startswith("/") or f"/{path}" in named:
            continue
        if path.split("/")[0] in (".", "..") or any(it.endswith(f"/{path}") for it in named):
            cause = f"the argument {printable(word)} may be a relative path"
            yield f"{cause}, and a locked program starts in /; set working_directory"
            return
