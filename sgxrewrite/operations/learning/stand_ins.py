"""Keeps a learning run away from the manifest's encrypted directories.

The run's programs may be outside the enclave, and it has another key. So it gets a mount namespace
in which a scratch copy covers each directory, under whatever name that is reached. A run in a
container gets one too.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.policy_compiler import KEY_BINDINGS
from sgxrewrite.operations.learning.container import mount_points
from sgxrewrite.resolve.root import Root
from sgxrewrite.resolve.view import is_within
from sgxrewrite.support.errors import SgxRewriteError, printable
from sgxrewrite.support.output import StrPath

MOUNT_SCRIPT = Path(__file__).with_name("mount_stand_ins.py")


class StandIns:
    def __init__(self, manifest: Manifest) -> None:
        self._host_paths = set(manifest.host_paths) - set(manifest.temporary_directories)
        # For each rule, whether the run could open the files under it.
        self._opens = {os.path.realpath(path): True for path in manifest.allowed_files}
        self._directories = set()
        for each in manifest.encrypted_directories:
            if not os.path.isdir(each.path):
                raise SgxRewriteError(each.path, "this encrypted directory is missing", "create it")
            self._directories.add(os.path.realpath(each.path))
            self._opens[os.path.realpath(each.path)] = each.key not in KEY_BINDINGS

    def cover(self, path: StrPath) -> bool:
        """Whether a path leads into an encrypted directory."""
        return any(is_within(os.path.realpath(path), each) for each in self._directories)

    def refuse_inside(self, path: StrPath, remedy: str) -> None:
        if self.cover(path):
            cause = "`learn` would write plain text here, inside an encrypted directory"
            raise SgxRewriteError(os.path.realpath(path), cause, remedy)

    def warnings(self) -> list[str]:
        return [
            f"the run did not see the files in {printable(each)}, which are sealed to another key"
            for each in sorted(self._directories)
            if not self._opens[each] and any(names for _, _, names in os.walk(each))
        ]

    def wrap(
        self, command: Sequence[str], variables: Mapping[str, str], folder: Path, root: Root
    ) -> list[str]:
        """The command that runs `command` among stand-ins. It keeps two files in `folder`."""
        if not self._directories and root.is_host:
            return list(command)
        outermost = [
            path
            for path in sorted(self._directories)
            if not any(path != other and is_within(path, other) for other in self._directories)
        ]
        # Python changes its own environment as it starts, so the run's travels apart from that.
        plan = {
            "directories": outermost,
            "opens": self._opens,
            "variables": dict(variables),
            "root": root.folder,
            "mounts": {} if root.is_host else mount_points(root, [*self._host_paths, str(folder)]),
            "working_directory": os.getcwd() if root.is_host else "/",
        }
        (folder / "plan").touch(0o600)
        (folder / "plan").write_text(json.dumps(plan))
        files = (MOUNT_SCRIPT, folder / "plan", folder / "failure")
        return [sys.executable, "-I", "-S", *map(str, files), *command]

    def raise_failure(self, folder: Path, root: Root) -> None:
        """Call it after a run of what `wrap` returned."""
        if (folder / "failure").exists():
            reason = (folder / "failure").read_text()
            what = "the encrypted directories" if root.is_host else "the container"
            cause = f"cannot give the run a scratch copy of {what} ({reason})"
            remedy = "run `learn` where user namespaces are allowed and the files fit in memory"
            raise SgxRewriteError("files.encrypted" if root.is_host else "--root", cause, remedy)
