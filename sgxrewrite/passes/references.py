"""Searches a whole object's bytes for what refers to an address, without decoding them.

The answers include chance matches. So they may raise a doubt, or say where to look, and they
never prove that something is code.
"""

from __future__ import annotations

import re
import struct
from bisect import bisect_left
from functools import cached_property
from itertools import chain

from sgxrewrite.elf.reader import ET_EXEC, PF_W, PF_X, Elf, Segment
from sgxrewrite.elf.relocations import POINTER, Relocations, records

DISTANCE = struct.Struct("<i")
IN_DATA = -1  # the source of a pointer that no instruction holds
# Numbers are searched for by their upper half, which is quick, and covers this many at a time.
BANK_SIZE = 1 << 16
FAR_BRANCH = rb"\xe8|\xe9|\x0f[\x80-\x8f]"
RIP_OPERAND = rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]"
# What an instruction has before an absolute address: the opcode of push or of mov to a register;
# ModRM or SIB with a 32-bit displacement; or mov or add with an immediate, and its first operand.
BEFORE_AN_ADDRESS = re.compile(
    rb"(?:[\x05\x68\x80-\xbf]|[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc].|[\x81\xc7].{1,6}"
    rb"|[\x04\x0c\x14\x1c\x24\x2c\x34\x3c][\x05\x0d\x15\x1d\x25\x2d\x35\x3d\x45\x4d\x55\x5d"
    rb"\x65\x6d\x75\x7d\xc5\xcd\xd5\xdd\xe5\xed\xf5\xfd])\Z",
    re.DOTALL,
)
LEA = rb"\x8d" + RIP_OPERAND
# The opcodes of loads, by the bytes that each may read: mov, movzx, movsx, and SSE's moves.
LOADS = {
    rb"\x8a" + RIP_OPERAND: 1,
    rb"\x8b" + RIP_OPERAND: 8,
    rb"\x0f[\xb6\xb7\xbe\xbf]" + RIP_OPERAND: 2,
    rb"\x0f[\x10\x28\x6f\x7e]" + RIP_OPERAND: 16,
}

# An address, and a byte of the instruction that refers to it or IN_DATA.
Reference = tuple[int, int]
# The same as two lists. A large object has millions, and that many pairs are slow to make and sort.
Columns = tuple[list[int], list[int]]


class Index:
    def __init__(self, targets: list[int], sources: list[int]) -> None:
        self._targets, self._sources = targets, sources
        self._order = sorted(range(len(targets)), key=targets.__getitem__)

    def within(self, span: range) -> list[Reference]:
        key = self._targets.__getitem__
        first, last = (bisect_left(self._order, end, key=key) for end in (span.start, span.stop))
        return [(self._targets[each], self._sources[each]) for each in self._order[first:last]]


class References:
    def __init__(self, elf: Elf, relocations: Relocations) -> None:
        self._elf = elf
        self._relocations = relocations
        self._code = [each for each in elf.loads if each.flags & PF_X and each.file_size]
        self._banks: dict[int, Index] = {}

    def branches_to(self, span: range) -> list[Reference]:
        """The calls and the jumps with a 32-bit distance."""
        return self._far_branches.within(span)

    def pointers_to(self, span: range) -> list[Reference]:
        """Whatever takes or stores an address in the span, in the order of those addresses."""
        found = self._relative_pointers.within(span)
        if self._elf.header.type == ET_EXEC:
            for bank in range(span.start // BANK_SIZE, (span.stop - 1) // BANK_SIZE + 1):
                if bank not in self._banks:
                    self._banks[bank] = Index(*self._absolute_pointers(bank))
                found += self._banks[bank].within(span)
        return sorted(found)

    def is_loaded(self, span: range) -> bool:
        """Whether an instruction reads some of these bytes by their own address."""
        return not self._loaded_bytes.isdisjoint(span)

    def may_be_data(self, span: range) -> bool:
        return self.is_loaded(span) or bool(self.pointers_to(span))

    @cached_property
    def _far_branches(self) -> Index:
        return Index(*self._relative_operands(FAR_BRANCH))

    @cached_property
    def _loaded_bytes(self) -> set[int]:
        code = range(self._code[0].address, self._code[-1].address + self._code[-1].file_size)
        return {
            target + offset
            for opcode, size in LOADS.items()
            for target in self._relative_operands(opcode)[0]
            if target in code
            for offset in range(size)
        }

    @cached_property
    def _relative_pointers(self) -> Index:
        stored = set(self._relocations.addresses())
        if self._elf.header.type != ET_EXEC:
            # Packed relocations (RELR) keep each address in its own place.
            for load in (each for each in self._elf.loads if each.flags & PF_W):
                first = load.address + -load.address % POINTER.size
                words = records(self._elf, range(first, load.address + load.file_size), POINTER)
                stored.update(chain.from_iterable(words))
        targets, sources = self._relative_operands(LEA)
        return Index([*targets, *stored], sources + [IN_DATA] * len(stored))

    def _relative_operands(self, opcode: bytes) -> Columns:
        data, pattern, distance_at = self._elf.data, re.compile(opcode), DISTANCE.unpack_from
        targets: list[int] = []
        sources: list[int] = []
        for load in self._code:
            bias = load.address - load.offset
            matches = pattern.finditer(data, load.offset, _end_in_file(load) - DISTANCE.size)
            places, after = list(map(re.Match.end, matches)), bias + DISTANCE.size
            targets += [at + after + distance_at(data, at)[0] for at in places]
            sources += [at + bias for at in places]
        return targets, sources

    def _absolute_pointers(self, bank: int) -> Columns:
        data, targets, sources = self._elf.data, [], []
        # For so few bytes, a pattern is twice as quick as `find`.
        upper_half = re.compile(re.escape((bank % BANK_SIZE).to_bytes(2, "little")))
        for load in self._elf.loads:
            at = load.offset - 1
            while match := upper_half.search(data, at + 3, _end_in_file(load)):
                at = match.start() - 2
                target = bank * BANK_SIZE + int.from_bytes(data[at : at + 2], "little")
                if load.flags & PF_X and BEFORE_AN_ADDRESS.search(data[max(at - 8, 0) : at]):
                    sources.append(at + load.address - load.offset)
                elif at % POINTER.size == 0 and data[at + 4 : at + POINTER.size] == bytes(4):
                    sources.append(IN_DATA)
                else:
                    continue
                targets.append(target)
        return targets, sources


def _end_in_file(load: Segment) -> int:
    return load.offset + load.file_size
