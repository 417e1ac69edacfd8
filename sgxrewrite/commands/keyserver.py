from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH
from sgxrewrite.commands._identity import identity_options, platform_options
from sgxrewrite.support.errors import SgxRewriteError, printable


@click.command()
@click.option(
    "--resources", type=PATH, metavar="DIR", required=True, help="Serve DIR/REPOSITORY/TYPE/TAG."
)
@click.option("--listen", metavar="HOST:PORT", required=True, help="Port 0 takes a free one.")
@click.option("--tls-cert", type=PATH, metavar="PEM", required=True, help="Made if missing.")
@click.option("--tls-key", type=PATH, metavar="PEM", required=True, help="Made with --tls-cert.")
@click.option(
    "--name", "names", metavar="HOST", multiple=True, help="Put this in a new certificate."
)
@click.option("--image", type=PATH, help="Release resources only to this image.")
@identity_options
@click.option("--identities", type=PATH, metavar="FILE", help="Identities for some resources.")
@platform_options
@click.option("--allow-debug", is_flag=True, help="Accept a simulated debug enclave too.")
@click.option(
    "--rate",
    type=click.IntRange(1, 1_000_000),
    default=50,
    show_default=True,
    help="Requests a second from one address.",
)
@click.option("--log", type=PATH, metavar="FILE", help="Append decisions here, not to stdout.")
@click.option(
    "--background", type=PATH, metavar="PID_FILE", help="Return as soon as the server listens."
)
def command(background: Path | None, **options: Any) -> None:
    """Release secrets to the enclaves that prove to be the expected ones."""
    from sgxrewrite.operations.identity import ExpectedIdentity
    from sgxrewrite.operations.quotes.verification import PlatformTrust

    try:
        from sgxrewrite.operations.keyserver.startup import KeyServer
    except ModuleNotFoundError as error:
        remedy = "install it with `pip install 'sgxrewrite[keyserver]'`"
        raise SgxRewriteError("keyserver", f"it needs {error.name}", remedy) from error

    for name, group in (("identity", ExpectedIdentity), ("trust", PlatformTrust)):
        options[name] = group(**{it.name: options.pop(it.name) for it in dataclasses.fields(group)})
    server = KeyServer(**options)
    for note in server.notes:
        click.echo(f"sgxrewrite: {printable(note)}", err=True)
    if background is None:
        server.run()
    else:
        server.run_in_background(background)
