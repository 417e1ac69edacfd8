"""Puts the files of a batch in its store, each once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from sgxrewrite.image.blobs import Blob, BlobSink, BlobStore
from sgxrewrite.image.contents import ShuffleNotes, StoredFile, store_entry
from sgxrewrite.image.description import typed
from sgxrewrite.image.key_guard import KeyGuard
from sgxrewrite.operations.batching import memory
from sgxrewrite.operations.batching.workers import run_jobs
from sgxrewrite.resolve.tree import Entry, FileSet
from sgxrewrite.support.abi import ENTRY_CODE
from sgxrewrite.support.errors import SgxRewriteError

# The stage's name, the jobs done, and their number.
Progress = Callable[[str, int, int], None]


class BatchStore:
    def __init__(self, folder: str, key_guard: KeyGuard) -> None:
        self._key_guard = key_guard
        self._paths_inside: dict[str, str] = {}
        self.blobs = BlobStore(os.path.abspath(folder))
        self.files_stored = 0
        self._results: dict[str, StoredFile | SgxRewriteError] = {}

    def fill(self, file_sets: Iterable[FileSet], workers: int, progress: Progress) -> None:
        """Rewrite, hash and copy every file that an earlier run has not."""
        wanted: dict[str, Entry] = {}
        for files in file_sets:
            for path, entry in files.entries.items():
                # A file that is code in one image and data in another is stored as code.
                if entry.source and (entry.source not in wanted or entry.flags & ENTRY_CODE):
                    wanted[entry.source] = entry
                    self._paths_inside[entry.source] = path
        for source in wanted.keys() - self._results.keys():
            if note := memory.recall(*self._note_for(source, wanted[source])):
                self._results[source] = _decode(note)
        # The largest go first, so that no worker is left alone with one at the end.
        pending = sorted(wanted.keys() - self._results.keys(), key=_size, reverse=True)
        jobs = run_jobs(lambda source: self._store(source, wanted[source]), pending, workers)
        for done, (source, result) in enumerate(jobs, 1):
            self._results[source] = result
            self.files_stored += not isinstance(result, SgxRewriteError)
            progress("Rewriting", done, len(pending))

    def first_error(self, files: FileSet) -> SgxRewriteError | None:
        results = (self._results.get(entry.source or "") for entry in files.entries.values())
        return next((each for each in results if isinstance(each, SgxRewriteError)), None)

    def stored_file(self, path: str, entry: Entry, sink: BlobSink) -> StoredFile:
        """What `fill` made of the entry's file. One that the build generated is stored now."""
        if entry.source is None:
            return store_entry(path, entry, sink)
        if isinstance(result := self._results[entry.source], SgxRewriteError):
            raise result
        return result if entry.flags & ENTRY_CODE else StoredFile(result.content)

    def _note_for(self, source: str, entry: Entry) -> tuple[str, tuple[object, ...]]:
        # A file that was found free of one key may hold another.
        recipe = (
            memory.settled_state(source),
            bool(entry.flags & ENTRY_CODE),
            self._key_guard.identity,
            entry.treatment.name,
        )
        return f"{self.blobs.folder}\0{source}", recipe

    def _store(self, source: str, entry: Entry) -> StoredFile:
        subject, recipe = self._note_for(source, entry)
        self._key_guard.check(self._paths_inside[source], source)
        result = store_entry(source, entry, self.blobs)
        blobs = result.content, result.rewrite
        if recipe[0] is not None:
            products = [self.blobs.folder / blob.root.hex() for blob in blobs if blob]
            encoded = [blob and (blob.root.hex(), blob.size) for blob in blobs]
            plan = result.plan and result.plan.hex()
            shuffle = result.shuffle and vars(result.shuffle)
            memory.remember(subject, recipe, products, [encoded, result.sites, plan, shuffle])
        return result


def _decode(note: Any) -> StoredFile:
    content, rewrite = (each and Blob(bytes.fromhex(each[0]), each[1]) for each in note[0])
    plan = note[2] and bytes.fromhex(note[2])
    shuffle = note[3] and typed(note[3], ShuffleNotes, "note")
    return StoredFile(content, rewrite, tuple(map(tuple, note[1])), plan, shuffle)


def _size(source: str) -> int:
    return os.path.getsize(source) if os.path.exists(source) else 0
