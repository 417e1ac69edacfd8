"""What became of a directory's files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sgxrewrite.encrypted.faults import Kind
from sgxrewrite.support.errors import printable


@dataclass(frozen=True)
class LeftOut:
    """A file, or a directory with all that is in it, that the output lacks."""

    path: str
    kind: Kind
    cause: str
    remedy: str

    def to_json(self) -> dict[str, Any]:
        return {name: printable(value) for name, value in vars(self).items()}


@dataclass(frozen=True)
class EncryptionReport:
    """The result of `encrypt` or `decrypt`."""

    files: int  # a file with several names counts for each
    symbolic_links: int
    directories: int  # below the top one
    size: int  # the bytes of content that were copied, without holes
    left_out: tuple[LeftOut, ...]
    warnings: tuple[str, ...]
    secret_created: bool = False

    def to_json(self) -> dict[str, Any]:
        left_out = [each.to_json() for each in self.left_out]
        return {**vars(self), "left_out": left_out, "warnings": list(self.warnings)}
