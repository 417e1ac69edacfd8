"""Finds room for a 5-byte jump that no instruction of the program needs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.instructions import LONGEST_INSTRUCTION, TERMINATORS, Instruction

JUMP_SIZE = 5
CODE_ALIGNMENT = 8
# The last five bytes of this no-op are an address that it ignores, whatever they are.
WIDE_NOP = re.compile(rb"[\x66\x2e]*\x0f\x1f\x84.{5}", re.DOTALL)


def find_padding(disassembly: Disassembly, reach: range) -> Iterator[int]:
    """The addresses in `reach` at which a jump may be written. They can overlap."""
    address = reach.start - LONGEST_INSTRUCTION
    while address < reach.stop:
        instruction = disassembly.starting_at(address)
        if instruction is None:
            address += 1
            continue
        address = instruction.end
        if instruction.mnemonic == "nop" and WIDE_NOP.fullmatch(disassembly.bytes_of(instruction)):
            if instruction.end - JUMP_SIZE in reach:
                yield instruction.end - JUMP_SIZE
        elif instruction.mnemonic in TERMINATORS:
            dead = dead_padding_after(disassembly, instruction)
            yield from (each for each in dead[: -(JUMP_SIZE - 1)] if each in reach)
            address = dead.stop


def dead_padding_after(disassembly: Disassembly, terminator: Instruction) -> range:
    """The bytes that only align what follows an instruction that control does not pass."""
    start = end = terminator.end
    first = disassembly.starting_at(start)
    if first is None or first.mnemonic not in ("nop", "int3"):
        return range(start, start)
    is_nop = first.mnemonic == "nop"
    # A jump table can lead to a no-op, and a handler of SIGTRAP returns to what follows INT3.
    if is_nop and (terminator.mnemonic == "int3" or disassembly.has_indirect_jumps_around(start)):
        return range(start, start)
    # An INT3 of the program's own is followed by others if it is the last of its function.
    start += not is_nop
    while (each := disassembly.starting_at(end)) and each.mnemonic == first.mnemonic:
        # A function that nothing names may start with a no-op, but it would be aligned.
        if disassembly.jumps_to(end) or (is_nop and end % (2 * CODE_ALIGNMENT) == 0):
            break
        end = each.end
    if end % CODE_ALIGNMENT or end <= start:
        return range(terminator.end, terminator.end)
    return range(start, end)
