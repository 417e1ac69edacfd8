"""The options with which a command is told which enclave to expect."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])

NUMBER = click.IntRange(0, 0xFFFF)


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
    for option in reversed(options):
        command = option(command)
    return command
