from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH, json_option
from sgxrewrite.commands._identity import digest, identity_options
from sgxrewrite.commands._summary import print_verdict


@click.command()
@click.argument("image", type=PATH)
@identity_options
@click.option("--loader-sha256", type=digest, help="Expect this loader, not this release's.")
@click.option("--allow-unsigned", is_flag=True, help="Accept an image that is not signed yet.")
@click.option("--allow-debug", is_flag=True, help="Accept a debug enclave with that identity.")
@json_option
def command(image: Path, as_json: bool, **expected: Any) -> None:
    """Recompute every hash, and check the signature and the loader."""
    from sgxrewrite.operations.verification import verify

    print_verdict(verify(image, **expected), "verified", as_json)
