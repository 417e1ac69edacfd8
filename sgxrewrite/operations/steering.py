"""The warnings of `build` and `batch` about code that the host can choose."""

from __future__ import annotations

import stat
from collections.abc import Sequence

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.steering import Steering
from sgxrewrite.manifest.working_directory import relative_path_warnings, with_start_settled
from sgxrewrite.resolve.collector import Resolver
from sgxrewrite.resolve.tree import FileSet
from sgxrewrite.support import abi


def steering_warnings(
    manifest: Manifest, resolver: Resolver, files: FileSet, programs: Sequence[str]
) -> list[str]:
    may_run = {
        path: bool(entry.flags & abi.ENTRY_CODE)
        for path, entry in files.entries.items()
        if stat.S_ISREG(entry.mode)
    }
    steering = Steering(
        with_start_settled(manifest), may_run, files.links, resolver.system.script_line
    )
    return [*steering.warnings(programs), *relative_path_warnings(manifest)]
