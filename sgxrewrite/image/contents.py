"""Store a program's files: rewrite the code, hash everything, and list it in a catalog."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sgxrewrite.elf.start_plan import start_plan
from sgxrewrite.image.blobs import Blob, BlobSink, Source, pieces_of
from sgxrewrite.image.catalog import CatalogEntry, encode_catalog
from sgxrewrite.passes.cached import rewrite
from sgxrewrite.passes.result import Rewrite, ShuffleReport
from sgxrewrite.resolve.tree import Entry
from sgxrewrite.support import abi
from sgxrewrite.support.errors import explain_os_errors, printable

# Kind, address, tactic, and why it can trap.
SiteRow = tuple[str, int, str, str]
# Address, size, name and reason.
PinnedRow = tuple[int, int, str, str]


@dataclass(frozen=True)
class ShuffleNotes:
    """The counts are 0 for an object that stays in place."""

    code_bytes: int
    moved_bytes: int
    moved_functions: int
    pinned: tuple[PinnedRow, ...]
    hooks: tuple[str, ...]
    stack_switch: int | None


class StoredFile(NamedTuple):
    content: Blob | None = None
    rewrite: Blob | None = None
    sites: tuple[SiteRow, ...] = ()
    plan: bytes | None = None
    shuffle: ShuffleNotes | None = None


@dataclass(frozen=True)
class Contents:
    catalog: Blob
    files: tuple[Blob, ...]
    details: Blob  # JSON for people: why each file is there, and its sites. Not measured.

    @property
    def blob_table(self) -> tuple[Blob, ...]:
        return (self.catalog, *self.files, self.details)


def store_entry(path: str, entry: Entry, sink: BlobSink) -> StoredFile:
    if not stat.S_ISREG(entry.mode):
        return StoredFile()
    source: Source = entry.source or entry.content or b""
    if not entry.flags & abi.ENTRY_CODE:
        return StoredFile(sink.add(source))
    # Read once, so that the patches fit the very bytes that are stored.
    data = b"".join(pieces_of(source, size=-1))
    result = rewrite(data, entry.source or path, entry.treatment)
    sites = tuple((site.kind, site.address, site.tactic, site.reason) for site in result.sites)
    plan = start_plan(data, entry.source or path)
    blobs = sink.add(data), sink.add(result.blob) if result.blob else None
    return StoredFile(*blobs, sites, plan, _shuffle_notes(result))


def _shuffle_notes(result: Rewrite) -> ShuffleNotes | None:
    if not (result.shuffle or result.hooks or result.stack_switch is not None):
        return None
    report = result.shuffle or ShuffleReport(0, 0, 0, 0, ())
    counts = report.code_bytes, report.moved_bytes, report.moved_functions
    return ShuffleNotes(*counts, report.pinned, result.hooks, result.stack_switch)


def store_catalog(
    entries: Mapping[str, Entry],
    stored: Mapping[str, StoredFile],
    sink: BlobSink,
    keep_times: bool = False,
) -> Contents:
    """`stored` holds what `store_entry` returned for every regular file among the entries."""
    listed, details = {}, {}
    for path, entry in entries.items():
        file = stored[path] if stat.S_ISREG(entry.mode) else StoredFile()
        listed[path] = CatalogEntry(
            entry.mode,
            entry.flags,
            entry.link_target,
            file.content,
            file.rewrite,
            _modified(entry) if keep_times else 0,
            file.plan,
        )
        if file.content is not None:
            notes = {"reason": printable(entry.reason), "sites": file.sites}
            more = {"shuffle": vars(file.shuffle)} if file.shuffle else {}
            details[printable(path)] = notes | more
    catalog, files = encode_catalog(listed)
    return Contents(sink.add(catalog), tuple(files), sink.add(encode_json(details)))


def _modified(entry: Entry) -> int:
    if entry.source is None or not entry.flags & abi.ENTRY_VISIBLE:
        return 0
    with explain_os_errors(entry.source, "read it", "check that it exists"):
        return min(max(int(os.stat(entry.source).st_mtime), 0), 2**32 - 1)


def encode_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
