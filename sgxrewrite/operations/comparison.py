"""`diff`: why two images differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sgxrewrite.operations.inspection import FileInfo, ImageInfo, inspect, to_json
from sgxrewrite.support.output import StrPath

# These settings are reported already, as differences of files or of the signature.
_REPEATED = {"files.trusted", "application.product_id", "application.version"}
_SIGNED = ("mrsigner", "product_id", "version", "date", "debug")
_FILE_FIELDS = (
    "kind",
    "mode",
    "modified",
    "link_target",
    "code",
    "mappable",
    "visible",
    "complete",
    "hash_root",
)


@dataclass(frozen=True)
class Difference:
    """One thing that differs between two images, with its value in each."""

    kind: str  # runtime, setting, file, signature or packaging
    subject: str  # a setting's name or a file's path
    aspect: str  # of a file: presence, or a field of FileInfo
    first: Any
    second: Any

    @property
    def measured(self) -> bool:
        return self.kind in {"runtime", "setting", "file"}


@dataclass(frozen=True)
class Comparison:
    """The result of `diff`: both measurements, and every difference found."""

    mrenclaves: tuple[str, str]
    differences: tuple[Difference, ...]

    @property
    def same_measurement(self) -> bool:
        return self.mrenclaves[0] == self.mrenclaves[1]

    def to_json(self) -> dict[str, Any]:
        return {
            "mrenclaves": list(self.mrenclaves),
            "same_measurement": self.same_measurement,
            "differences": [
                to_json(each) | {"measured": each.measured} for each in self.differences
            ],
        }


def diff(first: StrPath, second: StrPath) -> Comparison:
    """Compare two images: first what changes MRENCLAVE, then what does not."""
    one, other = inspect(first), inspect(second)
    # One measured policy can be stated in several ways, such as with a list in another order.
    found = [] if one.mrenclave == other.mrenclave else list(_measured_differences(one, other))
    if one.mrenclave != other.mrenclave and not found:
        found.append(Difference("runtime", "layout", "", one.built_by, other.built_by))
    found += _fields("signature", _SIGNED, vars(one), vars(other))
    found += _fields("packaging", ("built_by", "loader_sha256", "thin"), vars(one), vars(other))
    return Comparison((one.mrenclave, other.mrenclave), tuple(found))


def _measured_differences(one: ImageInfo, other: ImageInfo) -> Iterator[Difference]:
    if one.runtime_sha256 != other.runtime_sha256:
        versions = (f"{info.built_by} ({info.runtime_sha256[:16]})" for info in (one, other))
        yield Difference("runtime", "version", "", *versions)
    settings = _settings(one), _settings(other)
    for each in _fields("setting", tuple({**settings[0], **settings[1]}), *settings):
        follows_sgx1 = each.subject == "memory.address_space" and one.sgx1 != other.sgx1
        if not _is_only_reordered(each) and not follows_sgx1:
            yield each
    ours, theirs = ({file.path: file for file in info.files} for info in (one, other))
    for path in sorted(ours.keys() | theirs.keys()):
        yield from _file_differences(path, ours.get(path), theirs.get(path))


def _is_only_reordered(setting: Difference) -> bool:
    lists = setting.first, setting.second
    if setting.subject == "arguments.fixed" or not all(isinstance(it, list) for it in lists):
        return False
    return set(map(repr, setting.first)) == set(map(repr, setting.second))


def _settings(info: ImageInfo) -> dict[str, Any]:
    settings = {name: value for name, value in info.settings().items() if name not in _REPEATED}
    return {"program": info.program, "sgx1": info.sgx1, **settings}


def _fields(
    kind: str, names: tuple[str, ...], one: Mapping[str, Any], other: Mapping[str, Any]
) -> Iterator[Difference]:
    for name in names:
        if one.get(name) != other.get(name):
            yield Difference(kind, name, "", one.get(name), other.get(name))


def _file_differences(
    path: str, one: FileInfo | None, other: FileInfo | None
) -> Iterator[Difference]:
    if one is None or other is None:
        yield Difference("file", path, "presence", one is not None, other is not None)
        return
    # Different contents have different patches, so patches are compared only for equal contents.
    patches = ("patches_hash_root",) if one.hash_root == other.hash_root else ()
    for each in _fields("file", _FILE_FIELDS + patches, vars(one), vars(other)):
        yield Difference("file", path, each.subject, each.first, each.second)
