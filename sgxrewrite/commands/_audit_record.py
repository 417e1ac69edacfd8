"""`audit observer` and `audit record`."""

from __future__ import annotations

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.support.errors import SgxRewriteError, printable

if TYPE_CHECKING:
    from sgxrewrite.operations.auditing.recording import Recording

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
POLL_SECONDS = 0.1

witness_option = click.option(
    "--witness", metavar="URL", required=True, help="The witness, as https://HOST:PORT."
)
ca_option = click.option(
    "--ca", type=PATH, metavar="PEM", required=True, help="The CA of the witness's certificate."
)


class _AskedToEnd(BaseException):
    pass


def _say(message: str) -> None:
    click.echo(f"sgxrewrite: {printable(message)}", err=True)


@click.command()
@click.argument("image", type=PATH)
@witness_option
@ca_option
@click.option("-o", "--output", type=PATH, required=True, help="The observer's image.")
@json_option
def observer(image: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Build the observer of IMAGE, for clients to check."""
    from sgxrewrite.operations.auditing.observer_image import audit_observer

    info = audit_observer(image, output, **options)
    if as_json:
        print_json(info.to_json())
    else:
        click.echo(f"{printable(output)}: MRENCLAVE {info.mrenclave}")


@click.command()
@click.argument("image", type=PATH)
@click.argument("arguments", nargs=-1)
@click.option("--log", type=PATH, metavar="DIR", required=True, help="Add the run to this log.")
@click.option("--listen", metavar="HOST:PORT", required=True, help="Port 0 takes a free one.")
@witness_option
@ca_option
def record(image: Path, **options: Any) -> None:
    """Run the server IMAGE behind an observer, until SIGTERM."""
    from sgxrewrite.operations.auditing.recording import audit_record

    recording: Recording | None = None
    ending: int | None = None

    def ask_to_end(number: int, _: object) -> None:
        nonlocal ending
        is_first, ending = ending is None, number
        if recording is None and is_first:
            raise _AskedToEnd

    try:
        for number in ENDING_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, ask_to_end)
        recording = audit_record(image, **options)
    except _AskedToEnd:
        return
    with recording:
        for warning in recording.warnings:
            _say(f"warning: {warning}")
        _say(f"recording run {recording.run} in {recording.folder}; ready on {recording.address}")
        while ending is None:
            if recording.wait(POLL_SECONDS):
                _say("the server has exited")
                break
        if ending == signal.SIGINT:
            _stop_unless_interrupted(recording)
    _say(f"run {recording.run} has ended, and the witness has its end")


def _stop_unless_interrupted(recording: Recording) -> None:
    """A slow server or a lost witness can keep a run from ending for a minute."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _say(f"run {recording.run} is ending; Ctrl-C again cuts it off")
        recording.stop()
    except KeyboardInterrupt:
        remedy = "it verifies as a run that was killed"
        raise SgxRewriteError(f"run {recording.run}", "it was cut off", remedy) from None
