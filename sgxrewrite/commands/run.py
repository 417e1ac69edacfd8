from __future__ import annotations

import os
import signal
from pathlib import Path

import click

from sgxrewrite.commands import PATH
from sgxrewrite.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.running import LOADERS, START_REMEDY, command_line, loader_variables, runnable_image

# Any other status is the program's own.
FAILED_TO_START = 125


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--backend", type=click.Choice(["hw", "sim", "strict"]), help="Where to run.")
@click.option(
    "--loader", type=click.Choice(LOADERS), default="static", help="Or Intel's libraries."
)
@click.option("--stats", type=PATH, help="Append each process's counters here, as JSON.")
@click.option("--trace", is_flag=True, help="Log system calls to stderr.")
@click.option("--exitless", is_flag=True, help="Hand system calls to host threads, without exits.")
@click.option("--sim-processor", type=click.Choice(["sgx1", "sgx2"]), help="What to simulate.")
@click.option("--sim-transition-cycles", type=click.IntRange(0), help="Charge each simulated exit.")
@click.option("--include", type=PATH, multiple=True, help="For a plain program, as in `build`.")
@click.option("--manifest", type=PATH, help="For a plain program, as in `build`.")
@click.argument("image", type=click.Path(readable=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    image: str,
    arguments: tuple[str, ...],
    include: tuple[Path, ...],
    manifest: Path | None,
    loader: str,
    stats: Path | None,
    **settings: object,
) -> None:
    """Run an image, or a plain program after building it into the cache."""
    if arguments[:1] == ("--",):
        arguments = arguments[1:]
    variables = loader_variables(stats=stats and stats.absolute(), **settings)
    try:
        path = runnable_image(image, include, manifest)
        with explain_os_errors(image, "start it", START_REMEDY):
            _become(command_line(path, arguments, loader), variables)
    except SgxRewriteError as error:
        click.echo(f"sgxrewrite: {error}", err=True)
        raise SystemExit(FAILED_TO_START) from None


def _become(command: list[str], variables: dict[str, str]) -> None:
    """Undo what Python did to this process, so that the image starts as it would from a shell."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = {**os.environ, **variables}
    if _python_set_the_locale():
        del environment["LC_CTYPE"]
    os.execve(command[0], command, environment)


def _python_set_the_locale() -> bool:
    try:
        original = b"\0" + Path("/proc/self/environ").read_bytes()
    except OSError:
        return False
    return "LC_CTYPE" in os.environ and b"\0LC_CTYPE=" not in original
