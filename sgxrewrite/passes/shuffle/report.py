"""Counts what moves, and lists what stays."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sgxrewrite.passes.find_functions import Ranges
from sgxrewrite.passes.result import PinnedCode, ShuffleReport
from sgxrewrite.passes.shuffle import reasons
from sgxrewrite.passes.shuffle.pieces import PADDING, Code
from sgxrewrite.passes.shuffle.symbols import Symbols
from sgxrewrite.passes.shuffle.units import Unit

LONGEST_PADDING = 64
LAST_PADDING = re.compile(PADDING.pattern + rb"\Z")


def make_report(code: Code, symbols: Symbols, units: list[Unit]) -> ShuffleReport:
    names = symbols.function_names()
    stays = [(range(it.start, it.end), it.pin) for it in code.functions if it.pin]
    stays += ((each, reasons.NO_UNWIND_ENTRY) for each in _code_in_gaps(code, symbols))
    pinned = sorted(
        PinnedCode(extent.start, len(extent), names.get(extent.start, ""), reason)
        for extent, reason in stays
    )
    moved = [each.end - each.start for unit in units for each in unit.functions]
    code_bytes = sum(moved) + sum(each.size for each in pinned)
    return ShuffleReport(code_bytes, sum(moved), len(moved), len(units), tuple(pinned))


def _code_in_gaps(code: Code, symbols: Symbols) -> Iterator[range]:
    """Without the padding at their ends, and the constants that may share the segment."""
    sections = Ranges(symbols.code_sections() or [code.extent, *code.other_segments()])
    gaps = [range(each.start, each.end) for each in code.pieces if not each.frame]
    for gap in (*gaps, *code.other_segments()):
        start = gap.start
        while start < gap.stop:
            extent, is_code = sections.around(start)
            end = min(extent.stop, gap.stop)
            if is_code and (trimmed := _trim(code.elf.read(start, end - start), start)):
                yield trimmed
            start = end


def _trim(data: bytes, start: int) -> range:
    first = PADDING.match(data)
    last = LAST_PADDING.search(data, max(len(data) - LONGEST_PADDING, 0))
    assert first and last
    return range(start + first.end(), start + last.start())
