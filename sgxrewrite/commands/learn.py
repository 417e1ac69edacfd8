from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH
from sgxrewrite.support.errors import SgxRewriteError, printable


@click.command()
@click.argument("program", type=click.Path(readable=False))
@click.argument("arguments", metavar="[-- ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("-o", "--output", type=PATH, help="The manifest to write; PROGRAM.toml if unset.")
@click.option("--manifest", type=PATH, help="Add to this manifest, not to an empty locked one.")
@click.option("--include", type=PATH, multiple=True, help="Code that the run is known to need.")
@click.option("--env", "variables", metavar="NAME", multiple=True, help="Pass this variable too.")
@click.option("--once", is_flag=True, help="Never run the command a second time.")
def command(program: str, arguments: tuple[str, ...], output: Path | None, **options: Any) -> None:
    """Run a program in simulation, and write the manifest that the run needed.

    The run is real and nothing is refused, but it gets scratch copies of encrypted directories.
    It is repeated while it executes programs that were not watched yet.
    """
    from sgxrewrite.operations.learning.watch import learn

    if "/" not in program and not os.path.isfile(program):
        program = shutil.which(program) or program
    if output is None:
        output = Path(f"{os.path.basename(program)}.toml")
        if output.exists():
            remedy = "name the output with -o, and add to this one with --manifest"
            raise SgxRewriteError(output, "it exists already", remedy)
    learned = learn(program, arguments, output, before_rerun=_announce, **options)
    for warning in learned.warnings:
        _say(f"warning: {warning}")
    if learned.status != 0:
        _say(f"warning: the run ended with status {learned.status}, so it may have stopped early")
    words = ["sgxrewrite", "build", program, "--manifest", str(output), "-o", f"{output.stem}.sgx"]
    _say(printable(f"wrote {output}; review it, then: {shlex.join(words)}"))


def _announce(programs: list[str]) -> None:
    _say(f"running again, to watch {', '.join(map(printable, programs))}")


def _say(line: str) -> None:
    """Messages go to standard error, since the program writes to standard output."""
    click.echo(f"sgxrewrite: {line}", err=True)
