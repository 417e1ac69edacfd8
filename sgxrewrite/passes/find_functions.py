"""Divides the executable bytes into known functions and the gaps between them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from sgxrewrite.elf import PF_X, Elf
from sgxrewrite.elf_tables import read_tables
from sgxrewrite.passes.find_candidates import Candidate
from sgxrewrite.passes.go_tables import find_go_functions
from sgxrewrite.passes.unwind_tables import (
    eh_frame_from_header,
    eh_frame_from_search,
    read_eh_frame,
)

# mov rax, 15; syscall. Unwinders know a signal frame by these bytes where no table covers them.
SIGNAL_RESTORER = bytes.fromhex("48c7c00f0000000f05")


class Region(NamedTuple):
    start: int
    end: int
    is_function: bool


class Ranges:
    """Disjoint ranges: those that overlap are joined, and those that only touch are not."""

    def __init__(self, ranges: Iterable[range] = ()) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        end = None
        for each in sorted(filter(None, ranges), key=attrgetter("start")):
            if end is None or each.start >= end:
                self.starts.append(each.start)
                self.ends.append(end := each.stop)
            elif each.stop > end:
                self.ends[-1] = end = each.stop

    def __contains__(self, address: int) -> bool:
        return self.around(address)[1]

    def around(self, address: int) -> tuple[range, bool]:
        """The range or the gap that holds the address, and whether it is a range."""
        index = bisect_right(self.starts, address)
        if index and address < self.ends[index - 1]:
            return range(self.starts[index - 1], self.ends[index - 1]), True
        start = self.ends[index - 1] if index else 0
        return range(start, self.starts[index] if index < len(self.starts) else 1 << 64), False


@dataclass
class CodeMap:
    segments: Ranges
    sections: Ranges
    functions: Ranges
    data: Ranges = field(default_factory=Ranges)
    entry_points: list[int] = field(default_factory=list)  # sorted
    described_restorers: Ranges = field(default_factory=Ranges)

    def region_at(self, address: int) -> Region | None:
        """None where the address is known not to be code."""
        segment, in_segment = self.segments.around(address)
        section, in_section = self.sections.around(address)
        between_data, in_data = self.data.around(address)
        if not in_segment or not in_section or in_data:
            return None
        extent, is_function = self.functions.around(address)
        limits = (segment, section, between_data, extent)
        start, end = max(each.start for each in limits), min(each.stop for each in limits)
        return Region(start, end, is_function and start == extent.start)

    def entry_points_in(self, region: Region) -> list[int]:
        first = bisect_left(self.entry_points, region.start)
        return self.entry_points[first : bisect_left(self.entry_points, region.end)]


def find_functions(elf: Elf, candidates: list[Candidate]) -> CodeMap:
    """Reads the tables from the cheapest on, until a function holds every candidate."""
    segments = Ranges(
        range(each.address, each.address + each.file_size)
        for each in elf.loads
        if each.flags & PF_X
    )
    eh_frame = eh_frame_from_header(elf)
    unwinding = read_eh_frame(elf, eh_frame)
    signal_frames = [_from_restorer(elf, each) for each in unwinding.signal_frames]
    functions = unwinding.functions + signal_frames
    code_map = CodeMap(segments, segments, Ranges(functions))

    def is_complete() -> bool:
        return all(each.address in code_map.functions for each in candidates)

    go_functions = [] if is_complete() else find_go_functions(elf)
    if go_functions:
        functions += go_functions
        code_map.functions = Ranges(functions)
    if not is_complete():
        tables = read_tables(elf)
        if eh_frame is None:
            unwinding = read_eh_frame(elf, tables.eh_frame or eh_frame_from_search(elf))
            signal_frames = [_from_restorer(elf, each) for each in unwinding.signal_frames]
            functions += unwinding.functions + signal_frames
        functions += tables.functions
        code_map.functions = Ranges(functions)
        code_map.sections = Ranges(tables.code_sections) if tables.code_sections else segments
        code_map.data = Ranges(each for each in tables.objects if each.start in segments)
    code_map.entry_points = sorted({elf.header.entry, *(each.start for each in functions)})
    code_map.described_restorers = Ranges(signal_frames + go_functions)
    return code_map


def _from_restorer(elf: Elf, frame: range) -> range:
    """glibc starts the restorer's FDE a byte early, in the middle of a no-op."""
    is_early = elf.read(frame.start + 1, len(SIGNAL_RESTORER)) == SIGNAL_RESTORER
    return range(frame.start + is_early, frame.stop)
