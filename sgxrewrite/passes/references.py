"""Searches a whole object's bytes for what refers to an address, without decoding them.

The answers include chance matches. So they may raise a doubt, or say where to look, and they
never prove that something is code.
"""

from __future__ import annotations

import re
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from sgxrewrite.elf.reader import ET_EXEC, PF_W, PF_X, Elf, Segment
from sgxrewrite.elf.relocations import POINTER, Relocations, records

DISTANCE = struct.Struct("<i")
IN_DATA = -1  # the source of a pointer that no instruction holds
# Numbers are searched for by their upper half, which is quick, and covers this many at a time.
BANK_SIZE = 1 << 16
BRANCH = re.compile(rb"(?:[\xe8\xe9]|\x0f[\x80-\x8f])\Z")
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


class References:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._code = [each for each in elf.loads if each.flags & PF_X and each.file_size]
        self._banks: dict[int, list[Reference]] = {}

    def branches_to(self, span: range) -> Iterator[Reference]:
        """The calls and the jumps with a 32-bit distance."""
        data = self._elf.data
        for load in self._code:
            bias = load.address - load.offset + DISTANCE.size
            for start in range(load.offset, _end_in_file(load), BANK_SIZE):
                places = range(start, min(start + BANK_SIZE, _end_in_file(load) - 3))
                least, most = span.start - bias - places.stop, span.stop - bias - start
                for bank in range(least // BANK_SIZE, most // BANK_SIZE + 1):
                    for at in self._numbers_in(bank, places):
                        target = at + bias + DISTANCE.unpack_from(data, at)[0]
                        if target in span and BRANCH.search(data[max(at - 2, 0) : at]):
                            yield target, at + bias - DISTANCE.size

    def pointers_to(self, span: range) -> list[Reference]:
        """Whatever takes or stores an address in the span, in the order of those addresses."""
        found = _within(self._relative_pointers, span)
        if self._elf.header.type == ET_EXEC:
            for bank in range(span.start // BANK_SIZE, (span.stop - 1) // BANK_SIZE + 1):
                if bank not in self._banks:
                    self._banks[bank] = sorted(self._absolute_pointers(bank))
                found += _within(self._banks[bank], span)
        return sorted(found)

    def is_loaded(self, span: range) -> bool:
        """Whether an instruction reads some of these bytes by their own address."""
        return not self._loaded_bytes.isdisjoint(span)

    def may_be_data(self, span: range) -> bool:
        return self.is_loaded(span) or bool(self.pointers_to(span))

    @cached_property
    def _loaded_bytes(self) -> set[int]:
        code = range(self._code[0].address, self._code[-1].address + self._code[-1].file_size)
        return {
            target + offset
            for opcode, size in LOADS.items()
            for target, _ in self._relative_operands(opcode)
            if target in code
            for offset in range(size)
        }

    @cached_property
    def _relative_pointers(self) -> list[Reference]:
        stored = set(Relocations(self._elf).addresses())
        if self._elf.header.type != ET_EXEC:
            # Packed relocations (RELR) keep each address in its own place.
            for load in (each for each in self._elf.loads if each.flags & PF_W):
                first = load.address + -load.address % POINTER.size
                words = records(self._elf, range(first, load.address + load.file_size), POINTER)
                stored.update(word for [word] in words)
        return sorted([*self._relative_operands(LEA), *((each, IN_DATA) for each in stored)])

    def _relative_operands(self, opcode: bytes) -> Iterator[Reference]:
        data, pattern = self._elf.data, re.compile(opcode)
        for load in self._code:
            bias = load.address - load.offset
            for match in pattern.finditer(data, load.offset, _end_in_file(load) - DISTANCE.size):
                at = match.end()
                yield at + bias + DISTANCE.size + DISTANCE.unpack_from(data, at)[0], at + bias

    def _absolute_pointers(self, bank: int) -> Iterator[Reference]:
        data = self._elf.data
        for load in self._elf.loads:
            for at in self._numbers_in(bank, range(load.offset, _end_in_file(load) - 3)):
                target = bank * BANK_SIZE + int.from_bytes(data[at : at + 2], "little")
                if load.flags & PF_X and BEFORE_AN_ADDRESS.search(data[max(at - 8, 0) : at]):
                    yield target, at + load.address - load.offset
                elif at % POINTER.size == 0 and data[at : at + POINTER.size] == POINTER.pack(
                    target
                ):
                    yield target, IN_DATA

    def _numbers_in(self, bank: int, places: range) -> Iterator[int]:
        """Those of the file's offsets at which a 32-bit number of this bank starts."""
        upper_half, at = (bank % BANK_SIZE).to_bytes(2, "little"), places.start + 1
        while (at := self._elf.data.find(upper_half, at + 1, max(places.stop + 3, 0))) >= 0:
            yield at - 2


def _end_in_file(load: Segment) -> int:
    return load.offset + load.file_size


def _within(references: list[Reference], span: range) -> list[Reference]:
    first, last = (bisect_left(references, (end,)) for end in (span.start, span.stop))
    return references[first:last]
