"""Fills the old bodies with traps, and puts a jump at each entry that has room for one."""

from __future__ import annotations

import struct
from itertools import pairwise
from typing import NamedTuple

from sgxrewrite.passes.shuffle.units import Unit
from sgxrewrite.support import abi

SLOT_JUMP, SHORT_JUMP = struct.Struct("<2si"), struct.Struct("<Bb")
SLOT_JUMP_OPCODE, SHORT_JUMP_OPCODE = b"\xff\x25", 0xEB
SHORT_REACH = 128
# push, pop, nop, cwde, cdq, leave and ret: one byte each, and they do the same wherever they lie.
MAY_STAY = frozenset({*range(0x50, 0x60), 0x90, 0x98, 0x99, 0xC9, 0xC3})
RETURN = 0xC3
FREE, TAKEN = b"\1", b"\0"


class Entry(NamedTuple):
    address: int
    target: int
    unit: int
    has_slot_jump: bool = False
    relay: int = 0  # the entry that its short jump leads to


def place_entries(units: list[Unit], addresses: list[list[int]]) -> list[Entry]:
    """`addresses` are each unit's own, sorted. A unit may grow into the padding behind it."""
    base = units[0].start
    free = bytearray(units[-1].functions[-1].padded_end - base)
    entries: list[Entry] = []
    cramped: list[Entry] = []
    for index, (unit, own) in enumerate(zip(units, addresses, strict=True)):
        unit.end = max(unit.end, min(own[-1] + SLOT_JUMP.size, unit.functions[-1].padded_end))
        free[unit.start - base : unit.end - base] = FREE * (unit.end - unit.start)
        for address, following in pairwise([*own, unit.end]):
            size = next(
                it for it in (SLOT_JUMP.size, SHORT_JUMP.size, 1) if it <= following - address
            )
            free[address - base : address - base + size] = TAKEN * size
            entry = Entry(address, address, index, has_slot_jump=size == SLOT_JUMP.size)
            (cramped if size == SHORT_JUMP.size else entries).append(entry)
    for entry in cramped:
        # Every unit starts with an entry, so a free run never leaves its unit.
        after = entry.address + SHORT_JUMP.size - base
        reach = (max(after - SHORT_REACH, 0), after + SHORT_REACH - 1 + SLOT_JUMP.size)
        if (place := free.find(FREE * SLOT_JUMP.size, *reach)) < 0:
            entries.append(entry)
            continue
        free[place : place + SLOT_JUMP.size] = TAKEN * SLOT_JUMP.size
        entries.append(entry._replace(relay=base + place))
        entries.append(entry._replace(address=base + place, has_slot_jump=True))
    return sorted(entries)


def write_old_bodies(
    text: bytearray, start: int, units: list[Unit], entries: list[Entry], slots: int
) -> None:
    """`text` holds the original bytes from the address `start`."""
    original, addresses = (
        bytes(text),
        {each.address for each in entries if each.address == each.target},
    )
    for unit in units:
        size = unit.end - unit.start
        text[unit.start - start : unit.end - start] = bytes([abi.SHUFFLE_TRAP]) * size
    for index, entry in enumerate(entries):
        if entry.has_slot_jump:
            distance = slots + index * abi.WORD.size - (entry.address + SLOT_JUMP.size)
            SLOT_JUMP.pack_into(text, entry.address - start, SLOT_JUMP_OPCODE, distance)
        elif entry.relay:
            distance = entry.relay - (entry.address + SHORT_JUMP.size)
            SHORT_JUMP.pack_into(text, entry.address - start, SHORT_JUMP_OPCODE, distance)
        elif (byte := original[entry.address - start]) == RETURN or (
            byte in MAY_STAY and entry.address + 1 in addresses
        ):
            text[entry.address - start] = byte  # a trap would take a thousand times as long
