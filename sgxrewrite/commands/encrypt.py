from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH, _encryption, json_option
from sgxrewrite.commands._progress import StageBars
from sgxrewrite.support.errors import printable


@click.command()
@click.argument("directory", metavar="DIR", type=PATH)
@_encryption.output_option
@click.option(
    "--secret", type=PATH, metavar="FILE", required=True, help="16 raw bytes; made if missing."
)
@click.option("--old-secret", type=PATH, metavar="FILE", help="DIR is encrypted, under this one.")
@_encryption.seen_at_option
@_encryption.ignore_names_option
@json_option
def command(directory: Path, output: Path, secret: Path, as_json: bool, **options: Any) -> None:
    """Make an encrypted copy of a directory, or change its key.

    Exits with status 1 if any file was left out.
    """
    from sgxrewrite.operations.encryption.conversion import encrypt

    announces = not as_json and not os.path.lexists(secret)
    try:
        with StageBars(counts_items=False) as bars:
            report = encrypt(directory, output, secret=secret, progress=bars.show, **options)
    finally:
        # Also after a failure, since the next try finds the file and says nothing.
        if announces and os.path.lexists(secret):
            click.echo(
                f"{printable(secret)}: a new secret; back it up, as nothing else opens the files"
            )
    _encryption.print_report(report, "encrypted", output, as_json)
