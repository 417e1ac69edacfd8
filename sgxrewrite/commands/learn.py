from __future__ import annotations

import os
import shlex
import shutil
import signal
from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH
from sgxrewrite.support.errors import SgxRewriteError, printable


@click.command()
@click.argument("program", type=click.Path(readable=False), required=False)
@click.argument("arguments", metavar="[-- ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("-o", "--output", type=PATH, help="The manifest to write; PROGRAM.toml if unset.")
@click.option("--manifest", type=PATH, help="Add to this manifest, not to an empty locked one.")
@click.option("--root", type=PATH, help="Run among the files of this tree or container archive.")
@click.option("--include", type=PATH, multiple=True, help="Code that the run is known to need.")
@click.option("--env", "variables", metavar="NAME", multiple=True, help="Pass this variable too.")
@click.option("--once", is_flag=True, help="Never run the command a second time.")
def command(
    program: str | None, arguments: tuple[str, ...], output: Path | None, **options: Any
) -> None:
    """Run a program in simulation, and write the manifest that the run needed.

    The run is real and nothing is refused, but it gets scratch copies of encrypted directories.
    It is repeated while it executes programs that were not watched yet. Without PROGRAM, it is
    the command of the container that --root names.
    """
    from sgxrewrite.operations.learning.watch import learn

    root = options["root"]
    if program is None and root is None:
        raise click.UsageError("Give PROGRAM, or a container with --root.")
    if program is not None and root is None:
        program = _located(program)
    if output is None:
        name = os.path.basename(program) if program else root.resolve().name.partition(".")[0]
        output = Path(f"{name}.toml")
        if output.exists():
            remedy = "name the output with -o, and add to this one with --manifest"
            raise SgxRewriteError(output, "it exists already", remedy)
    learned = learn(program, arguments, output, before_rerun=_announce, **options)
    for warning in learned.warnings:
        _say(f"warning: {warning}")
    if learned.status not in (0, -signal.SIGINT, -signal.SIGTERM):
        _say(f"warning: the run ended with status {learned.status}, so it may have stopped early")
    source = [*([program] if program else []), *(["--root", str(root)] if root else [])]
    words = ["sgxrewrite", "build", *source, "--manifest", str(output), "-o", f"{output.stem}.sgx"]
    _say(printable(f"wrote {output}; review it, then: {shlex.join(words)}"))


def _located(program: str) -> str:
    """A virtual environment's Python is a link, and finds its packages only from its own path."""
    if "/" not in program and not os.path.isfile(program):
        return shutil.which(program) or program
    return os.path.abspath(program) if os.path.islink(program) else program


def _announce(programs: list[str]) -> None:
    _say(f"running again, to watch {', '.join(map(printable, programs))}")


def _say(line: str) -> None:
    """Messages go to standard error, since the program writes to standard output."""
    click.echo(f"sgxrewrite: {line}", err=True)
