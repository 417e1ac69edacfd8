"""`audit witness`."""

from __future__ import annotations

from typing import Any

import click

from sgxrewrite.commands import PATH
from sgxrewrite.commands._serving import needing_extra, run_server, server_options


@click.command()
@click.option("--store", type=PATH, metavar="DIR", required=True, help="Made if missing.")
@click.option("--image", type=PATH, help="Accept only this release's observer for this server.")
@server_options
def witness(**options: Any) -> None:
    """Keep the head of each run's trace, for attested observers only."""
    with needing_extra("audit witness"):
        from sgxrewrite.operations.auditing.witness import Witness

    run_server(Witness, options)
