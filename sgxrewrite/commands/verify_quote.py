from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.commands._identity import identity_options, platform_options
from sgxrewrite.commands._summary import print_quote, print_warnings


def hex_bytes(text: str) -> bytes:
    from sgxrewrite.support.abi import SGX_REPORTDATA_SIZE

    data = bytes.fromhex(text)
    if len(data) > SGX_REPORTDATA_SIZE:
        raise ValueError(f"a quote holds at most {SGX_REPORTDATA_SIZE} bytes of report data")
    return data


@click.command()
@click.argument("quote", type=PATH)
@click.option("--image", type=PATH, help="Fail unless the quote is of this image.")
@identity_options
@click.option("--report-data", type=hex_bytes, help="Fail unless it holds this, then zeros.")
@platform_options
@json_option
def command(quote: Path, as_json: bool, **options: Any) -> None:
    """Check that a quote is genuine, and of the enclave that you expect."""
    from sgxrewrite.operations.quotes.verification import verify_quote

    info = verify_quote(quote, **options)
    print_warnings(info)
    if as_json:
        print_json(dataclasses.asdict(info))
    else:
        print_quote(quote, info)
