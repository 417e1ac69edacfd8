"""The encrypted folder of a benchmark's row, which each column keeps in its own format."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from corpus.gramine import gramine_launcher
from corpus.images import build_image
from corpus.processes import session, wait
from corpus.stage import SETUP_TIME_LIMIT, SetupError, Stage

COPIER = Path("/usr/bin/cp")


@contextlib.contextmanager
def data_in_place(stage: Stage, column: str, options: dict[str, Any]) -> Iterator[None]:
    """Puts the column's own copy of what `setup` left in the folder at the folder's path."""
    if not stage.workload.encrypted or column in ("baseline", "tuned"):
        yield
        return
    folder = stage.work / stage.workload.encrypted
    own = folder.with_suffix(f".{column}")
    plain = folder.rename(folder.with_suffix(".plain"))
    try:
        if own.exists():
            own.rename(folder)
        else:
            subprocess.run(["install", "-d", "-m", "700", "-o", plain.owner(), folder], check=True)
            _copy(_copier(stage, column), plain, folder, options)
        yield
    finally:
        folder.rename(own)
        plain.rename(folder)


def _copier(stage: Stage, column: str) -> Path | None:
    """`cp` with the key of the column's program."""
    row = stage.workload
    if column == "gramine":
        return gramine_launcher(stage, COPIER, {})
    manifest = stage.folder / "copier.toml"
    manifest.write_text(
        f'application.name = "{row.command_name}"\n'
        f'files.encrypted = ["{stage.work / row.encrypted}/"]\n'
    )
    return build_image(COPIER, stage.folder / "copier.sgx", options=["--manifest", str(manifest)])


def _copy(copier: Path | None, plain: Path, folder: Path, options: dict[str, Any]) -> None:
    command = [str(copier), "--recursive", "--no-target-directory", str(plain), str(folder)]
    with session(command, **options) as process:
        if status := wait(process, SETUP_TIME_LIMIT):
            raise SetupError(f"encrypting {folder.name} failed with status {status}")
