"""Which loader and which starter go with which runtime.

No signature covers the loader, but the runtime is measured. So the runtime says which loader an
image must have.
"""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from sgxrewrite.image.measurement import measure
from sgxrewrite.image.runtime import installed_runtime
from sgxrewrite.support.native_parts import read_native
from sgxrewrite.version import __version__


class Release(NamedTuple):
    """The values that `inspect --json` prints for a release's images."""

    built_by: str
    runtime_sha256: str
    loader_sha256: str
    starter_sha256: str | None = None


EARLIER_RELEASES = (
    Release(
        "0.1.0",
        "e042681c827f01890f6be220606104dd5e6baed2640e83bd7854b3082c26563a",
        "1cd3fc1f6dd9307d775f1d27603eb0347d921043048c42e09a08d823091087f7",
    ),
)


def releases_with(runtime_sha256: str, shuffles: bool = False) -> list[Release]:
    """Only the runtime that shuffles enforces a policy with [shuffle]."""
    installed = Release(
        __version__,
        measure(0, installed_runtime(shuffles).segments).hex(),
        hashlib.sha256(read_native("loader")).hexdigest(),
        hashlib.sha256(read_native("starter")).hexdigest(),
    )
    known = (installed,) if shuffles else (installed, *EARLIER_RELEASES)
    return [it for it in known if it.runtime_sha256 == runtime_sha256]
