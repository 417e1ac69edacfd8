"""What the checks share: a locked image of busybox, and their verdict."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from corpus.images import build_image

TIME_LIMIT = 900
TREE = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

Check = tuple[str, bool]


def locked_busybox(folder: Path, keys: str) -> Path:
    manifest = folder / "manifest.toml"
    manifest.write_text(f'profile = "locked"\nfiles.temporary = ["/run/app/"]\n{keys}')
    options = ("--manifest", str(manifest))
    return build_image(Path("/bin/busybox"), folder / "app.sgx", options=options)


def attempt(*command: str | Path, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    environment = {**os.environ, "SGXREWRITE_BACKEND": "sim"}
    return subprocess.run(
        command, input=given, capture_output=True, env=environment, timeout=TIME_LIMIT
    )


def output_of(*command: str | Path, given: bytes = b"") -> bytes:
    result = attempt(*command, given=given)
    if result.returncode != 0:
        raise click.ClickException(f"{command[0]}: {result.stderr.decode(errors='replace')}")
    return result.stdout


def report(checks: Iterable[Check]) -> None:
    failures = 0
    for claim, holds in checks:
        click.echo(f"{'ok' if holds else 'FAILED':8}{claim}")
        failures += not holds
    sys.exit(1 if failures else 0)
