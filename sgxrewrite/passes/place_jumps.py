"""Finds room for the jump that replaces an instruction, and says which instructions can move."""

from __future__ import annotations

from collections import deque
from itertools import chain
from typing import NamedTuple

from sgxrewrite.elf.reader import page_down
from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.disassemble import LOCK_PREFIX, Disassembly
from sgxrewrite.passes.find_candidates import SITE_KINDS
from sgxrewrite.passes.find_padding import find_padding
from sgxrewrite.passes.instructions import (
    BRANCHES,
    CONDITIONAL_JUMPS,
    TERMINATORS,
    Instruction,
)
from sgxrewrite.passes.operands import Register, counts_from_eip
from sgxrewrite.passes.result import OVERWRITE, PADDING
from sgxrewrite.passes.templates import copy_instruction

JUMP_SIZE, SHORT_JUMP_SIZE = 5, 2
# Short jumps from padding to padding, where the first is too small for the long jump.
RELAY_LIMIT = 3
MOVE_TO_SEGMENT = 0x8E  # an opcode
# A copy of one of these would show its own address, or reach the kernel.
UNMOVABLE = frozenset(
    {*(BRANCHES - CONDITIONAL_JUMPS), *TERMINATORS, *SITE_KINDS}
    | {"int", "sysenter", "popf", "popfq", "enclu", "endbr64"}
) - {"jmp"}


class Entrance(NamedTuple):
    """A jump from an instruction's own place to its copy."""

    replaced: Instruction
    hops: tuple[int, ...] = ()  # the jumps in padding: any short ones, then the long one

    @property
    def tactic(self) -> str:
        return PADDING if self.hops else OVERWRITE


def is_movable(instruction: Instruction, destination: int) -> bool:
    if instruction.mnemonic in UNMOVABLE or counts_from_eip(instruction.code):
        return False
    # A move to SS holds off traps until the next instruction has run.
    if MOVE_TO_SEGMENT in instruction.code and instruction.operands[:1] == (Register("ss"),):
        return False
    return copy_instruction(instruction, destination) is not None


def is_replaceable(instruction: Instruction) -> bool:
    # Code may jump over a LOCK prefix, and a no-op may be padding that never runs.
    return instruction.code[0] != LOCK_PREFIX and instruction.mnemonic != "nop"


class Room:
    """The bytes of one object that jumps may take. Each is given out once."""

    def __init__(self, flow: ControlFlow, disassembly: Disassembly) -> None:
        self._flow = flow
        self._disassembly = disassembly
        self._taken: set[int] = set()

    def overwrite(self, instruction: Instruction) -> Entrance | None:
        span = range(instruction.address, instruction.end)
        if len(span) < JUMP_SIZE or not self._are_free(span):
            return None
        self._taken.update(span)
        return Entrance(instruction)

    def jump_to_padding(self, instruction: Instruction) -> Entrance | None:
        if instruction.size < SHORT_JUMP_SIZE:
            return None
        routes = deque([[range(instruction.address, instruction.end)]])
        seen = set()
        while routes:
            route = routes.popleft()
            origin = route[-1].start + SHORT_JUMP_SIZE
            reach = range(origin - 128, origin + 128)
            for spare in find_padding(self._flow, self._disassembly, reach):
                if last := self._free_span(spare, reach, JUMP_SIZE, route):
                    self._taken.update(*route, last)
                    return Entrance(instruction, tuple(it.start for it in (*route[1:], last)))
                relay = self._free_span(spare, reach, SHORT_JUMP_SIZE, route)
                if relay and relay not in seen and len(route) <= RELAY_LIMIT:
                    seen.add(relay)
                    routes.append([*route, relay])
        return None

    def _free_span(self, spare: range, reach: range, size: int, route: list[range]) -> range | None:
        starts = range(max(spare.start, reach.start), min(spare.stop - size + 1, reach.stop))
        spans = (range(start, start + size) for start in starts)
        return next((span for span in spans if self._are_free(*route, span)), None)

    def _are_free(self, *spans: range) -> bool:
        """Whether the spans are unused and in one page: the runtime patches each page by itself."""
        addresses = [*chain(*spans)]
        in_one_page = page_down(min(addresses)) == page_down(max(addresses))
        are_apart = len(set(addresses)) == len(addresses)
        if any(map(self._flow.references.is_loaded, spans)):
            return False
        return in_one_page and are_apart and self._taken.isdisjoint(addresses)
