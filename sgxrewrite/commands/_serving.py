"""The options and the start of a server that judges quotes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from sgxrewrite.commands import PATH
from sgxrewrite.commands._identity import Command, identity_options, platform_options, with_options
from sgxrewrite.support.errors import SgxRewriteError, printable

if TYPE_CHECKING:
    from sgxrewrite.operations.serving.server import Server


def server_options(command: Command) -> Command:
    options = (
        click.option(
            "--listen", metavar="HOST:PORT", required=True, help="Port 0 takes a free one."
        ),
        click.option(
            "--tls-cert", type=PATH, metavar="PEM", required=True, help="Made if missing."
        ),
        click.option(
            "--tls-key", type=PATH, metavar="PEM", required=True, help="Made with --tls-cert."
        ),
        click.option(
            "--name", "names", metavar="HOST", multiple=True, help="Put this in a new certificate."
        ),
        identity_options,
        platform_options,
        click.option("--allow-debug", is_flag=True, help="Accept a simulated debug enclave too."),
        click.option(
            "--rate",
            type=click.IntRange(1, 1_000_000),
            default=50,
            show_default=True,
            help="Requests a second from one address.",
        ),
        click.option(
            "--log", type=PATH, metavar="FILE", help="Append decisions here, not to stdout."
        ),
        click.option(
            "--background",
            type=PATH,
            metavar="PID_FILE",
            help="Return as soon as the server listens.",
        ),
    )
    return with_options(command, options)


@contextmanager
def needing_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = "install it with `pip install 'sgxrewrite[keyserver]'`"
        raise SgxRewriteError(command, f"it needs {error.name}", remedy) from error


def run_server(make: Callable[..., Server], options: dict[str, Any]) -> None:
    from sgxrewrite.operations.identity import ExpectedIdentity
    from sgxrewrite.operations.quotes.verification import PlatformTrust

    background = options.pop("background")
    for name, group in (("identity", ExpectedIdentity), ("trust", PlatformTrust)):
        options[name] = group(**{it.name: options.pop(it.name) for it in dataclasses.fields(group)})
    server = make(**options)
    for note in server.notes:
        click.echo(f"sgxrewrite: {printable(note)}", err=True)
    if background is None:
        server.run()
    else:
        server.run_in_background(background)
