"""Divides the executable bytes into functions, which may move, and the gaps between them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sgxrewrite.elf.reader import ET_EXEC, PF_X, Elf, Segment
from sgxrewrite.passes.find_functions import Ranges
from sgxrewrite.passes.shuffle import reasons
from sgxrewrite.passes.shuffle.frames import Frame

DT_PLTGOT = 3
# What assemblers and linkers align with: no-ops of every length, INT3 and zeros.
PADDING = re.compile(
    rb"(?:[\x00\xcc]|[\x66\x2e]{0,14}(?:\x90|\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})))*+"
)


@dataclass(slots=True, eq=False)
class Piece:
    """A function, or a gap that holds more than padding. `reading` fills in what it does."""

    start: int
    end: int
    frame: Frame | None = None
    pin: str = ""  # why it stays
    padded_end: int = 0  # of the padding behind it, as far as nothing else uses that
    is_decoded: bool = False
    is_stubs: bool = False  # a PLT, which holds nothing but jumps and pushes
    # Each 32-bit distance that leaves it, or names an address: where it is, and its target.
    far_branches: list[tuple[int, int]] = field(default_factory=list)
    operands: list[tuple[int, int]] = field(default_factory=list)
    returns: list[int] = field(default_factory=list)
    # The addresses outside it that it leads to.
    calls: set[int] = field(default_factory=set)
    jumps: set[int] = field(default_factory=set)
    short_jumps: set[int] = field(default_factory=set)  # some of `jumps`
    # The addresses that it names, its own too.
    taken: set[int] = field(default_factory=set)
    accessed: set[int] = field(default_factory=set)
    jump_slots: set[int] = field(default_factory=set)  # of `jmp [rip + slot]`
    tables: set[int] = field(default_factory=set)  # of distances, that its jumps surely use
    landing_pads: set[int] = field(default_factory=set)
    # Code that none of its own branches leads to, each from the no-ops before it to its first byte.
    orphans: list[range] = field(default_factory=list)
    jumps_indirectly: bool = False
    computes_targets: bool = False
    reads_return_address: bool = False
    can_return: bool = False  # by an instruction of its own
    runs_on: bool = False  # past its end
    last_callee: int | None = None  # the target or the slot, if it ends with a call

    def pin_for(self, reason: str) -> None:
        self.pin = self.pin or reason


class Code:
    """The segment whose functions may move."""

    def __init__(self, elf: Elf, segment: Segment, frames: Iterable[Frame]) -> None:
        self.elf = elf
        self.is_fixed = elf.header.type == ET_EXEC
        self.offset_table = dict(elf.dynamic_entries()).get(DT_PLTGOT, 0)
        self.extent = range(segment.address, segment.address + segment.file_size)
        self.bytes = elf.read(segment.address, segment.file_size)
        self.pieces = list(self._divide(frames))
        self.functions = [each for each in self.pieces if each.frame]
        self._starts = [each.start for each in self.pieces]
        # For each byte of the segment, whether `reading` found that an instruction starts there.
        self.instruction_starts = bytearray(len(self.bytes))

    def read(self, start: int, end: int) -> bytes:
        return self.bytes[start - self.extent.start : end - self.extent.start]

    def index_at(self, address: int) -> int:
        """Of the last piece that starts no later; -1 if there is none."""
        return bisect_right(self._starts, address) - 1

    def piece_at(self, address: int) -> Piece | None:
        index = bisect_right(self._starts, address)
        return self.pieces[index - 1] if index and address < self.pieces[index - 1].end else None

    def function_at(self, address: int) -> Piece | None:
        piece = self.piece_at(address)
        return piece if piece and piece.frame else None

    def starts_instruction(self, address: int) -> bool:
        return address in self.extent and self.instruction_starts[address - self.extent.start] == 1

    def other_segments(self) -> Iterator[range]:
        for each in self.elf.loads:
            if each.flags & PF_X and each.file_size and each.address != self.extent.start:
                yield range(each.address, each.address + each.file_size)

    def _divide(self, frames: Iterable[Frame]) -> Iterator[Piece]:
        inside = {
            (each.start, each.end): each
            for each in frames
            if self.extent.start <= each.start < each.end <= self.extent.stop
        }
        # Entries that overlap give a joined range, which is no entry's own.
        joined = Ranges(range(*bounds) for bounds in inside)
        position, previous = self.extent.start, None
        last = (self.extent.stop, self.extent.stop)
        for start, end in (*zip(joined.starts, joined.ends, strict=True), last):
            if (frame := inside.get((start, end))) is None and start != end:
                continue
            if not PADDING.fullmatch(self.read(position, start)):
                yield Piece(position, start, pin=reasons.NO_UNWIND_ENTRY, padded_end=start)
            elif previous:
                previous.padded_end = start
            if frame:
                yield (previous := Piece(start, end, frame, padded_end=end))
            position = end
