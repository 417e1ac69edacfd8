"""The options with which a command is told which enclave to expect."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import click

from sgxrewrite.commands import PATH

Command = TypeVar("Command", bound=Callable[..., None])

NUMBER = click.IntRange(0, 0xFFFF)
TOLERABLE_STATUSES = (
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
)


def digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("give 64 hexadecimal digits, as `sgxrewrite inspect --json` prints them")
    return text


def identity_options(command: Command) -> Command:
    """Adds an option for each field of `ExpectedIdentity`."""
    options = (
        click.option("--mrenclave", type=digest, help="Fail unless this is the measurement."),
        click.option("--mrsigner", type=digest, help="Fail unless this is the signer."),
        click.option("--product-id", type=NUMBER, help="Fail unless this is the product."),
        click.option("--min-version", type=NUMBER, help="Fail if the version is lower."),
        click.option(
            "--profile",
            type=click.Choice(("locked", "open")),
            help="Fail unless the policy is at least this strict.",
        ),
    )
    return with_options(command, options)


def platform_options(command: Command) -> Command:
    """Adds an option for each field of `PlatformTrust`."""
    options = (
        click.option(
            "--collateral", type=PATH, help="Take Intel's collateral from this JSON file."
        ),
        click.option(
            "--pccs", metavar="URL", help="Fetch the collateral from here, not from Intel."
        ),
        click.option(
            "--at",
            type=click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z"]),
            metavar="DATE",
            help="Judge the collateral as of then, not now.",
        ),
        click.option(
            "--allow-status",
            type=click.Choice(TOLERABLE_STATUSES),
            multiple=True,
            help="Accept a platform with this status, beside UpToDate.",
        ),
        click.option(
            "--allow-advisory",
            metavar="ID",
            multiple=True,
            help="Accept such a status only for these advisories.",
        ),
        click.option("--allow-simulated", is_flag=True, help="Accept a quote that proves nothing."),
    )
    return with_options(command, options)


def with_options(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
