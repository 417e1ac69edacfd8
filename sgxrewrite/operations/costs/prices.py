"""The cost model: four counters, and a price for each."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath

_REMEDY = "name a file that holds the output of `sgxrewrite doctor --self-test --json`"


@dataclass(frozen=True)
class Prices:
    nanoseconds: Mapping[str, float]  # by counter
    source: str  # completes "the prices are"

    def total(self, counts: Mapping[str, float]) -> float:
        return sum(price * counts[counter] for counter, price in self.nanoseconds.items())

    @property
    def narrowing(self) -> float:
        """A guess, which `total` leaves out. Narrowing a page takes the same steps as trimming it,
        which is the first half of a removal."""
        return self.nanoseconds["removed_pages"] / 2


# Estimated from published cycle counts, at about 3 GHz. The project has never measured them.
ASSUMED = Prices(
    {"exits": 3_500, "added_pages": 9_000, "removed_pages": 10_000, "measured_pages": 33_000},
    "assumed, not measured",
)
PRICED_COUNTERS = tuple(ASSUMED.nanoseconds)


def load_prices(report: StrPath | None) -> Prices:
    """Those of a self-test's report. One that it could not measure stays as assumed."""
    if report is None:
        return ASSUMED
    with explain_os_errors(report, "read it", _REMEDY):
        content = Path(report).read_bytes()
    try:
        document = json.loads(content)
        backend = document["backend"]
        found = {each["counter"]: each["nanoseconds"] for each in document["prices"]}
        measured = {name: found[name] for name in PRICED_COUNTERS if found.get(name) is not None}
        is_sound = all(0 < price < math.inf for price in measured.values())
    except (ValueError, LookupError, TypeError, RecursionError):
        raise SgxRewriteError(report, "it is not a report with prices", _REMEDY) from None
    if not is_sound:
        raise SgxRewriteError(report, "a price in it is not a positive number", _REMEDY)
    if not measured:
        raise SgxRewriteError(report, "it has no measured price", "run the self-test again")
    source = "measured on SGX hardware" if backend == "hw" else "the software model's, not SGX's"
    if backend == "hw" and document.get("prices_note"):
        source += ", with a caveat that the report's prices_note gives"
    if missing := [name for name in PRICED_COUNTERS if name not in measured]:
        source += f" (assumed for {', '.join(missing)})"
    return Prices({**ASSUMED.nanoseconds, **measured}, source)
