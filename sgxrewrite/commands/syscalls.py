from __future__ import annotations

import difflib
import textwrap
from collections.abc import Sequence
from dataclasses import asdict

import click

from sgxrewrite.commands import json_option, print_json
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.syscalls import Syscall, load_table


def find(word: str) -> Syscall:
    table = load_table()
    for call in table:
        if word in (call.name, str(call.number)):
            return call
    near = difflib.get_close_matches(word, [call.name for call in table], n=1)
    remedy = f"did you mean {near[0]}?" if near else "run `sgxrewrite syscalls` for the list"
    raise SgxRewriteError(word, "no x86-64 system call has this name or number", remedy)


def describe(call: Syscall) -> str:
    status = call.disposition if call.works else f"refused with {call.errno}"
    return f"{call.number:3} {call.name:24} {status}{': ' if call.note else ''}{call.note}"


def describe_verdict(call: Syscall) -> str:
    if call.locked == "refused":
        return f'refused, unless the manifest has [syscalls] allowed = ["{call.locked_as}"]'
    return f"left to the host ({call.locked_as})" if call.locked == "listed" else "protected"


@click.command()
@click.argument("calls", nargs=-1)
@click.option("--refused", is_flag=True, help="Show only the calls that do not work.")
@json_option
def command(calls: Sequence[str], refused: bool, as_json: bool) -> None:
    """Show what an enclave does with each system call, or with CALLS and their variants."""
    chosen = [find(word) for word in calls] or load_table()
    shown = [call for call in chosen if not (refused and call.works)]
    if as_json:
        print_json({"version": 1, "syscalls": [asdict(call) for call in shown]})
        return
    for call in shown:
        click.echo(describe(call))
        if calls and call.works:
            click.echo(f"    Under `locked`: {describe_verdict(call)}.")
        if calls and call.variants:
            text = f"{', '.join(call.variants)}. Any other gives {call.errno}."
            click.echo(textwrap.indent(textwrap.fill(text, 96), "    "))
    if not calls:
        click.echo(f"{sum(call.works for call in chosen)} of {len(chosen)} calls work.")
