from __future__ import annotations

import click

from sgxrewrite.commands._audit_record import observer, record
from sgxrewrite.commands._audit_verify import verify
from sgxrewrite.commands._audit_witness import witness


@click.group()
def command() -> None:
    """Record a server that runs outside an enclave, and check it by replay."""


command.add_command(witness)
command.add_command(observer)
command.add_command(record)
command.add_command(verify)
