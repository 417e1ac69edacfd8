"""`audit verify`: checks a log against the witness's store, and replays it."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from sgxrewrite.image.reader import open_image
from sgxrewrite.manifest.manifest import Allowed, Manifest
from sgxrewrite.operations.auditing.advice import Start
from sgxrewrite.operations.auditing.excerpts import last_to_ask, with_last_request, with_request
from sgxrewrite.operations.auditing.log_folder import runs_in
from sgxrewrite.operations.auditing.replay import Verdict, replay
from sgxrewrite.operations.auditing.report import (
    AuditAlarm,
    AuditedRun,
    AuditReport,
    Unfaithful,
    bad_log,
)
from sgxrewrite.operations.auditing.run_feed import RunFeed, Source
from sgxrewrite.operations.auditing.server import auditable_manifest
from sgxrewrite.operations.auditing.store import Store
from sgxrewrite.operations.auditing.trace import Record, records_in
from sgxrewrite.operations.auditing.trace_reader import Tally, TraceReader
from sgxrewrite.operations.auditing.verified_files import VerifiedFiles
from sgxrewrite.support.errors import SgxRewriteError, printable
from sgxrewrite.support.output import StrPath


def audit_verify(
    image: StrPath,
    *,
    log: StrPath,
    store: StrPath,
    state: StrPath | None = None,
    follow: bool = False,
    patience: float = 60,
    on_run: Callable[[AuditedRun], object] | None = None,
) -> AuditReport:
    """Say whether the host ran `image` faithfully. Raises SgxRewriteError if it cannot tell.

    The arguments are the options of `sgxrewrite audit verify`. `on_run` gets each run as soon as it
    is found faithful.
    """
    manifest = auditable_manifest(image)
    source = Source(Path(log), Store(Path(store)), follow, patience)
    with source.store.lock("verify"):
        files = VerifiedFiles(Path(store).absolute(), None if state is None else Path(state))
        verifier = _Verifier(image, source, files)
        verified_before, runs, alarm = files.progress.run, [], None
        try:
            for run in verifier.runs():
                runs.append(run)
                if on_run:
                    on_run(run)
        except Unfaithful as unfaithful:
            alarm = unfaithful.alarm
        finally:
            files.tidy()
    host_word = tuple(map(printable, _host_word_in(manifest)))
    return AuditReport(alarm is None, alarm, tuple(runs), verified_before, host_word)


class _Verifier:
    def __init__(self, image: StrPath, source: Source, files: VerifiedFiles) -> None:
        self._image, self._source, self._files = image, source, files
        with open_image(image) as opened:
            self._mrenclave, self._manifest = opened.sigstruct.identity.mrenclave, opened.settings

    def runs(self) -> Iterator[AuditedRun]:
        source, done = self._source, self._files.progress.run
        logged = runs_in(source.log)
        last = source.store.last_number()  # after the log, whose runs it then has
        if self._files.starts_over and 1 not in logged:
            cause = "the runs were verified from other files, and the log no longer has the first"
            raise SgxRewriteError("--state", cause, "leave it out, to go on from the store's files")
        if not (last or logged or source.follow):
            raise SgxRewriteError(source.store.path, "it has no run yet", "record one first")
        for number in logged:
            if not 0 < number <= last:
                raise bad_log(number, "the log has it, but the witness does not")
            if number <= done:
                self._check_chain(number)
        if last == done > 0:
            return self._require_image(RunFeed(source, last))
        for number in itertools.count(done + 1):
            if number > last and not source.awaits(number):
                return
            feed = RunFeed(source, number)
            self._require_image(feed)
            yield self._verify(feed)
            if number >= last and not (source.follow and source.store.has_run(number + 1)):
                return

    def _require_image(self, feed: RunFeed) -> None:
        if feed.run.image != self._mrenclave:
            cause = f"it is of the image {feed.run.image.hex()}, and not of {self._mrenclave.hex()}"
            raise Unfaithful(AuditAlarm(feed.number, "image", cause))

    def _check_chain(self, number: int) -> None:
        """Of a run that was replayed before, as long as the log keeps it."""
        feed = RunFeed(self._source.without_following(), number)
        if trace := feed.open("trace"):
            with trace:
                _read_all(feed, TraceReader(trace, feed.run, feed.witnessed))

    def _verify(self, feed: RunFeed) -> AuditedRun:
        with ExitStack() as opened:
            trace = feed.open("trace")
            if trace is None:
                return _summary(feed, None, "the log lacks it, and it answered no request")
            reader = TraceReader(opened.enter_context(trace), feed.run, feed.witnessed)
            advice = feed.open("advice")
            if advice is None:
                _read_all(feed, reader)
                if reader.tally != Tally():
                    raise bad_log(feed.number, "the log lacks its advice")
                if reader.ended:
                    self._files.keep(feed.number)
                return _summary(feed, reader, "its server did not start")
            verdict = self._replay(feed, reader, trace, opened.enter_context(advice))
            assert verdict.start
            notes = list(_choices_in(verdict.start, self._manifest))
            if reader.ended and not verdict.has_stopped:
                notes.append("its server was killed, and lost what it had not written to a file")
            return _summary(feed, reader, *notes)

    def _replay(
        self, feed: RunFeed, reader: TraceReader, trace: BinaryIO, untrusted_advice: BinaryIO
    ) -> Verdict:
        was_complete = feed.has_successor()
        records, files = feed.records(reader), self._files
        scratch = files.scratch_copy()
        advice = f"/proc/{os.getpid()}/fd/{untrusted_advice.fileno()}"  # the file that was checked
        verdict = replay(self._image, advice, records, scratch, files.progress.doubt)
        # While a server runs, its advice gets ahead of the part of the trace that was read.
        is_ahead = verdict.is_past_trace and not (
            reader.ended or was_complete or self._source.follow
        )
        if not (verdict.faithful or is_ahead):
            raise Unfaithful(_alarm(feed, trace, verdict))
        reader.require_all_witnessed()
        files.advance(feed.number, scratch, verdict.doubt)
        if reader.ended or was_complete or (self._source.follow and feed.has_successor()):
            files.keep(feed.number)
        return verdict


def _alarm(feed: RunFeed, trace: BinaryIO, verdict: Verdict) -> AuditAlarm:
    def records(count: int | None = None) -> Iterator[Record]:
        trace.seek(0)
        groups = iter(TraceReader(trace, feed.run, feed.witnessed).next_group, None)
        return itertools.islice(itertools.chain.from_iterable(map(records_in, groups)), count)

    connection = verdict.connection or last_to_ask(records(verdict.records))
    alarm = AuditAlarm(feed.number, "replay", printable(verdict.cause), connection)
    if verdict.connection:
        return with_request(alarm, records(), verdict.output_offset, verdict.produced)
    return with_last_request(alarm, records(verdict.records)) if connection else alarm


def _read_all(feed: RunFeed, reader: TraceReader) -> None:
    for _ in feed.records(reader):
        pass


def _summary(feed: RunFeed, reader: TraceReader | None, *host_word: str) -> AuditedRun:
    tally, ended = (reader.tally, reader.ended) if reader else (Tally(), False)
    notes = list(host_word)
    if not ended:
        how = "it was cut off" if feed.is_superseded else "it has not ended, or was cut off"
        notes.append(f"{how}, and requests after its last witnessed one may be missing")
    if tally.unanswered:
        notes.append(f"{tally.unanswered} of its requests got no answer")
    if feed.run.simulated or feed.run.debug:
        how = "simulated" if feed.run.simulated else "in debug mode"
        notes.append(f"its observer was {how}, so the host could have forged its trace")
    counts = (tally.connections, tally.requests, tally.unanswered, tally.procedure_calls)
    return AuditedRun(feed.number, ended, *counts, tuple(notes))


def _choices_in(start: Start, manifest: Manifest) -> Iterator[str]:
    if manifest.working_directory is None:
        yield f"its working directory: {printable(start.directory)}"
    variables = [f"{name}={value}" for name, value in start.environment.items()]
    for subject, words in (("arguments", start.arguments), ("variables", variables)):
        if words:
            yield f"its {subject}: {printable(shlex.join(words))}"


def _host_word_in(manifest: Manifest) -> Iterator[str]:
    chosen: dict[str, Allowed] = {
        "arguments": manifest.allowed_arguments,
        "variables": manifest.allowed_environment,
        "signals": manifest.host_signals,
    }
    for subject, allowed in chosen.items():
        if allowed:
            yield f"{subject}: {'any' if allowed is True else ', '.join(allowed)}"
    if manifest.working_directory is None:
        yield "the working directory"
    yield "the clock, random bytes, the order of threads, and the times and modes of files"
