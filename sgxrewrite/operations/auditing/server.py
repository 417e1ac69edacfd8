"""The audited server: starts it under `loader-audit`, to record it or to replay it."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

from sgxrewrite.image.reader import open_image, open_regular
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.auditing import sandbox
from sgxrewrite.operations.auditing.advice import Start, encode_front, read_start
from sgxrewrite.operations.auditing.doubt import describe_doubt
from sgxrewrite.operations.auditing.file_digests import OTHER, digest_files, mirrored
from sgxrewrite.operations.auditing.instruction_sites import open_site_table
from sgxrewrite.operations.running import START_REMEDY, loader_variables
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors, printable
from sgxrewrite.support.native_parts import NATIVE_FOLDER
from sgxrewrite.support.output import WRITE_REMEDY, StrPath
from sgxrewrite.support.sources import PACKAGE

LOADER = NATIVE_FOLDER / "loader-audit"
SANDBOX_CODE = (
    f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); "
    f"from {sandbox.__name__} import main; sys.exit(main())"
)
LONGEST_SOCKET_PATH = 107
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


def require_auditable(image: StrPath) -> None:
    """Raise SgxRewriteError, with the reason, unless this image can be recorded."""
    _auditable_manifest(image)


def _auditable_manifest(image: StrPath) -> Manifest:
    with open_image(image) as opened:
        manifest, is_thin = opened.settings, bool(opened.store)
    no_secrecy = "an audited server runs outside any enclave, where nothing stays secret"
    obstacles = (
        (manifest.profile != "locked", "it is not locked", 'set profile = "locked"'),
        (is_thin, "its files lie in a store", "build it without --thin"),
        (manifest.learning_log, "it is a learning image", "build it from the learned manifest"),
        (
            manifest.listen is True or len(manifest.listen or ()) != 1,
            "the observer stands in front of exactly one address",
            "name one under network.listen",
        ),
        (
            manifest.encrypted_directories or manifest.temporary_directories,
            no_secrecy,
            "move its encrypted and temporary directories to files.allowed",
        ),
        (manifest.needs_starter, no_secrecy, "remove [secrets] and [tls]; the observer ends TLS"),
        (
            manifest.shared_memory,
            "memory that is shared with another process cannot be replayed",
            "remove memory.shared",
        ),
        (
            manifest.insecure_exec_outside or manifest.insecure_unmeasured_code,
            "it may run code of the host's",
            "remove the keys code.insecure_*",
        ),
        (manifest.shuffled_objects, "its code moves at the host's pace", "remove [shuffle]"),
        (
            "/" in manifest.allowed_files,
            "a replay needs a copy of all that files.allowed covers",
            "name only the server's own directories there",
        ),
    )
    for is_present, cause, remedy in obstacles:
        if is_present:
            raise SgxRewriteError(image, f"it cannot be audited: {cause}", remedy)
    return manifest


def _variables(start: Start, descriptors: Sequence[int], **settings: object) -> dict[str, str]:
    """The loader's come first. The advice must not set any of those."""
    own = loader_variables(backend="sim", audit=",".join(map(str, descriptors)), **settings)
    return own | {
        name: value
        for name, value in start.environment.items()
        if not name.startswith("SGXREWRITE_")
    }


def _is_allowed(name: str, manifest: Manifest) -> bool:
    patterns = manifest.allowed_environment
    return patterns is True or any(
        name.startswith(it[:-1]) if it.endswith("*") else name == it for it in patterns or ()
    )


def _describe_start(manifest: Manifest, arguments: Sequence[str], advice: StrPath) -> Start:
    allowed = mirrored(manifest.allowed_files)
    for tree in (each for each in allowed if each.endswith("/")):
        if Path(advice).resolve().is_relative_to(Path(tree).resolve()):
            cause = f"it lies in {tree}, among the server's own files"
            raise SgxRewriteError(advice, cause, "keep the log elsewhere")
    is_chosen_here = manifest.working_directory == "."
    directory = os.getcwd() if is_chosen_here else manifest.working_directory or "/"
    with explain_os_errors("files.allowed", "read all that it covers", "check the permissions"):
        files = digest_files(allowed, directory)
    for path in (each for each, digest in files.items() if digest == OTHER):
        raise SgxRewriteError(path, f"it is {OTHER}, so no replay could have it", "remove it")
    environment = {name: it for name, it in os.environ.items() if _is_allowed(name, manifest)}
    return Start(list(arguments), environment, directory, os.geteuid() == 0, files)


def start_recording(
    image: StrPath, advice: StrPath, folder: StrPath, arguments: Sequence[str] = (), **options: Any
) -> subprocess.Popen[bytes]:
    """Create `advice` and start the server. Other options are those of `subprocess.Popen`.

    The Unix socket `folder/server` appears once the server listens. The server calls its split
    libraries at `folder/procedures`.
    """
    start = _describe_start(_auditable_manifest(image), arguments, advice)
    folder = os.path.abspath(folder)
    if len(os.fsencode(f"{folder}/procedures")) > LONGEST_SOCKET_PATH:
        raise SgxRewriteError(folder, "it is too long for a socket's path", "set a shorter TMPDIR")
    with ExitStack() as opened:
        with explain_os_errors(advice, "create it", WRITE_REMEDY):
            file = opened.enter_context(open(advice, "x+b"))
            file.write(encode_front(start))
            file.flush()
        # These stand where a replay has the trace and the verdict.
        unused = [opened.enter_context(open(os.devnull, "rb")) for _ in range(2)]
        sites = opened.enter_context(open_site_table(image))
        descriptors = [each.fileno() for each in (sites, file, *unused)]
        with explain_os_errors(LOADER, "start it", START_REMEDY):
            return subprocess.Popen(
                [LOADER, os.path.abspath(image), *arguments],
                env=_variables(start, descriptors, audit_folder=folder),
                cwd=start.directory if os.path.isdir(start.directory) else "/",
                pass_fds=descriptors,
                preexec_fn=sandbox.raise_descriptor_limit,
                **options,
            )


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
    manifest, root = _auditable_manifest(image), os.path.abspath(root)
    with ExitStack() as opened:
        file = opened.enter_context(open_regular(advice))
        try:
            start = read_start(file)
        except ValueError as error:
            return Verdict(False, str(error))
        opened.enter_context(_mount_point(root))
        messages = opened.enter_context(tempfile.TemporaryFile())
        (trace_out, trace_in), (verdict_out, verdict_in) = _pipe(opened), _pipe(opened)
        sites = opened.enter_context(open_site_table(image))
        descriptors = [each.fileno() for each in (sites, file, trace_out, verdict_in)]
        order = sandbox.Order(
            root,
            {"loader": str(LOADER), "image": os.path.abspath(image)},
            _variables(start, descriptors),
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
        return _verdict_of(reported.result(), process.wait(), messages, root)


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
    is_faithful, records, connection, read, agreed, cause, size, excerpt, is_past = fields
    doubt = describe_doubt(reported[sandbox.VERDICT.size :], root)
    text = printable(cause.partition(b"\0")[0])
    place = (records, connection or None, read, agreed)
    return Verdict(bool(is_faithful), text, *place, doubt, excerpt[:size], bool(is_past))
