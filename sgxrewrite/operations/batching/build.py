"""`batch`: many programs into thin images that share one store."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sgxrewrite.image.contents import Contents
from sgxrewrite.image.sigstruct import signing_date
from sgxrewrite.image.writer import store_runtime
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.batching import memory
from sgxrewrite.operations.batching.programs import Program, list_programs
from sgxrewrite.operations.batching.report import BatchItem, BatchReport
from sgxrewrite.operations.batching.store import BatchStore, Progress
from sgxrewrite.operations.batching.workers import run_jobs
from sgxrewrite.operations.pipeline import Pipeline, SharedStore
from sgxrewrite.operations.shuffling import with_treatments
from sgxrewrite.operations.steering import steering_warnings
from sgxrewrite.resolve.collector import Resolver
from sgxrewrite.resolve.root import open_root
from sgxrewrite.resolve.tree import FileSet
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.output import StrPath, write_output

STORE_FOLDER = "store"
REPORT_FILE = "report.json"


def batch(
    inputs: Iterable[StrPath],
    output: StrPath,
    *,
    include: Iterable[StrPath] = (),
    root: StrPath | None = None,
    manifest: StrPath | Manifest | None = None,
    key: StrPath | None = None,
    passphrase: str | None = None,
    unsigned: bool = False,
    sgx1: bool = False,
    debug: bool = False,
    separate: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> BatchReport:
    """Convert programs, and the programs in folders, into `output`/NAME.sgx.

    The arguments are the options of `sgxrewrite batch`. A program that cannot be converted is
    in the report; SgxRewriteError is for what stops them all.
    """
    pipeline = Pipeline(
        [output],
        include=include,
        manifest=manifest,
        key=key,
        passphrase=passphrase,
        unsigned=unsigned,
        sgx1=sgx1,
        debug=debug,
    )
    with open_root(root) as tree:
        resolver = pipeline.resolver(tree)
        programs, passed_over = list_programs(resolver.system, [os.fspath(it) for it in inputs])
        gatherer = Gatherer(resolver, pipeline.manifest)
        groups = gatherer.separately(programs) if separate else gatherer.together(programs)
        steering = [line for each in groups for line in each.steering(pipeline.manifest, resolver)]
        maker = ImageMaker(pipeline, Path(output).absolute())
        workers = jobs or len(os.sched_getaffinity(0))
        progress = progress or (lambda *_: None)
        maker.store.fill((each.files for each in groups), workers, progress)
    if not separate and any(maker.store.first_error(each.files) for each in groups):
        # A file could not be stored. Leave out the programs that need it, and group the rest.
        groups = gatherer.together(gatherer.without_errors(groups[0].programs, maker.store))
    items = [*passed_over, *gatherer.failures, *maker.make(groups, workers, progress)]
    warnings = [line for each in groups for line in each.files.warnings]
    report = BatchReport(
        programs=tuple(sorted(items, key=lambda item: os.fsencode(item.program))),
        warnings=tuple(dict.fromkeys([*warnings, *steering])),
        files_stored=maker.store.files_stored,
        images_written=maker.images_written,
    )
    return _save(report, maker.folder / REPORT_FILE)


def _save(report: BatchReport, path: Path) -> BatchReport:
    text = json.dumps(report.to_json(), indent=2, sort_keys=True) + "\n"
    try:
        write_output(path, [text.encode()])
    except SgxRewriteError as error:
        # The caller still gets the report, which matters most when the disk is full.
        return replace(report, warnings=(*report.warnings, str(error)))
    return report


def _failure(program: Program, error: SgxRewriteError) -> BatchItem:
    is_about_itself = error.subject == program.given
    reason = f"{error.cause}; {error.remedy}" if is_about_itself else str(error)
    return BatchItem(program.given, "failed", reason, setuid=program.setuid)


@dataclass
class Group:
    """Programs whose images have the same files."""

    programs: list[Program]
    files: FileSet

    def steering(self, manifest: Manifest, resolver: Resolver) -> list[str]:
        return steering_warnings(manifest, resolver, self.files, [it.path for it in self.programs])


@dataclass
class Gatherer:
    """Resolves programs into groups, and notes the programs that fail."""

    resolver: Resolver
    manifest: Manifest
    failures: list[BatchItem] = field(default_factory=list)

    def together(self, programs: list[Program]) -> list[Group]:
        """One group, or none if every program fails."""
        collector = self.resolver.start_image()
        added = []
        for program in programs:
            try:
                collector.add_program(program.path, program.given)
                added.append(program)
            except SgxRewriteError as error:
                self.failures.append(_failure(program, error))
        if not added:
            return []
        files = collector.finish(added[0].path)
        try:
            return [Group(added, with_treatments(files, self.manifest, self.resolver.system.view))]
        except SgxRewriteError as error:
            self.failures += (_failure(program, error) for program in added)
            return []

    def separately(self, programs: list[Program]) -> list[Group]:
        return [group for program in programs for group in self.together([program])]

    def without_errors(self, programs: list[Program], store: BatchStore) -> list[Program]:
        sound = []
        for group in self.separately(programs):
            if error := store.first_error(group.files):
                self.failures.append(_failure(group.programs[0], error))
            else:
                sound += group.programs
        return sound


class ImageMaker:
    """Writes the images of groups in parallel, but for those that an earlier batch left intact."""

    def __init__(self, pipeline: Pipeline, folder: Path) -> None:
        # The key is loaded here, once, before any worker is forked.
        key = pipeline.signing_key
        signer = key and key.public_key().public_numbers().n
        self.folder = folder
        self.store = BatchStore(os.path.join(folder, STORE_FOLDER), pipeline.key_guard)
        self.images_written = 0
        self._pipeline = pipeline
        self._recipe = ascii(
            (pipeline.manifest, signer, signing_date(), pipeline.sgx1, pipeline.debug)
        )

    def make(self, groups: list[Group], workers: int, progress: Progress) -> list[BatchItem]:
        members = {each.given: (each, group) for group in groups for each in group.programs}
        # The runtime, and the catalog if all images have the same, are stored before the fork.
        try:
            shuffles = bool(self._pipeline.manifest.shuffled_objects)
            self._runtime_pages = store_runtime(self.store.blobs, shuffles)
            shared = self._catalog(groups[0].files) if len(groups) == 1 else None
        except SgxRewriteError as error:
            return [_failure(program, error) for program, _ in members.values()]

        def work(given: str) -> tuple[str, bool]:
            program, group = members[given]
            return self._write_image(program, group.files, shared or self._catalog(group.files))

        items = []
        for given, result in run_jobs(work, list(members), workers):
            program = members[given][0]
            if isinstance(result, SgxRewriteError):
                items.append(_failure(program, result))
            else:
                mrenclave, was_written = result
                self.images_written += was_written
                items.append(
                    BatchItem(given, "built", None, program.image, mrenclave, program.setuid)
                )
            progress("Signing", len(items), len(members))
        return items

    def _catalog(self, files: FileSet) -> Contents:
        return self._pipeline.store(files, self.store.blobs, self.store.stored_file)

    def _write_image(
        self, program: Program, files: FileSet, contents: Contents
    ) -> tuple[str, bool]:
        """Returns the measurement, and whether the image had to be written."""
        path = self.folder / program.image
        recipe = self._recipe, program.path, contents.catalog, contents.details
        if mrenclave := memory.recall(os.fspath(path), recipe):
            return mrenclave, False
        if os.path.exists(path) and not os.path.isfile(path):
            raise SgxRewriteError(path, "it is not a regular file", "move it away")
        shared = SharedStore(STORE_FOLDER, contents, self._runtime_pages)
        with self._pipeline.write_image(path, program.path, files, shared) as sigstruct:
            mrenclave = sigstruct.identity.mrenclave.hex()
        memory.remember(os.fspath(path), recipe, [path], mrenclave)
        return mrenclave, True
