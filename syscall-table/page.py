"""Rewrite the generated part of docs/reference/syscalls.md: `python syscall-table/page.py`."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from model import Call
from reader import FOLDER, read_table

PAGE = FOLDER.parent / "docs" / "reference" / "syscalls.md"
MARKER = "<!-- syscall-table/page.py writes all that follows. -->\n"
DISPOSITIONS = {
    "forwarded": "The host's kernel does it, through checked copies.",
    "wrapped": "The runtime answers, or keeps its own state and asks the host's kernel.",
    "inside": "The runtime does it, and the host never sees it as that call.",
    "refused": "A fixed errno.",
}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    for row in (heading, ["---"] * len(heading), *rows):
        yield f"| {' | '.join(map(str, row))} |"
    yield ""


def grouped(calls: Iterable[Call], *attributes: str) -> list[list[str]]:
    """One row for the calls that agree in the attributes: their names, then those values."""
    groups = defaultdict(list)
    for call in calls:
        groups[tuple(getattr(call, name) for name in attributes)].append(call.name)
    return [[listed(names), *values] for values, names in groups.items()]


def verdict_rows(calls: Iterable[Call]) -> list[tuple[str, ...]]:
    names = defaultdict(list)
    for call in calls:
        if call.locked:
            names[call.locked.treatment, call.locked.name or "", call.locked.reason].append(
                call.name
            )
    return sorted((*verdict, listed(each)) for verdict, each in names.items())


def sections(calls: Sequence[Call]) -> Iterator[str]:
    counts = Counter[str](call.disposition for call in calls)
    working = [call for call in calls if call.disposition != "refused"]
    refused = [call for call in calls if call.disposition == "refused"]
    yield f"\n## The table\n\n{len(working)} of the {len(calls)} x86-64 calls work.\n"
    rows = [(name, counts[name], meaning) for name, meaning in DISPOSITIONS.items()]
    yield from table(("Disposition", "Calls", "Meaning"), rows)
    yield "## Refused calls\n"
    yield from table(("Calls", "Errno", "Reason"), grouped(refused, "errno", "note"))
    yield "## Calls that work with a difference\n"
    yield from table(("Calls", "Note"), grouped((call for call in working if call.note), "note"))
    yield "## Under `locked`\n"
    yield (
        "A *refused* call gives EPERM, unless the manifest's `syscalls.allowed` names its group.\n"
        "A *listed* one is [left to the host](../guide/security.md#what-stays-open), and\n"
        "`inspect` shows it under its subject.\n"
    )
    yield from table(("Verdict", "Group or subject", "Why", "Calls"), verdict_rows(working))
    yield "## Calls that work\n"
    working.sort(key=lambda call: (call.subsystem, call.disposition))
    by_subsystem = [(*rest, names) for names, *rest in grouped(working, "subsystem", "disposition")]
    yield from table(("Subsystem", "Disposition", "Calls"), by_subsystem)
    yield "## Variants"
    for call in sorted(working, key=lambda call: call.name):
        if call.errno:
            names = listed(variant.name for variant in call.variants)
            yield f"\n### {call.name}\n"
            yield textwrap.fill(f"{names}. Any other gives `{call.errno}`.", 100)


def page() -> str:
    prose, _, _ = PAGE.read_text().partition(MARKER)
    return prose + MARKER + "\n".join(sections(read_table())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
