"""`audit verify`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.support.errors import SgxRewriteError, printable

if TYPE_CHECKING:
    from sgxrewrite.operations.auditing.report import AuditAlarm, AuditedRun, AuditReport

NOT_FAITHFUL, CANNOT_TELL, INTERRUPTED = 1, 2, 130
OTHER_FILES = "the run did not begin with the files"


@click.command()
@click.argument("image", type=PATH)
@click.option("--log", type=PATH, metavar="DIR", required=True, help="What `audit record` wrote.")
@click.option("--store", type=PATH, metavar="DIR", required=True, help="The witness's store.")
@click.option("--state", type=PATH, metavar="DIR", help="The files that the server began with.")
@click.option("--follow", is_flag=True, help="Go on until the newest run has ended cleanly.")
@click.option(
    "--patience",
    type=click.IntRange(1, 1_000_000),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long a followed log may stay behind the witness.",
)
@json_option
def verify(image: Path, as_json: bool, **options: Any) -> None:
    """Check a log by replay.

    The status is 0 if it is faithful, 1 if not, and 2 if that cannot be told.
    """
    from sgxrewrite.operations.auditing.verification import audit_verify

    try:
        report = audit_verify(image, on_run=None if as_json else _print_run, **options)
    except (SgxRewriteError, OSError) as error:
        click.echo(f"sgxrewrite: {printable(str(error))}", err=True)
        raise click.exceptions.Exit(CANNOT_TELL) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        click.echo("\n".join(_alarm_lines(report.alarm) if report.alarm else _last_lines(report)))
    if report.alarm:
        if slip := _possible_slip(report.alarm):
            click.echo(f"sgxrewrite: before you blame the host, check that {slip}", err=True)
        raise click.exceptions.Exit(NOT_FAITHFUL)


def _possible_slip(alarm: AuditAlarm) -> str | None:
    """What the owner may have got wrong, which the verifier cannot tell from cheating."""
    if alarm.kind == "log":
        return "--log has the folder of every run of this --store, and was copied after it"
    if alarm.kind == "image":
        return "IMAGE is the one that this run was to serve"
    if alarm.cause.startswith(OTHER_FILES):
        return (
            "--state has the files that the first run began with, under their full paths, "
            "and that only the server has changed them since"
        )
    return None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _print_run(run: AuditedRun) -> None:
    work = f"{_count(run.requests, 'request')} on {_count(run.connections, 'connection')}"
    calls = f", and {_count(run.procedure_calls, 'procedure call')}" * bool(run.procedure_calls)
    click.echo(f"run {run.number}: {work}{calls}")
    for note in run.host_word:
        click.echo(f"  {note}")


def _last_lines(report: AuditReport) -> Iterator[str]:
    if report.verified_before:
        yield f"verified before, and not replayed: up to run {report.verified_before}"
    yield "the host's word:"
    yield from (f"  {note}" for note in report.host_word)
    yield "faithful"


def _alarm_lines(alarm: AuditAlarm) -> Iterator[str]:
    yield f"NOT FAITHFUL: run {alarm.run}: {alarm.cause}"
    if alarm.library:
        yield f"  connection {alarm.connection}, to the library {alarm.library}"
    elif alarm.request_number:
        where = f"request {alarm.request_number}, at byte {alarm.request_offset} of its input"
        yield f"  connection {alarm.connection}, {where}"
    elif alarm.connection:
        yield f"  connection {alarm.connection}, before its first request"
    if alarm.connection and alarm.response_offset is None:
        yield "  no output differed yet; this had the last input that the replay reached"
    if alarm.response_offset is not None:
        yield f"  its output agrees up to byte {alarm.response_offset}"
    for name in ("request", "expected", "given"):
        if (excerpt := getattr(alarm, name)) is not None:
            yield f"  {name + ':':9} {excerpt}"
