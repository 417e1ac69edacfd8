"""The files that the last verified run left, which the store keeps for the next."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import subprocess
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import sync_folder, write_output

PROGRESS = "progress.json"
SPACE_REMEDY = "give the store room for two copies of the server's files"


@dataclass(frozen=True)
class Progress:
    run: int = 0  # the last that is verified for good
    files: str | None = None  # the name of the folder that it left
    doubt: str | None = None  # see `Verdict`
    origin: str | None = None  # the digest of the files that the first run began with


class VerifiedFiles:
    """A replay may have been exploited, so the folders may hold anything: links, pipes, holes."""

    def __init__(self, store: Path, state: Path | None) -> None:
        self._folder, self._state = store / "verified", state
        with explain_os_errors(self._folder, "write it", "verify as the store's owner"):
            self._folder.mkdir(0o700, exist_ok=True)
        self.progress = self._kept = self._read()
        self.starts_over = False
        if state is not None and (origin := _digest_of(state)) != self.progress.origin:
            self.progress, self.starts_over = Progress(origin=origin), self._kept.run > 0
        self.tidy()

    def _read(self) -> Progress:
        path = self._folder / PROGRESS
        try:
            return Progress(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return Progress()
        except (OSError, ValueError, TypeError) as error:
            remedy = f"remove {self._folder}, to verify from the first run again"
            raise SgxRewriteError(path, "it is damaged", remedy) from error

    def scratch_copy(self) -> Path:
        with explain_os_errors(self._folder, "write it", SPACE_REMEDY):
            scratch = Path(tempfile.mkdtemp(prefix="files-", dir=self._folder))
        source = self._folder / self.progress.files if self.progress.files else self._state
        if source is not None:
            keeping = ("--archive", "--no-preserve=ownership", "--reflink=auto")
            _run(source, "copy it", "cp", *keeping, "--", f"{source}/.", scratch)
        return scratch

    def advance(self, run: int, scratch: Path, doubt: str | None) -> None:
        """The next run starts from these files. Only `keep` makes that outlast the verifier."""
        self.progress = replace(self.progress, run=run, files=scratch.name, doubt=doubt)

    def keep(self, run: int) -> None:
        if self.progress.files is None:  # no server has started yet, and --state may not come again
            self.advance(run, self.scratch_copy(), None)
        _run(self._folder, "write it", "sync", "--file-system", "--", self._folder)
        self.progress = replace(self.progress, run=run)
        write_output(self._folder / PROGRESS, [json.dumps(asdict(self.progress)).encode()])
        sync_folder(self._folder)
        self._kept = self.progress
        self.tidy()

    def tidy(self) -> None:
        """Also removes what a verifier that was killed has left."""
        for folder in self._folder.glob("files-*"):
            if folder.name != self._kept.files:
                _run(folder, "remove it", "chmod", "-R", "u+rwX", "--", folder)
                _run(folder, "remove it", "rm", "-rf", "--", folder)


def _run(subject: Path, action: str, *command: str | Path) -> None:
    with explain_os_errors(command[0], "run it", "install coreutils"):
        done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        reason = os.fsdecode(done.stderr).partition("\n")[0]
        raise SgxRewriteError(subject, f"cannot {action} ({reason})", SPACE_REMEDY)


def _digest_of(top: Path) -> str:
    digest = hashlib.sha256()
    remedy = "give --state a folder that holds the server's files under their full paths"
    with explain_os_errors(top, "read it", remedy):
        os.scandir(top).close()
        for path in sorted(top.rglob("*")):
            mode, content = path.lstat().st_mode, ""
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            digest.update(json.dumps([os.fspath(path.relative_to(top)), content]).encode())
    return digest.hexdigest()
