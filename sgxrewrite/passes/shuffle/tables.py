"""Turns units into a plan: fix-ups, entries, shortcuts, return addresses and the new text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sgxrewrite.elf.reader import page_down, page_up
from sgxrewrite.passes.shuffle.entries import place_entries, write_old_bodies
from sgxrewrite.passes.shuffle.pieces import Code, Piece
from sgxrewrite.passes.shuffle.plan import Plan
from sgxrewrite.passes.shuffle.stubs import OwnStub
from sgxrewrite.passes.shuffle.units import Unit
from sgxrewrite.support import abi


def make_plan(
    code: Code, units: list[Unit], arrivals: set[int], stubs: Iterable[OwnStub], slots: int
) -> Plan:
    """`slots` is the address at which the room starts."""
    elf, base = code.elf, code.elf.image_start
    homes = {function: index for index, unit in enumerate(units) for function in unit.functions}

    def unit_at(address: int) -> int:
        piece = code.piece_at(address)
        return homes.get(piece, abi.SHUFFLE_NO_UNIT) if piece else abi.SHUFFLE_NO_UNIT

    def fixups_of(function: Piece) -> Iterator[abi.ShuffleFixupRecord]:
        for field, _ in function.operands:
            yield abi.ShuffleFixupRecord(field - base, abi.SHUFFLE_NO_UNIT)
        for field, target in function.far_branches:
            if (unit := unit_at(target)) != homes[function]:
                yield abi.ShuffleFixupRecord(field - base, shortcut_at.get(target, unit))

    addresses: list[list[int]] = [[] for _ in units]
    from_pinned = (each.calls | each.jumps for each in code.functions if each.pin)
    for address in sorted(arrivals.union(*from_pinned)):
        if (unit := unit_at(address)) != abi.SHUFFLE_NO_UNIT:
            addresses[unit].append(address)
    entries = place_entries(units, addresses)
    entry_at = {each.address: at for at, each in enumerate(entries) if each.address == each.target}
    shortcuts = [
        abi.ShuffleShortcutRecord(stub - base, unit_at(stub), pointer - base, entry_at[definition])
        for stub, pointer, definition in stubs
        if unit_at(stub) != abi.SHUFFLE_NO_UNIT and definition in entry_at
    ]
    shortcut_at = {base + each.stub: at for at, each in enumerate(shortcuts, len(units))}
    fixups = [sorted(it for each in unit.functions for it in fixups_of(each)) for unit in units]

    start, end = page_down(units[0].start), page_up(units[-1].end)
    offset = elf.file_offset(units[0].start)
    assert offset is not None
    offset = page_down(offset)
    text = bytearray(elf.data[offset : offset + end - start].ljust(end - start, b"\0"))
    write_old_bodies(text, start, units, entries, slots)
    return Plan(
        units=[
            abi.ShuffleUnitRecord(unit.start - base, unit.end - unit.start, len(own))
            for unit, own in zip(units, fixups, strict=True)
        ],
        fixups=[each for own in fixups for each in own],
        entries=[
            abi.ShuffleEntryRecord(each.address - base, each.target - base, each.unit)
            for each in entries
        ],
        shortcuts=shortcuts,
        returns=[address - base for function in homes for address in function.returns],
        text_start=start - base,
        text_file_offset=offset,
        text=bytes(text),
    )
