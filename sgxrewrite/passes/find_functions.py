"""Divides the executable bytes into known functions and the gaps between them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sgxrewrite.elf.reader import PF_X, Elf
from sgxrewrite.elf.relocations import Relocations
from sgxrewrite.elf.tables import is_stripped, read_tables
from sgxrewrite.passes.find_candidates import WRGSBASE, Candidate
from sgxrewrite.passes.go_tables import find_go_functions
from sgxrewrite.passes.instructions import LONGEST_INSTRUCTION, instruction_ends
from sgxrewrite.passes.unwind_tables import (
    eh_frame_from_header,
    eh_frame_from_search,
    read_eh_frame,
)

# mov rax, 15; syscall. Unwinders know a signal frame by these bytes where no table covers them.
SIGNAL_RESTORER = bytes.fromhex("48c7c00f0000000f05")
# Capstone takes some 60 times the size of the code that it decodes at once.
QUICK_DECODING_LIMIT = 1 << 18


class Region(NamedTuple):
    start: int
    end: int
    is_function: bool


NO_REGION = Region(0, 0, False)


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

    def __contains__(self, address: object) -> bool:
        assert isinstance(address, int)
        index = bisect_right(self.starts, address)
        return index > 0 and address < self.ends[index - 1]

    def around(self, address: int) -> tuple[range, bool]:
        """The range or the gap that holds the address, and whether it is a range."""
        index = bisect_right(self.starts, address)
        if index and address < self.ends[index - 1]:
            return range(self.starts[index - 1], self.ends[index - 1]), True
        start = self.ends[index - 1] if index else 0
        return range(start, self.starts[index] if index < len(self.starts) else 1 << 64), False


@dataclass
class CodeMap:
    relocations: Relocations
    segments: Ranges
    sections: Ranges
    functions: Ranges
    unwound: Ranges = field(default_factory=Ranges)  # the functions that .eh_frame or Go describes
    data: Ranges = field(default_factory=Ranges)
    entry_points: list[int] = field(default_factory=list)  # sorted
    go_functions: Ranges = field(default_factory=Ranges)
    described_restorers: Ranges = field(default_factory=Ranges)
    _latest: Region = NO_REGION

    def region_at(self, address: int) -> Region | None:
        """None where the address is known not to be code."""
        if self._latest.start <= address < self._latest.end:
            return self._latest
        segment, in_segment = self.segments.around(address)
        section, in_section = self.sections.around(address)
        between_data, in_data = self.data.around(address)
        if not in_segment or not in_section or in_data:
            return None
        extent, is_function = self.functions.around(address)
        start = max(segment.start, section.start, between_data.start, extent.start)
        end = min(segment.stop, section.stop, between_data.stop, extent.stop)
        self._latest = Region(start, end, is_function)
        return self._latest

    def is_entry_point(self, address: int) -> bool:
        index = bisect_left(self.entry_points, address)
        return self.entry_points[index : index + 1] == [address]

    def ends_function(self, address: int) -> bool:
        region = self.region_at(address - 1)
        return region is not None and region.is_function and region.end == address

    def entry_points_in(self, region: Region) -> list[int]:
        first = bisect_left(self.entry_points, region.start)
        return self.entry_points[first : bisect_left(self.entry_points, region.end)]


def find_functions(elf: Elf, candidates: list[Candidate]) -> tuple[CodeMap, list[Candidate]]:
    """The map, and the candidates that it leaves. The dearer tables are read only if need be."""
    segments = Ranges(
        range(each.address, each.address + each.file_size)
        for each in elf.loads
        if each.flags & PF_X
    )
    eh_frame = eh_frame_from_header(elf)
    unwinding = read_eh_frame(elf, eh_frame)
    signal_frames = [_from_restorer(elf, each) for each in unwinding.signal_frames]
    functions = unwinding.functions + signal_frames
    code_map = CodeMap(Relocations(elf), segments, segments, Ranges(functions))

    go_functions = find_go_functions(elf) if _any_in_a_gap(code_map, candidates) else []
    if go_functions:
        functions += go_functions
        code_map.functions = Ranges(functions)
    code_map.unwound = code_map.functions
    candidates = list(_not_plainly_false(elf, code_map, candidates))
    entry_points = {elf.header.entry}
    # A full symbol table may know of data even within a function.
    if _any_in_a_gap(code_map, candidates) or (candidates and not is_stripped(elf)):
        tables = read_tables(elf)
        if eh_frame is None:
            unwinding = read_eh_frame(elf, tables.eh_frame or eh_frame_from_search(elf))
            signal_frames = [_from_restorer(elf, each) for each in unwinding.signal_frames]
            functions += unwinding.functions + signal_frames
        code_map = CodeMap(
            code_map.relocations,
            segments,
            sections=Ranges(tables.code_sections) if tables.code_sections else segments,
            functions=Ranges(functions + tables.functions),
            unwound=Ranges(functions),
            data=Ranges(
                _at_least_a_byte(each) for each in tables.objects if each.start in segments
            ),
        )
        functions += tables.functions
        entry_points.update(code_map.relocations.initialisers(tables.initialiser_arrays))
    code_map.entry_points = sorted({*entry_points, *(each.start for each in functions)})
    code_map.go_functions = Ranges(go_functions)
    code_map.described_restorers = Ranges(signal_frames + go_functions)
    return code_map, candidates


def _any_in_a_gap(code_map: CodeMap, candidates: list[Candidate]) -> bool:
    # glibc ends the FDE of `clone` just before its syscall, and no table says more about that.
    functions = code_map.functions
    return any(it.address not in functions and it.address - 1 not in functions for it in candidates)


def _at_least_a_byte(extent: range) -> range:
    return range(extent.start, max(extent.stop, extent.start + 1))


def _not_plainly_false(
    elf: Elf, code_map: CodeMap, candidates: list[Candidate]
) -> Iterator[Candidate]:
    """Drop the candidates that a quick decoding finds inside another instruction: nearly all."""
    wanted = (each for each in candidates if each.kind != WRGSBASE)
    for region, group in groupby(wanted, lambda it: code_map.region_at(it.address)):
        members = list(group)
        ends: dict[int, str] = {}
        if region is not None and region.is_function:
            end = min(
                members[-1].end + LONGEST_INSTRUCTION,
                region.end,
                region.start + QUICK_DECODING_LIMIT,
            )
            ends = instruction_ends(elf.read(region.start, end - region.start), region.start)
        decoded = max(ends, default=0)
        yield from (
            it for it in members if it.end > decoded or ends.get(it.end, "").endswith(it.kind)
        )


def _from_restorer(elf: Elf, frame: range) -> range:
    """glibc starts the restorer's FDE a byte early, in the middle of a no-op."""
    is_early = elf.read(frame.start + 1, len(SIGNAL_RESTORER)) == SIGNAL_RESTORER
    return range(frame.start + is_early, frame.stop)
