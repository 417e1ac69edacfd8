"""Follows control from where it is known to arrive. What it reaches is *proven* to be code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blocks import Block, Blocks
from sgxrewrite.passes.find_functions import CodeMap, Region
from sgxrewrite.passes.instructions import LONGEST_INSTRUCTION, TERMINATORS, Instruction
from sgxrewrite.passes.jump_tables import LOOK_BACK, certain_targets
from sgxrewrite.passes.operands import Register
from sgxrewrite.passes.references import References
from sgxrewrite.passes.returns import ACCUMULATOR, STACK_POINTER, Comeback, Returns

UNKNOWN_SOURCE = -1
# How many blocks behind a call are searched for a sign that they belong to its function.
SEARCH_LIMIT = 64
# How far before its jump a table's address may be taken, in bytes.
HOISTING_LIMIT = 4096
FAR_BRANCH_SIZE = 5


class ControlFlow:
    def __init__(self, elf: Elf, code_map: CodeMap) -> None:
        self.elf = elf
        self.code_map = code_map
        self.blocks = Blocks(elf, code_map)
        self.references = References(elf, code_map.relocations)
        self.proven: dict[int, Instruction] = {}
        self._returns = Returns(code_map, self.blocks)
        self._by_end: dict[int, Instruction] = {}
        self._sources: defaultdict[int, set[int]] = defaultdict(set)
        self._entered: set[Region] = set()
        self._doubts: list[Block] = []  # control may not get past the end of these

    def starting_at(self, address: int) -> Instruction | None:
        self.enter(self.code_map.region_at(address))
        return self.proven.get(address)

    def ending_at(self, address: int) -> Instruction | None:
        """None also if its bytes are part of a second instruction, which a patch would harm."""
        self.enter(self.code_map.region_at(address - 1))
        found = self._by_end.get(address)
        return found if found and self.overlapping(found.address, found.end) == [found] else None

    def overlapping(self, start: int, end: int) -> list[Instruction]:
        near = filter(None, map(self.proven.get, range(start - LONGEST_INSTRUCTION + 1, end)))
        return [each for each in near if each.end > start]

    def jumps_to(self, address: int) -> set[int]:
        """The addresses of the proven jumps to here. Others may be missing."""
        return self._sources.get(address, set())

    def leading_to(self, address: int) -> list[Instruction]:
        """The proven instructions that run on to here, then those that branch here."""
        self.enter(self.code_map.region_at(address - 1))
        before = [
            each
            for each in self.overlapping(address - 1, address)
            if each.end == address and self._returns.after((each,)) is not Comeback.NEVER
        ]
        sources = sorted(self.jumps_to(address) - {UNKNOWN_SOURCE})
        return before + [self.proven[each] for each in sources]

    def may_be_data(self, span: range) -> bool:
        """Go keeps tables out of its functions, which spares a search of the whole object."""
        return span.start not in self.code_map.go_functions and self.references.may_be_data(span)

    def enter(self, region: Region | None) -> None:
        """Follow control from each entry point of the region."""
        if region is not None and region not in self._entered:
            self._entered.add(region)
            self.follow(self.code_map.entry_points_in(region))

    def follow(self, entry_points: Iterable[int]) -> None:
        pending = list(entry_points)
        for each in pending:
            self._sources[each].add(UNKNOWN_SOURCE)
        while pending:
            while pending:
                pending += self._prove_block(pending.pop())
            # What has been proven since may settle an earlier doubt.
            doubts, self._doubts = self._doubts, []
            for block in doubts:
                pending += self._way_on(block)
        self._doubts.clear()

    def _prove_block(self, start: int) -> Iterator[int]:
        """Yields where control goes next."""
        block = () if start in self.proven else self.blocks.at(start)
        for each in block:
            if each.address in self.proven:
                return
            self.proven[each.address] = self._by_end[each.end] = each
        if not block:
            return
        yield from self._way_on(block)
        for target in self._targets(block):
            self._sources[target].add(block[-1].address)
            # A function is followed only when something is asked about it.
            if not self.code_map.is_entry_point(target):
                yield target

    def _targets(self, block: Block) -> Iterable[int]:
        last = block[-1]
        if last.branch_target is not None:
            return [last.branch_target]
        if last.mnemonic not in ("jmp", "call") or last.rip_target is not None:
            return []
        [operand] = last.operands
        if isinstance(operand, Register) and (target := _taken_into(operand, block[:-1])):
            return [target]
        if last.mnemonic == "call":
            return []
        before = self._before(last)
        return certain_targets(self.elf, self.code_map, self.references, last, before)

    def _before(self, instruction: Instruction) -> Iterator[Instruction]:
        """The proven instructions at lower addresses, the nearest first."""
        addresses = range(instruction.address, instruction.address - HOISTING_LIMIT, -1)
        return filter(None, map(self._by_end.get, addresses))

    def _way_on(self, block: Block) -> list[int]:
        """The address behind the block, if control gets there."""
        start = block[-1].end
        if start in self.proven or self.code_map.is_entry_point(start):
            return []
        comeback = self._returns.after(block)
        if comeback is Comeback.NEVER:
            return []
        # A callee that can return need not do so here, and a branch may always be taken.
        is_sound = self._is_free_of_data(self.blocks.at(start))
        if is_sound and (comeback is Comeback.SHOWN or self._belongs_to_the_caller(start)):
            return [start]
        self._doubts.append(block)
        return []

    def _is_free_of_data(self, block: Block) -> bool:
        new = list(takewhile(lambda each: each.address not in self.proven, block))
        return bool(new) and not self.may_be_data(range(new[0].address, new[-1].end))

    def _belongs_to_the_caller(self, start: int) -> bool:
        """Whether what follows a call makes sense only in this place, unlike a table of code.

        It does if it uses the call's result, leads to proven code, or releases a stack frame that
        it did not make.
        """
        if _uses_a_result(self.blocks.at(start)):
            return True
        pending = [(start, False)]
        seen: set[int] = set()
        while pending and len(seen) < SEARCH_LIMIT:
            address, has_own_frame = pending.pop()
            if address in seen or not (block := self.blocks.at(address)):
                continue
            seen.add(address)
            for each in block:
                if each.address in self.proven:
                    return True
                change = _change_of_frame(each)
                if change < 0 and not has_own_frame:
                    return True
                has_own_frame |= change > 0
            last = block[-1]
            if self._calls_a_function(last):
                return True
            if last.branch_target is not None and last.mnemonic != "call":
                pending.append((last.branch_target, has_own_frame))
            if last.mnemonic not in TERMINATORS and not self.code_map.ends_function(last.end):
                pending.append((last.end, has_own_frame))
        return False

    def _calls_a_function(self, branch: Instruction) -> bool:
        """Also by a jump, through the PLT, or through the GOT."""
        target = branch.branch_target
        if target is None:
            return branch.mnemonic in ("call", "jmp") and branch.rip_target is not None
        if target in self.proven or self.code_map.is_entry_point(target):
            return True
        stub = self.blocks.at(target) if branch.size >= FAR_BRANCH_SIZE else ()
        return bool(stub) and stub[-1].mnemonic == "jmp" and stub[-1].rip_target is not None


def _taken_into(register: Register, instructions: Block) -> int | None:
    """The address that the register holds after these, if one of the last few takes it."""
    for each in reversed(instructions[-LOOK_BACK:]):
        if each.mnemonic == "lea" and each.operands[0] == register:
            return each.rip_target
        if each.mnemonic not in ("mov", "lea", "pop") or register.is_changed_by(each.operands[0]):
            break
    return None


def _uses_a_result(block: Block) -> bool:
    for each in block[:2]:
        if each.mnemonic in ("mov", "test") and each.operands[1] in ACCUMULATOR:
            return True
        if each.mnemonic not in ("mov", "xor") or Register("rax").is_changed_by(each.operands[0]):
            break
    return False


def _change_of_frame(instruction: Instruction) -> int:
    """1 if it makes the stack frame larger, and -1 if smaller."""
    if instruction.mnemonic in ("add", "sub") and instruction.operands[0] == STACK_POINTER:
        return 1 if instruction.mnemonic == "sub" else -1
    return {"push": 1, "pop": -1, "leave": -1}.get(instruction.mnemonic, 0)
