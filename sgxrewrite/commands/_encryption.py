"""What `encrypt` and `decrypt` share."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sgxrewrite.commands import PATH, print_json
from sgxrewrite.support.errors import printable

if TYPE_CHECKING:
    from sgxrewrite.operations.encryption.report import EncryptionReport

output_option = click.option(
    "-o", "--output", type=PATH, metavar="DIR", required=True, help="A new or empty directory."
)
seen_at_option = click.option(
    "--seen-at", type=PATH, help="For format 1: the directory's path in the manifest."
)
ignore_names_option = click.option(
    "--ignore-names", is_flag=True, help="Accept files that were moved, or lost their record."
)


def print_report(report: EncryptionReport, verb: str, output: Path, as_json: bool) -> None:
    """Exits with status 1 if the output lacks anything."""
    for warning in report.warnings:
        click.echo(f"sgxrewrite: warning: {warning}", err=True)
    for each in report.left_out:
        click.echo(printable(f"sgxrewrite: {each.path}: {each.cause}; {each.remedy}"), err=True)
    if as_json:
        print_json(report.to_json())
    else:
        files = _counted(report.files, "file", "files")
        links = _counted(report.symbolic_links, "symbolic link", "symbolic links")
        directories = _counted(report.directories, "directory", "directories")
        lack = f"; {len(report.left_out)} left out, so keep the input" if report.left_out else ""
        click.echo(f"{printable(output)}: {verb} {files}, {links} and {directories}{lack}")
    if report.left_out:
        sys.exit(1)


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"
