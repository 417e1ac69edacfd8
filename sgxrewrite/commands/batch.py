from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.commands._progress import StageBars
from sgxrewrite.support.errors import printable

if TYPE_CHECKING:
    from sgxrewrite.operations.batching.report import BatchReport

TYPED_PATH = click.Path(readable=False)
NAME_WIDTH_LIMIT = 40
SETUID_NOTE = "setuid or setgid: the image runs without those privileges"


@click.command()
@click.argument("inputs", metavar="DIR_OR_PROGRAM...", type=TYPED_PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, required=True, help="The folder for the images.")
@click.option("--separate", is_flag=True, help="Measure each program with only its own files.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Processes to use; one a core if unset.")
@click.option("--include", type=TYPED_PATH, multiple=True, help="Add this to every image.")
@click.option("--root", type=PATH, help="Take the programs from this tree or container archive.")
@click.option("--manifest", type=PATH, help="The policy of every image, in TOML.")
@click.option("--key", type=PATH, help="Sign with this PEM key, not your default one.")
@click.option("--unsigned", is_flag=True, help="Leave signing to `sgxrewrite sign`.")
@click.option("--sgx1", is_flag=True, help="Make images for SGX1.")
@click.option("--debug", is_flag=True, help="Make debug enclaves, which the host can read.")
@json_option
def command(inputs: tuple[str, ...], output: Path, as_json: bool, **options: Any) -> None:
    """Convert many programs into thin images that share one store.

    Exits with status 1 if any of them failed.
    """
    from sgxrewrite.operations.batching.build import batch

    with StageBars() as bars:
        report = batch(inputs, output, progress=bars.show, **options)
    for warning in report.warnings:
        click.echo(f"sgxrewrite: warning: {warning}", err=True)
    if as_json:
        print_json(report.to_json())
    else:
        _print_table(report, output)
    if report.count("failed"):
        sys.exit(1)


def _print_table(report: BatchReport, output: Path) -> None:
    """One row for each program that needs a look."""
    rows = [
        (each.status, printable(each.program), printable(each.reason or SETUID_NOTE))
        for each in report.programs
        if each.reason or each.setuid
    ]
    width = min(max((len(name) for _, name, _ in rows), default=0), NAME_WIDTH_LIMIT)
    for status, name, note in sorted(rows, key=lambda row: row[0] == "failed"):
        click.echo(f"{status:8} {name:{width}}  {note}")
    built = report.count("built")
    click.echo(
        f"{built} built ({built - report.images_written} unchanged), "
        f"{report.count('skipped')} skipped, {report.count('failed')} failed; "
        f"the full list is in {printable(output / 'report.json')}"
    )
