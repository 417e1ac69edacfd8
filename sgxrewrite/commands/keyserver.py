from __future__ import annotations

from typing import Any

import click

from sgxrewrite.commands import PATH
from sgxrewrite.commands._serving import needing_extra, run_server, server_options


@click.command()
@click.option(
    "--resources", type=PATH, metavar="DIR", required=True, help="Serve DIR/REPOSITORY/TYPE/TAG."
)
@click.option("--image", type=PATH, help="Release resources only to this image.")
@click.option("--identities", type=PATH, metavar="FILE", help="Identities for some resources.")
@server_options
def command(**options: Any) -> None:
    """Release secrets to the enclaves that prove to be the expected ones."""
    with needing_extra("keyserver"):
        from sgxrewrite.operations.keyserver.startup import KeyServer

    run_server(KeyServer, options)
