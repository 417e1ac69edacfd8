"""Finds room for jumps, in bytes that the program does not need."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.instructions import LONGEST_INSTRUCTION, TERMINATORS, Instruction

CODE_ALIGNMENT = 8
LONGEST_PADDING = 64
# A long no-op ends with an address that it ignores, so it stays a no-op whatever is written there.
LONG_NOP = re.compile(rb"[\x66\x2e]*\x0f\x1f[\x44\x80\x84](.*)", re.DOTALL)


def find_padding(flow: ControlFlow, disassembly: Disassembly, reach: range) -> Iterator[range]:
    """The stretches of spare bytes in and next to `reach`."""
    for address in range(reach.start - LONGEST_INSTRUCTION, reach.stop):
        instruction = flow.starting_at(address)
        if instruction is None:
            continue
        if instruction.mnemonic == "nop" and flow.ending_at(instruction.end):
            yield from _ignored_fields([instruction])
        elif instruction.mnemonic in TERMINATORS and (filler := _filler_after(flow, instruction)):
            dead = _never_run(disassembly, instruction, filler)
            yield from [dead] if dead else _ignored_fields(filler)
        elif instruction.mnemonic == "call":
            yield from _ignored_fields(_filler_after(flow, instruction))


def _ignored_fields(instructions: list[Instruction]) -> Iterator[range]:
    for each in instructions:
        if match := LONG_NOP.fullmatch(each.code):
            yield range(each.end - len(match[1]), each.end)


def _filler_after(flow: ControlFlow, terminator: Instruction) -> list[Instruction]:
    """The no-ops or traps that only align the next proven code. Data can look the same."""
    filler: list[Instruction] = []
    start = end = terminator.end
    while not flow.starting_at(end):
        each = flow.blocks.instruction_at(end)
        if each is None or each.mnemonic not in ("nop", "int3") or end - start >= LONGEST_PADDING:
            return []
        filler.append(each)
        end = each.end
    alignment = end & -end
    if alignment < CODE_ALIGNMENT or end - start >= alignment or flow.overlapping(start, end):
        return []
    is_uniform = len({each.mnemonic for each in filler}) == 1
    return filler if is_uniform and not flow.may_be_data(range(start, end)) else []


def _never_run(
    disassembly: Disassembly, terminator: Instruction, filler: list[Instruction]
) -> range | None:
    """The filler's bytes, unless control may get there by a way that is not proven."""
    start, end = filler[0].address, filler[-1].end
    if any(disassembly.may_jump_to(each.address) for each in filler):
        return None
    if filler[0].mnemonic == "int3":
        # The first INT3 may be the function's own last instruction, so it is kept.
        return range(start + 1, end)
    # A computed jump can lead to a no-op, and a handler of SIGTRAP returns to what follows INT3.
    if terminator.mnemonic == "int3" or not disassembly.knows_all_jumps_around(start):
        return None
    # A function that nothing names may start with a no-op, but it would be aligned.
    aligned = (each.address for each in filler if each.address % (2 * CODE_ALIGNMENT) == 0)
    return range(start, next(aligned, end))
