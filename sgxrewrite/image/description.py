"""The two parts of an image that are JSON: its description, and its notes on each file.

Neither is measured. So each must have exactly the form that the writer gives it, and agree with
what is measured.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from sgxrewrite.image.blobs import Blob
from sgxrewrite.image.catalog import CatalogEntry
from sgxrewrite.image.contents import ShuffleNotes, SiteRow, encode_json
from sgxrewrite.passes.result import TRAP
from sgxrewrite.support import abi
from sgxrewrite.support.errors import printable

Record = TypeVar("Record")


@dataclass(frozen=True)
class NotesBlob:
    root: str
    size: int


@dataclass(frozen=True)
class Description:
    sgxrewrite: str  # the release
    details: NotesBlob
    policy: dict[str, Any]  # see stated_policy.py

    @property
    def notes_blob(self) -> Blob:
        return Blob(bytes.fromhex(self.details.root), self.details.size)


@dataclass(frozen=True)
class FileNotes:
    reason: str
    sites: tuple[SiteRow, ...]


@dataclass(frozen=True)
class FileNotesWithShuffle(FileNotes):
    shuffle: ShuffleNotes


def decode_description(data: bytes) -> Description:
    description = typed(_decode_json(data), Description, "description")
    if not re.fullmatch(r"[0-9][0-9a-z.+!]{0,63}", description.sgxrewrite):
        raise ValueError("its description names no release")
    if not re.fullmatch(r"[0-9a-f]{64}", description.details.root):
        raise ValueError("its description has a malformed hash")
    return description


def decode_notes(data: bytes, entries: Mapping[str, CatalogEntry]) -> dict[str, FileNotes]:
    """The notes on every regular file of the catalog, under its printable path."""
    notes = typed(_decode_json(data), dict[str, FileNotes | FileNotesWithShuffle], "notes")
    files = {printable(path): entry for path, entry in entries.items() if entry.content}
    if notes.keys() != files.keys():
        raise ValueError("its notes are not about the measured files")
    for path, entry in files.items():
        for _, _, tactic, _ in notes[path].sites:
            if not entry.flags & abi.ENTRY_CODE or (tactic != TRAP and entry.rewrite is None):
                raise ValueError(f"its notes list a site that {path} cannot have")
        if isinstance(notes[path], FileNotesWithShuffle) and entry.rewrite is None:
            raise ValueError(f"its notes say that {path} is prepared for shuffling, and it is not")
    return notes


def _decode_json(data: bytes) -> object:
    """Spaces, or a key that is given twice, would be bytes that no check looks at."""
    value = json.loads(data)
    if encode_json(value) != data:
        raise ValueError("its description is not in the form that `build` writes")
    return value


def typed(value: object, kind: type[Record], name: str) -> Record:
    """A JSON value as the type that an annotation names. Raises ValueError, and never coerces."""
    try:
        return cast(Record, _convert(value, kind))
    except TypeError:
        raise ValueError(f"a value in its {name} has the wrong type") from None


def _convert(value: Any, kind: Any) -> object:
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or type(value) is kind:
        return value
    if origin is Literal and any(type(value) is type(it) and value == it for it in parts):
        return value
    if origin in (Union, UnionType):
        return _convert_to_either(value, parts)
    if origin is tuple and type(value) is list:
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(kinds) == len(value):
            return tuple(map(_convert, value, kinds))
    if origin is dict and type(value) is dict:
        return {name: _convert(each, parts[1]) for name, each in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(value) is dict:
        hints = field_types(kind)
        if value.keys() == hints.keys():
            return kind(**{name: _convert(each, hints[name]) for name, each in value.items()})
    raise TypeError


def _convert_to_either(value: object, kinds: tuple[Any, ...]) -> object:
    for kind in kinds[:-1]:
        with suppress(TypeError):
            return _convert(value, kind)
    return _convert(value, kinds[-1])


@functools.cache
def field_types(record: type) -> dict[str, Any]:
    return get_type_hints(record)
