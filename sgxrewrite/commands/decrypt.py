from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH, _encryption, json_option
from sgxrewrite.commands._progress import StageBars


@click.command()
@click.argument("directory", metavar="DIR", type=PATH)
@_encryption.output_option
@click.option("--secret", type=PATH, metavar="FILE", required=True, help="DIR's 16 raw bytes.")
@_encryption.seen_at_option
@_encryption.ignore_names_option
@json_option
def command(directory: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Make a plain copy of an encrypted directory.

    Exits with status 1 if any file was left out.
    """
    from sgxrewrite.operations.encryption.conversion import decrypt

    with StageBars(counts_items=False) as bars:
        report = decrypt(directory, output, progress=bars.show, **options)
    _encryption.print_report(report, "decrypted", output, as_json)
