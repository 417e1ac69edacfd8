"""The command line. A subcommand's module is imported only when it is asked for."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from pathlib import Path

import click

from sgxrewrite.support.errors import SgxRewriteError, printable
from sgxrewrite.support.termination import unwinding_on_signals
from sgxrewrite.version import __version__

COMMANDS_FOLDER = Path(__file__).with_name("commands")


class Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem.replace("_", "-") for path in COMMANDS_FOLDER.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"sgxrewrite.commands.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except SgxRewriteError as error:
            message = str(error)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            message = printable(str(error))
        click.echo(f"sgxrewrite: {message}", err=True)
        raise click.exceptions.Exit(1)


@click.group(cls=Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="sgxrewrite %(version)s")
def sgxrewrite() -> None:
    """Turn unmodified Linux x86-64 programs into signed SGX enclave images."""


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # A manifest's paths must become the same bytes in every locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Imports and the rewriter make many objects and few cycles, so collecting often finds nothing.
    gc.set_threshold(20_000)
    with unwinding_on_signals():
        sgxrewrite(prog_name="sgxrewrite")
