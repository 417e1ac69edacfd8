"""`learn`: run a program in simulation, and write the manifest that the run needed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sgxrewrite.image.keys import new_key_pem
from sgxrewrite.manifest.manifest import LOCKED, Manifest
from sgxrewrite.manifest.parser import read_manifest
from sgxrewrite.manifest.shuffle_rules import without_shuffling
from sgxrewrite.manifest.working_directory import HOSTS_CHOICE
from sgxrewrite.manifest.writer import manifest_text
from sgxrewrite.operations.building import build
from sgxrewrite.operations.container_command import container_command
from sgxrewrite.operations.learning.container import scratch_copy, without_command
from sgxrewrite.operations.learning.drafting import draft_manifest, java_counters
from sgxrewrite.operations.learning.inputs import (
    choose_variables,
    fix_arguments,
    host_variables,
    shorten_search_path,
)
from sgxrewrite.operations.learning.needs import Draft, Needs
from sgxrewrite.operations.learning.process import RepeatableInput, run_to_the_end
from sgxrewrite.operations.learning.scene import Scene
from sgxrewrite.operations.learning.stand_ins import StandIns
from sgxrewrite.operations.pipeline import Pipeline
from sgxrewrite.resolve.ld_cache import LD_CACHE_PATH
from sgxrewrite.resolve.root import Root, open_root
from sgxrewrite.resolve.tree import FileSet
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
    program: StrPath | None,
    arguments: Iterable[StrPath],
    output: StrPath,
    *,
    manifest: StrPath | Manifest | None = None,
    include: Iterable[StrPath] = (),
    variables: Iterable[str] = (),
    once: bool = False,
    before_rerun: Callable[[list[str]], None] | None = None,
    root: StrPath | None = None,
    driver: Callable[[Path], int] | None = None,
) -> Learned:
    """Write to `output` the `manifest`, or an empty locked one, with all that the run needed.

    A program that it executes is watched only once it is in the image. So unless `once`, the
    command runs again while it executes new ones, whose paths `before_rerun` is told.

    A `driver` takes the place of the command: it runs the image as it likes, and returns a status.
    """
    if not isinstance(manifest, Manifest):
        manifest = LOCKED if manifest is None else read_manifest(manifest)
    refuse_to_overwrite(output, [it for it in (program, root) if it is not None])
    if driver and (root is not None or manifest.encrypted_directories):
        cause = "its runs cannot be given a container, or be kept from encrypted directories"
        raise SgxRewriteError("driver", cause, "learn those without it")
    code = dict.fromkeys([*manifest.included_code, *map(os.path.abspath, include)])
    given = replace(manifest, included_code=tuple(code))
    stand_ins = _stand_ins_for(given, output)
    # An output that cannot be written should fail before the run, not after it.
    with unwinding_on_signals(), open_root(root) as tree, atomic_output(output) as file:
        command = container_command(tree, given) if program is None else (program, given)
        start = Draft(command[1])
        choose_variables(start, variables, in_container=not tree.is_host)
        words = fix_arguments(start, [os.fspath(each) for each in arguments])
        with scratch_copy(tree) as copy:
            scene, needs = Scene(copy, _start_folder(start.manifest, tree)), Needs()
            watcher = Watcher(command[0], words, start.manifest, stand_ins, tree, scene, driver)
            status, runs, unwatched = watcher.run_until_known(needs, once, before_rerun)
            warnings = [*start.warnings, *stand_ins.warnings(), *_drop_aliases(needs, stand_ins)]
            base = _with_working_directory(start.manifest, needs, scene)
            if "PATH" in base.fixed_environment.keys() - command[1].fixed_environment.keys():
                base = shorten_search_path(base, needs, scene)
            draft = draft_manifest(base, needs, scene, watcher.files_of)
        learned = without_command(draft.manifest, given, command[1])
        file.write(manifest_text(learned, draft.notes).encode())
    unknown = [f"what {printable(path)} needs was not watched" for path in unwatched]
    return Learned(learned, status, runs, (*warnings, *draft.warnings, *unknown))


def _start_folder(manifest: Manifest, root: Root) -> str:
    if manifest.working_directory in (None, HOSTS_CHOICE):
        return os.getcwd() if root.is_host else "/"
    return os.path.normpath(manifest.working_directory or "/")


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
    aliases = set(filter(stand_ins.cover, needs.of("read", "look", "write")))
    for kind in ("read", "look", "write"):
        needs.subjects[kind] -= aliases
    advice = "leads into an encrypted directory, so it stays refused; use the directory's own path"
    return [f"{printable(path)} {advice}" for path in sorted(aliases)]


def _with_working_directory(manifest: Manifest, needs: Needs, scene: Scene) -> Manifest:
    """The run's, if it may have used a relative path. Otherwise the program will start in /."""
    folder = scene.working_directory
    paths = {
        *needs.of("read", "look", "write", "code", "exec"),
        *manifest.trusted_files,
        *manifest.host_paths,
    }
    words = (*manifest.fixed_arguments, *needs.subjects["argument"])
    is_used = any(is_within(path, folder) for path in paths) or any(
        it.startswith("..") for it in words
    )
    if manifest.working_directory or folder == "/" or not is_used:
        return manifest
    return replace(
        manifest, working_directory=folder if printable(folder) == folder else HOSTS_CHOICE
    )


@dataclass
class Watcher:
    """Builds and runs images that refuse nothing, and log what the manifest would have refused."""

    program: StrPath
    arguments: Sequence[str]
    manifest: Manifest
    stand_ins: StandIns
    root: Root  # which images are built from; the runs see the scene's copy of it
    scene: Scene
    driver: Callable[[Path], int] | None
    _stdin: RepeatableInput = field(default_factory=RepeatableInput)
    # With the user's key, such an image would pass for theirs and get their seal keys.
    _throwaway_key: bytes = field(default_factory=new_key_pem)

    def files_of(self, manifest: Manifest) -> FileSet:
        pipeline = Pipeline(
            (),
            include=(),
            manifest=manifest,
            key=None,
            passphrase=None,
            unsigned=True,
            sgx1=False,
            debug=False,
        )
        return pipeline.resolver(self.root).files_of(self.program)

    def run_until_known(
        self, needs: Needs, once: bool, before_rerun: Callable[[list[str]], None] | None
    ) -> tuple[int, int, list[str]]:
        """Returns the last status, the number of runs, and the programs that stay unwatched."""
        for runs in range(1, RUN_LIMIT + 1):
            watched = needs.code(self.scene, "exec")
            status = self._run(needs)
            self.scene.look_again()
            unwatched = sorted(needs.code(self.scene, "exec") - watched)
            if not unwatched or once or runs == RUN_LIMIT:
                break
            if before_rerun:
                before_rerun(unwatched)
        return status, runs, unwatched

    def _run(self, needs: Needs) -> int:
        with tempfile.TemporaryDirectory(prefix="sgxrewrite-learn-") as name:
            # Any user may write the log, since a server may drop its privileges. Its random name,
            # in a folder that others cannot list, keeps them from finding it.
            folder = Path(name)
            log = folder / os.urandom(16).hex()
            log.touch()
            log.chmod(0o622)
            folder.chmod(0o711)
            image = self._build(folder, log, needs)
            status = self.driver(image) if self.driver else self._run_command(image)
            records = log.read_bytes()
        if status == LOADER_FAILURE and not records:
            raise SgxRewriteError(self.program, "its image did not start", "see the message above")
        needs.read_log(records)
        return status

    def _run_command(self, image: Path) -> int:
        variables = host_variables(self.manifest.allowed_environment)
        # No broker gives the run a secret, so the user may supply a stand-in.
        variables |= host_variables(tuple(self.manifest.secret_environment))
        variables["SGXREWRITE_BACKEND"] = "sim"
        words = [str(image), *self.arguments]
        command = self.stand_ins.wrap(words, variables, image.parent, self.scene.root)
        remedy = "set TMPDIR to a folder that is not mounted noexec"
        with explain_os_errors(self.program, "start its image", remedy):
            status = run_to_the_end(command, variables, self._stdin)
        self.stand_ins.raise_failure(image.parent, self.scene.root)
        return status

    def _build(self, folder: Path, log: Path, needs: Needs) -> Path:
        manifest, image, key = self.manifest, folder / "image.sgx", folder / "key.pem"
        code = sorted(needs.code(self.scene, "code", "exec"))
        learning = replace(
            without_shuffling(manifest),
            included_code=(*manifest.included_code, *code),
            # With the system's own list, `dlopen` finds what it would find outside.
            trusted_files=(*manifest.trusted_files, *filter(self.scene.is_file, [LD_CACHE_PATH])),
            absent_files=(*manifest.absent_files, java_counters()),
            # Bytecode that a run writes would have to be left to the host.
            fixed_environment={"PYTHONDONTWRITEBYTECODE": "1", **manifest.fixed_environment},
            keep_file_times=True,
            working_directory=manifest.working_directory or HOSTS_CHOICE,
            learning_log=str(log),
        )
        write_output(key, [self._throwaway_key], 0o600)
        root = None if self.root.is_host else self.root.folder
        build(self.program, image, manifest=learning, key=key, root=root)
        key.unlink()
        return image
