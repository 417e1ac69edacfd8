from __future__ import annotations

import click


@click.group()
def command() -> None:
    """Record a server that runs outside an enclave, and check it by replay."""
