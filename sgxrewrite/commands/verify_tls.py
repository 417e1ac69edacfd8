from __future__ import annotations

import dataclasses
from typing import Any

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.commands._identity import identity_options, platform_options
from sgxrewrite.commands._summary import print_quote, print_rows, print_warnings


@click.command()
@click.argument("server", metavar="HOST:PORT")
@click.option("--image", type=PATH, help="Fail unless the server is this image.")
@identity_options
@platform_options
@click.option("--save", type=PATH, metavar="PEM", help="Write the checked certificate here.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    default=30,
    show_default=True,
    help="Seconds to wait for the server.",
)
@click.option(
    "--starttls",
    type=click.Choice(["mysql", "postgres"]),
    help="Ask for TLS in this protocol first.",
)
@json_option
def command(server: str, as_json: bool, **options: Any) -> None:
    """Check that a TLS server is the enclave that you expect."""
    from sgxrewrite.operations.quotes.tls import verify_tls

    info = verify_tls(server, **options)
    print_warnings(info.quote)
    if as_json:
        print_json(dataclasses.asdict(info))
    else:
        print_quote(server, info.quote)
        print_rows("pin", [info.pin])
