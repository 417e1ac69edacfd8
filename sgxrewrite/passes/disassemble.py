"""Reads a whole region as if all of it were code, to learn what might run beyond what is proven.

That is no evidence for a patch. It only keeps a patch away from where a jump might lead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blocks import REGION_LIMIT
from sgxrewrite.passes.find_functions import CodeMap, Region
from sgxrewrite.passes.instructions import BRANCHES, IMPLAUSIBLE, TERMINATORS, Instruction, decode
from sgxrewrite.passes.jump_tables import possible_targets

LOCK_PREFIX = 0xF0
SHORTEST_RIP_RELATIVE = 6  # bytes: an opcode, ModRM and the distance


class Disassembly:
    def __init__(self, elf: Elf, code_map: CodeMap) -> None:
        self._elf = elf
        self._code_map = code_map
        self._decoded: set[Region] = set()
        self._understood: set[Region] = set()
        self._by_start: dict[int, Instruction] = {}
        self._sources: defaultdict[int, set[int]] = defaultdict(set)
        self._table_targets: set[int] = set()

    def holding(self, address: int) -> Instruction | None:
        self._decode_around(address)
        for start in range(address, address - 15, -1):
            if instruction := self._by_start.get(start):
                return instruction if address < instruction.end else None
        return None

    def may_jump_to(self, address: int) -> bool:
        """Whether a direct jump or a jump table of its region leads here."""
        return bool(self.jumps_to(address)) or address in self._table_targets

    def jumps_to(self, address: int) -> set[int]:
        """The addresses of the direct jumps of its region that lead here."""
        self._decode_around(address)
        return self._sources.get(address, set())

    def knows_all_jumps_around(self, address: int) -> bool:
        """Whether the code before the address has no jump that could lead anywhere."""
        self._decode_around(address - 1)
        return self._code_map.region_at(address - 1) in self._understood

    def _decode_around(self, address: int) -> None:
        region = self._code_map.region_at(address)
        if region is None or region in self._decoded or region.end - region.start > REGION_LIMIT:
            return
        self._decoded.add(region)
        code = self._elf.read(region.start, region.end - region.start)
        instructions = _sweep(code, region)
        entry_points = self._code_map.entry_points_in(region)
        if instructions is None or not _agree(instructions, code, region, entry_points):
            return
        self._by_start.update((each.address, each) for each in instructions)
        for each in instructions:
            if each.branch_target is not None:
                self._sources[each.branch_target].add(each.address)
        if (targets := possible_targets(self._elf, region, instructions)) is not None:
            self._understood.add(region)
            self._table_targets |= targets


def _sweep(code: bytes, region: Region) -> list[Instruction] | None:
    """Every instruction of the region in order, or None if some of it is not code."""
    instructions: list[Instruction] = []
    position = 0
    # Linkers fill the space between sections with zeros, which throw a decoder out of step.
    while (position := _skip_zeros(code, position)) < len(code):
        first = position
        for each in decode(code, region.start, position):
            if each.mnemonic in IMPLAUSIBLE:
                return None
            instructions.append(each)
            position += each.size
            if code[position : position + 2] == b"\0\0":
                break
        if position == first or (position < len(code) and not _ends_like_code(instructions)):
            return None
    return instructions if region.is_function or _ends_like_code(instructions) else None


def _skip_zeros(code: bytes, position: int) -> int:
    if code[position : position + 2] == b"\0\0" or code[position:] == b"\0":
        while position < len(code) and code[position] == 0:
            position += 1
    return position


def _ends_like_code(instructions: list[Instruction]) -> bool:
    """Whether these end as real code does: in a jump, return, trap or call, then any no-ops."""
    for each in reversed(instructions):
        if each.mnemonic != "nop":
            return each.mnemonic != "ud1" and each.mnemonic in (*TERMINATORS, "call")
    return True


def _agree(
    instructions: list[Instruction], code: bytes, region: Region, entry_points: Iterable[int]
) -> bool:
    """Whether every way into the region lands on an instruction, and none is read as data."""
    starts = {each.address for each in instructions}
    targets = list(entry_points)
    for each in instructions:
        if each.mnemonic in BRANCHES:
            targets.append(each.branch_target or region.end)
        elif (
            each.size >= SHORTEST_RIP_RELATIVE
            and each.mnemonic != "lea"
            and each.rip_target in starts
        ):
            return False
    return all(
        target in starts
        or not region.start <= target < region.end
        or _skips_lock_prefix(target, starts, code, region)
        for target in targets
    )


def _skips_lock_prefix(target: int, starts: set[int], code: bytes, region: Region) -> bool:
    return target - 1 in starts and code[target - 1 - region.start] == LOCK_PREFIX
