"""The stored form of a plan, as abi/shuffle.h defines it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from sgxrewrite.elf.reader import page_down, page_up
from sgxrewrite.support import abi

RETURN_ADDRESS = struct.Struct("<I")


@dataclass(frozen=True)
class Plan:
    """Addresses count from the header's `image_start`, as they do in the blob."""

    units: list[abi.ShuffleUnitRecord]
    fixups: list[abi.ShuffleFixupRecord]
    entries: list[abi.ShuffleEntryRecord]
    shortcuts: list[abi.ShuffleShortcutRecord]
    returns: list[int]
    text_start: int
    text_file_offset: int
    text: bytes


def header_of(blob: bytes) -> abi.RewriteHeaderRecord:
    return abi.RewriteHeaderRecord._make(abi.REWRITE_HEADER.unpack_from(blob))


def encode_plan(plan: Plan) -> bytes:
    pointers = [each.pointer for each in plan.shortcuts]
    header = abi.ShufflePlanRecord(
        unit_count=len(plan.units),
        fixup_count=len(plan.fixups),
        entry_count=len(plan.entries),
        shortcut_count=len(plan.shortcuts),
        return_count=len(plan.returns),
        text_start=plan.text_start,
        text_size=len(plan.text),
        text_file_offset=plan.text_file_offset,
        pointers_start=page_down(min(pointers, default=0)),
        pointers_end=page_up(max(pointers, default=0) + abi.WORD.size),
    )
    parts = [abi.SHUFFLE_PLAN.pack(*header)]
    parts += (abi.SHUFFLE_UNIT.pack(*each) for each in plan.units)
    parts += (abi.SHUFFLE_FIXUP.pack(*each) for each in plan.fixups)
    parts += (abi.SHUFFLE_ENTRY.pack(*each) for each in plan.entries)
    parts += (abi.SHUFFLE_SHORTCUT.pack(*each) for each in plan.shortcuts)
    parts += map(RETURN_ADDRESS.pack, plan.returns)
    return b"".join(parts) + plan.text


def decode_plan(blob: bytes) -> Plan | None:
    """The plan of a whole rewrite's blob, if it has one."""
    if not blob or not (rewrite := header_of(blob)).room:
        return None
    position = (
        abi.REWRITE_HEADER.size
        + rewrite.patch_count * abi.REWRITE_PATCH.size
        + rewrite.map_count * abi.REWRITE_MAP.size
        + rewrite.trampolines_size
    )

    def table(layout: struct.Struct, count: int) -> Iterator[tuple[int, ...]]:
        nonlocal position
        start, position = position, position + count * layout.size
        return layout.iter_unpack(blob[start:position])

    [header] = map(abi.ShufflePlanRecord._make, table(abi.SHUFFLE_PLAN, 1))
    return Plan(
        list(map(abi.ShuffleUnitRecord._make, table(abi.SHUFFLE_UNIT, header.unit_count))),
        list(map(abi.ShuffleFixupRecord._make, table(abi.SHUFFLE_FIXUP, header.fixup_count))),
        list(map(abi.ShuffleEntryRecord._make, table(abi.SHUFFLE_ENTRY, header.entry_count))),
        [
            abi.ShuffleShortcutRecord(*it)
            for it in table(abi.SHUFFLE_SHORTCUT, header.shortcut_count)
        ],
        [address for [address] in table(RETURN_ADDRESS, header.return_count)],
        header.text_start,
        header.text_file_offset,
        blob[position : position + header.text_size],
    )
