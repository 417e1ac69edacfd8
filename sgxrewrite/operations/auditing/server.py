"""The audited server: which images can be one, and how `loader-audit` starts to record it."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from sgxrewrite.image.reader import open_image
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.auditing import sandbox
from sgxrewrite.operations.auditing.advice import Start, encode_front
from sgxrewrite.operations.auditing.file_digests import OTHER, digest_files, mirrored
from sgxrewrite.operations.auditing.instruction_sites import open_site_table
from sgxrewrite.operations.running import START_REMEDY, loader_variables
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.native_parts import NATIVE_FOLDER
from sgxrewrite.support.output import WRITE_REMEDY, StrPath, atomic_output

LOADER = NATIVE_FOLDER / "loader-audit"
LONGEST_SOCKET_PATH = 107


def require_auditable(image: StrPath) -> None:
    """Raise SgxRewriteError, with the reason, unless this image can be recorded."""
    auditable_manifest(image)


def auditable_manifest(image: StrPath) -> Manifest:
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


def loader_environment(
    start: Start, descriptors: Sequence[int], **settings: object
) -> dict[str, str]:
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


def _describe_start(manifest: Manifest, arguments: Sequence[str]) -> Start:
    allowed = mirrored(manifest.allowed_files)
    directory = manifest.working_directory or os.getcwd()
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
    start = _describe_start(auditable_manifest(image), arguments)
    folder = os.path.abspath(folder)
    if len(os.fsencode(f"{folder}/procedures")) > LONGEST_SOCKET_PATH:
        raise SgxRewriteError(folder, "it is too long for a socket's path", "set a shorter TMPDIR")
    with ExitStack() as opened:
        with explain_os_errors(advice, "create it", WRITE_REMEDY):
            # Neither a kill nor a verifier that follows the log may find half of it.
            with atomic_output(advice, replace=False) as front:
                front.write(encode_front(start))
            file = opened.enter_context(open(advice, "r+b"))
        # These stand where a replay has the trace and the verdict.
        unused = [opened.enter_context(open(os.devnull, "rb")) for _ in range(2)]
        sites = opened.enter_context(open_site_table(image))
        descriptors = [each.fileno() for each in (sites, file, *unused)]
        with explain_os_errors(LOADER, "start it", START_REMEDY):
            return subprocess.Popen(
                [LOADER, os.path.abspath(image), *arguments],
                env=loader_environment(start, descriptors, audit_folder=folder),
                cwd=start.directory if os.path.isdir(start.directory) else "/",
                pass_fds=descriptors,
                preexec_fn=sandbox.raise_descriptor_limit,
                **options,
            )
