"""Where a function's indirect jumps can lead, if they are all a compiler's `switch`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import chain, islice

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.find_functions import CodeMap, Region
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.operands import Memory, Operand, Register
from sgxrewrite.passes.references import References

RELATIVE_ENTRY, ABSOLUTE_ENTRY = struct.Struct("<i"), struct.Struct("<Q")
ENTRY_LIMIT = 1 << 16
# How far a compiler may move the table's load from its jump.
LOOK_BACK = 8


def possible_targets(elf: Elf, region: Region, instructions: list[Instruction]) -> set[int] | None:
    """Every target, and perhaps more; None if some indirect jump is not understood."""
    targets: set[int] = set()
    has_relative_tables = False
    for index, each in enumerate(instructions):
        if each.mnemonic != "jmp" or each.branch_target is not None or each.rip_target is not None:
            continue
        [operand] = each.operands
        if (table := _absolute_table(operand)) is not None:
            targets.update(_entries(elf, region, table, ABSOLUTE_ENTRY, base=0))
        elif _relative_base(operand, instructions[max(index - LOOK_BACK, 0) : index][::-1]):
            has_relative_tables = True
        else:
            return None
    if has_relative_tables:
        # The table's address may be taken anywhere in the function, so try every one.
        tables = {each.rip_target for each in instructions if each.mnemonic == "lea"}
        relative = {
            target
            for table in filter(None, tables)
            for target in _entries(elf, region, table, RELATIVE_ENTRY, base=table)
        }
        return targets | relative if relative else None
    return targets


def certain_targets(
    elf: Elf,
    code_map: CodeMap,
    references: References,
    jump: Instruction,
    before: Iterator[Instruction],
) -> Iterator[int]:
    """Targets of one jump, and perhaps not all. `before` is the code before it, nearest first."""
    region, [operand] = code_map.region_at(jump.address), jump.operands
    nearest = list(islice(before, LOOK_BACK))
    table, entry = _absolute_table(operand) or _loaded_table(operand, nearest), ABSOLUTE_ENTRY
    if table is None and (base := _relative_base(operand, nearest)):
        takers = (it for it in chain(nearest, before) if it.mnemonic == "lea")
        tables = (it.rip_target for it in takers if it.operands[0] == base)
        table, entry = next(tables, None), RELATIVE_ENTRY
    if table is None or region is None:
        return
    for index in range(ENTRY_LIMIT):
        place = table + index * entry.size
        raw = elf.read(place, entry.size)
        # A table has no end mark, but whatever follows it has an address that is used.
        if len(raw) < entry.size or (index and references.may_be_data(range(place, place + 1))):
            return
        target = entry.unpack(raw)[0] + (table if entry is RELATIVE_ENTRY else 0)
        if (home := code_map.region_at(target)) is None:
            return
        if home == region:
            yield target


def _loaded_table(operand: Operand, nearest: list[Instruction]) -> int | None:
    """The table of `mov R, [table + index*8]` and then `jmp R`."""
    if nearest and nearest[0].mnemonic == "mov" and nearest[0].operands[0] == operand:
        return _absolute_table(nearest[0].operands[1])
    return None


def _absolute_table(operand: Operand) -> int | None:
    """The table of `jmp [table + index*8]`."""
    if not isinstance(operand, Memory) or operand.segment in ("fs", "gs") or operand.base:
        return None
    is_table = operand.index_register and operand.scale == ABSOLUTE_ENTRY.size
    return operand.displacement if is_table and operand.displacement > 0 else None


def _relative_base(operand: Operand, nearest: list[Instruction]) -> Operand | None:
    """The register B, if `jmp R` follows `movsxd R, [B + index*4]` and then `add R, B`."""
    if not isinstance(operand, Register):
        return None
    writes = (it for it in nearest if len(it.operands) > 1 and it.operands[0] == operand)
    latest = list(islice(writes, 2))
    mnemonics = [each.mnemonic for each in latest]
    if mnemonics == ["add", "movsxd"]:
        entry = latest[1].operands[1]
        if not isinstance(entry, Memory) or entry.scale != RELATIVE_ENTRY.size:
            return None
    # Without optimising, GCC loads the entry into EAX and widens it there.
    elif mnemonics[:1] != ["add"] or "cdqe" not in (each.mnemonic for each in nearest[:3]):
        return None
    return latest[0].operands[1]


def _entries(
    elf: Elf, region: Region, table: int, entry: struct.Struct, base: int
) -> Iterator[int]:
    """The table's targets in the region.

    A table has no end mark, so it is read while its entries point into the code's segment. Those
    outside the region do not end it: they may lead to the function's cold part.
    """
    load = elf.load_at(region.start)
    assert load is not None
    for index in range(ENTRY_LIMIT):
        raw = elf.read(table + index * entry.size, entry.size)
        if len(raw) < entry.size:
            return
        target = base + entry.unpack(raw)[0]
        if not 0 <= target - load.address < load.file_size:
            return
        if region.start <= target < region.end:
            yield target
