"""Replays one run of an audited server in the sandbox, and reads its verdict."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, BinaryIO

from sgxrewrite.image.reader import open_regular
from sgxrewrite.operations.auditing import sandbox
from sgxrewrite.operations.auditing.advice import Start, read_start
from sgxrewrite.operations.auditing.doubt import describe_doubt
from sgxrewrite.operations.auditing.file_digests import mirrored
from sgxrewrite.operations.auditing.instruction_sites import open_site_table
from sgxrewrite.operations.auditing.server import LOADER, auditable_manifest, loader_environment
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors, printable
from sgxrewrite.support.output import WRITE_REMEDY, StrPath
from sgxrewrite.support.sources import PACKAGE

SANDBOX_CODE = (
    f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); "
    f"from {sandbox.__name__} import main; sys.exit(main())"
)
LONGEST_MESSAGES = 4096


@dataclass(frozen=True)
class Verdict:
    """What the replay of one run found."""

    faithful: bool
    cause: str = ""  # why not
    records: int = 0  # how many of the trace's were reached; the last is the one that differs
    connection: int | None = None  # the one that differs, if the cause lies in one
    input_offset: int = 0  # how much of it the server had read
    output_offset: int = 0  # how much of its output agreed with the trace
    # A change of a file that a kill may have cut off, as text. Keep it with the files, and give it
    # to the next run's replay.
    doubt: str | None = None
    produced: bytes = b""  # the start of the replay's output from `output_offset` on
    is_past_trace: bool = False  # all of the records agreed, and the advice asked for more
    has_stopped: bool = False  # the server exited, or SIGTERM ended it
    start: Start | None = None  # as it was replayed; the host may change the advice afterwards


def replay(
    image: StrPath,
    advice: StrPath,
    records: Iterable[bytes],
    root: StrPath,
    doubt: str | None = None,
) -> Verdict:
    """Run the server again, in a sandbox whose root is the scratch folder `root`, which it changes.

    `records` yields the checked records of the trace, any number at a time, without the groups'
    headers and tags. It may block while the run goes on, and must end when the run has. An
    exception that it raises ends the replay, and is raised again here. `doubt` is the last run's.
    """
    manifest, root = auditable_manifest(image), os.path.abspath(root)
    with ExitStack() as opened:
        file = opened.enter_context(open_regular(advice))
        try:
            start = read_start(file)
        except ValueError as error:
            return Verdict(False, str(error))
        if manifest.working_directory not in (None, start.directory):
            return Verdict(False, "the advice has another working directory than the image")
        opened.enter_context(_mount_point(root))
        messages = opened.enter_context(tempfile.TemporaryFile())
        (trace_out, trace_in), (verdict_out, verdict_in) = _pipe(opened), _pipe(opened)
        sites = opened.enter_context(open_site_table(image))
        descriptors = [each.fileno() for each in (sites, file, trace_out, verdict_in)]
        order = sandbox.Order(
            root,
            {"loader": str(LOADER), "image": os.path.abspath(image)},
            loader_environment(start, descriptors),
            start,
            mirrored(manifest.allowed_files),
            doubt,
            verdict_in.fileno(),
        )
        reader = opened.enter_context(ThreadPoolExecutor(1))
        process = opened.enter_context(_start_sandbox(order, descriptors, messages))
        trace_out.close()
        verdict_in.close()
        reported = reader.submit(verdict_out.read)
        with suppress(BrokenPipeError), trace_in:
            for each in records:
                trace_in.write(each)
                trace_in.flush()
                if reported.done():
                    break
        return replace(_verdict_of(reported.result(), process.wait(), messages, root), start=start)


def _pipe(opened: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return opened.enter_context(open(reading, "rb")), opened.enter_context(open(writing, "wb"))


@contextmanager
def _mount_point(root: str) -> Iterator[None]:
    folder = os.path.join(root, sandbox.PARTS)
    with explain_os_errors(folder, "create it", WRITE_REMEDY):
        os.mkdir(folder)
    try:
        yield
    finally:
        with suppress(OSError):
            os.rmdir(folder)


@contextmanager
def _start_sandbox(
    order: sandbox.Order, descriptors: Sequence[int], messages: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as file:
        pickle.dump(order, file)
        file.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", SANDBOX_CODE],
            stdin=file,
            stdout=messages,
            stderr=messages,
            pass_fds=descriptors,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _verdict_of(reported: bytes, status: int, messages: IO[bytes], root: str) -> Verdict:
    if len(reported) < sandbox.VERDICT.size:
        messages.seek(max(0, messages.seek(0, os.SEEK_END) - LONGEST_MESSAGES))
        lines = messages.read().splitlines() or [f"it ended with status {status}".encode()]
        last = os.fsdecode(lines[-1]).removeprefix("sgxrewrite: ")
        cause, _, remedy = last.partition("; ")
        raise SgxRewriteError("the replay", cause, remedy or "distrust the log")
    fields = sandbox.VERDICT.unpack_from(reported)
    is_faithful, records, connection, read, agreed, cause, size, excerpt, is_past, stopped = fields
    doubt = describe_doubt(reported[sandbox.VERDICT.size :], root)
    text = printable(cause.partition(b"\0")[0])
    place = (records, connection or None, read, agreed)
    ending = (bool(is_past), bool(stopped))
    return Verdict(bool(is_faithful), text, *place, doubt, excerpt[:size], *ending)
