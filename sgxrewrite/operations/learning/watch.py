"""`learn`: run a program in simulation, and write the manifest that the run needed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sgxrewrite.image.keys import new_key_pem
from sgxrewrite.manifest.manifest import LOCKED, Manifest
from sgxrewrite.manifest.parser import read_manifest
from sgxrewrite.manifest.working_directory import HOSTS_CHOICE
from sgxrewrite.manifest.writer import manifest_text
from sgxrewrite.operations.building import build
from sgxrewrite.operations.learning.inputs import choose_variables, fix_arguments, host_variables
from sgxrewrite.operations.learning.needs import Draft, Needs, draft_manifest
from sgxrewrite.operations.learning.process import RepeatableInput, run_to_the_end
from sgxrewrite.operations.learning.stand_ins import StandIns
from sgxrewrite.resolve.ld_cache import LD_CACHE_PATH
from sgxrewrite.resolve.view import is_within
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors, printable
from sgxrewrite.support.output import StrPath, atomic_output, refuse_to_overwrite, write_output
from sgxrewrite.support.termination import unwinding_on_signals

RUN_LIMIT = 8
LOADER_FAILURE = 125


@dataclass(frozen=True)
class Learned:
    """The result of `learn`: the manifest that it wrote, and how the runs went."""

    manifest: Manifest
    status: int  # of the program's last run; negative for a signal
    runs: int
    warnings: tuple[str, ...]


def learn(
    program: StrPath,
    arguments: Iterable[StrPath],
    output: StrPath,
    *,
    manifest: StrPath | Manifest | None = None,
    include: Iterable[StrPath] = (),
    variables: Iterable[str] = (),
    once: bool = False,
    before_rerun: Callable[[list[str]], None] | None = None,
) -> Learned:
    """Write to `output` the `manifest`, or an empty locked one, with all that the run needed.

    A program that it executes is watched only once it is in the image. So unless `once`, the
    command runs again while it executes new ones, whose paths `before_rerun` is told.
    """
    if not isinstance(manifest, Manifest):
        manifest = LOCKED if manifest is None else read_manifest(manifest)
    refuse_to_overwrite(output, [program])
    code = dict.fromkeys([*manifest.included_code, *map(os.path.abspath, include)])
    start = Draft(replace(manifest, included_code=tuple(code)))
    choose_variables(start, variables)
    words = fix_arguments(start, [os.fspath(each) for each in arguments])
    stand_ins = _stand_ins_for(manifest, output)
    watcher, needs = Watcher(program, words, start.manifest, stand_ins), Needs()
    # An output that cannot be written should fail before the run, not after it.
    with unwinding_on_signals(), atomic_output(output) as file:
        for runs in range(1, RUN_LIMIT + 1):
            watched = needs.code("exec")
            status = watcher.run(needs)
            unwatched = sorted(needs.code("exec") - watched)
            if not unwatched or once or runs == RUN_LIMIT:
                break
            if before_rerun:
                before_rerun(unwatched)
        warnings = [*start.warnings, *stand_ins.warnings(), *_drop_aliases(needs, stand_ins)]
        draft = draft_manifest(_with_working_directory(start.manifest, needs), needs)
        file.write(manifest_text(draft.manifest, draft.notes).encode())
    unknown = [f"what {printable(path)} needs was not watched" for path in unwatched]
    return Learned(draft.manifest, status, runs, (*warnings, *draft.warnings, *unknown))


def _stand_ins_for(manifest: Manifest, output: StrPath) -> StandIns:
    """What is written from outside the run's namespace would pass the stand-ins by."""
    stand_ins = StandIns(manifest)
    stand_ins.refuse_inside(output, "name another place with -o")
    stand_ins.refuse_inside(tempfile.gettempdir(), "set TMPDIR to another folder")
    for stream in ("/dev/stdout", "/dev/stderr"):
        stand_ins.refuse_inside(stream, "send the output elsewhere")
    return stand_ins


def _drop_aliases(needs: Needs, stand_ins: StandIns) -> list[str]:
    """To allow a link into an encrypted directory would let plain text into it."""
    used = needs.subjects["read"] | needs.subjects["write"]
    aliases = set(filter(stand_ins.cover, used))
    needs.subjects["read"] -= aliases
    needs.subjects["write"] -= aliases
    advice = "leads into an encrypted directory, so it stays refused; use the directory's own path"
    return [f"{printable(path)} {advice}" for path in sorted(aliases)]


def _with_working_directory(manifest: Manifest, needs: Needs) -> Manifest:
    """Fix the working directory if the run used files in it, so that the host cannot move them."""
    folder = os.getcwd()
    paths = needs.subjects["read"] | needs.subjects["write"]
    is_used = folder != "/" and any(is_within(path, folder) for path in paths)
    if manifest.working_directory or not is_used or printable(folder) != folder:
        return manifest
    return replace(manifest, working_directory=folder)


class Watcher:
    """Builds and runs images that refuse nothing, and log what the manifest would have refused."""

    def __init__(
        self, program: StrPath, arguments: Sequence[str], manifest: Manifest, stand_ins: StandIns
    ) -> None:
        self._program, self._arguments = program, arguments
        self._manifest, self._stand_ins = manifest, stand_ins
        self._stdin = RepeatableInput()
        # With the user's key, such an image would pass for theirs and get their seal keys.
        self._throwaway_key = new_key_pem()

    def run(self, needs: Needs) -> int:
        with tempfile.TemporaryDirectory(prefix="sgxrewrite-learn-") as name:
            # Any user may write the log, since a server may drop its privileges. Its random name,
            # in a folder that others cannot list, keeps them from finding it.
            folder = Path(name)
            log = folder / os.urandom(16).hex()
            log.touch()
            log.chmod(0o622)
            folder.chmod(0o711)
            image = self._build(folder, log, needs)
            variables = host_variables(self._manifest.allowed_environment)
            variables["SGXREWRITE_BACKEND"] = "sim"
            command = self._stand_ins.wrap([str(image), *self._arguments], variables, folder)
            remedy = "set TMPDIR to a folder that is not mounted noexec"
            with explain_os_errors(self._program, "start its image", remedy):
                status = run_to_the_end(command, variables, self._stdin)
            self._stand_ins.raise_failure(folder)
            records = log.read_bytes()
        if status == LOADER_FAILURE and not records:
            raise SgxRewriteError(self._program, "its image did not start", "see the message above")
        needs.read_log(records)
        return status

    def _build(self, folder: Path, log: Path, needs: Needs) -> Path:
        manifest, image, key = self._manifest, folder / "image.sgx", folder / "key.pem"
        learning = replace(
            manifest,
            included_code=(*manifest.included_code, *sorted(needs.code("code", "exec"))),
            # With the system's own list, `dlopen` finds what it would find outside.
            trusted_files=(*manifest.trusted_files, *filter(os.path.isfile, [LD_CACHE_PATH])),
            # Bytecode that a run writes would have to be left to the host.
            fixed_environment={"PYTHONDONTWRITEBYTECODE": "1", **manifest.fixed_environment},
            working_directory=manifest.working_directory or HOSTS_CHOICE,
            learning_log=str(log),
        )
        write_output(key, [self._throwaway_key], 0o600)
        build(self._program, image, manifest=learning, key=key)
        key.unlink()
        return image
