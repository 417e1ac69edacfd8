from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.commands._identity import identity_options
from sgxrewrite.commands._summary import print_rows, print_warnings
from sgxrewrite.support.errors import printable

TOLERABLE_STATUSES = (
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
)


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
@click.option("--collateral", type=PATH, help="Take Intel's collateral from this JSON file.")
@click.option("--pccs", metavar="URL", help="Fetch the collateral from here, not from Intel.")
@click.option(
    "--at",
    type=click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z"]),
    metavar="DATE",
    help="Judge the collateral as of then, not now.",
)
@click.option(
    "--allow-status",
    type=click.Choice(TOLERABLE_STATUSES),
    multiple=True,
    help="Accept a platform with this status, beside UpToDate.",
)
@click.option("--allow-simulated", is_flag=True, help="Accept a quote that proves nothing.")
@json_option
def command(quote: Path, as_json: bool, **options: Any) -> None:
    """Check that a quote is genuine, and of the enclave that you expect."""
    from sgxrewrite.operations.quotes.verification import verify_quote

    info = verify_quote(quote, **options)
    print_warnings(info)
    if as_json:
        print_json(dataclasses.asdict(info))
        return
    verdict = "matches, but is simulated and proves nothing" if info.simulated else "verified"
    click.echo(printable(f"{quote}: {verdict}"))
    print_rows("MRENCLAVE", [info.mrenclave])
    print_rows("MRSIGNER", [info.mrsigner])
    print_rows("product", [f"{info.product_id}, version {info.version}"])
    print_rows("profile", [info.profile or "not shown to be locked"])
    print_rows("report data", [info.report_data])
    print_rows("platform", [info.platform_status or "simulated", *info.advisories])
