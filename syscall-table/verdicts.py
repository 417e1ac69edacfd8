"""Read locked.toml, and hold every call that works to having a verdict there."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from pathlib import Path

from model import Call, TableError, Treatment, Verdict

VERDICTS = Path(__file__).resolve().with_name("locked.toml")
# Each section, and the key that names one of its entries.
SECTIONS: dict[Treatment, str | None] = {"protected": None, "refused": "group", "listed": "subject"}


def add_verdicts(calls: Sequence[Call], text: str) -> None:
    working = {call.name: call for call in calls if call.disposition != "refused"}
    content = tomllib.loads(text)
    for treatment, key in SECTIONS.items():
        for entry in content.get(treatment, []):
            reason = " ".join(entry["reason"].split())
            for name in entry["calls"].split():
                if name not in working:
                    raise TableError(f"{VERDICTS.name}: {name} is there twice, or does not work")
                working.pop(name).locked = Verdict(treatment, entry[key] if key else None, reason)
    if working:
        raise TableError(
            f"{VERDICTS.name} lacks {', '.join(working)}; say there whether a locked image "
            "protects, refuses or lists each"
        )
