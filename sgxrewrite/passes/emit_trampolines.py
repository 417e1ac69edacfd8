"""Turns plans into bytes: the patches, the trampolines, and the map from these to the original."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes import templates
from sgxrewrite.passes.find_candidates import SITE_KINDS
from sgxrewrite.passes.plan_patches import Plan
from sgxrewrite.passes.result import TRAP
from sgxrewrite.support import abi

GATE_POINTER_SIZE = abi.WORD.size
INT3 = b"\xcc"


class Patch(NamedTuple):
    address: int
    code: bytes
    stands_for: int  # the original instruction that a thread stopped here is about to run


@dataclass
class Edits:
    """All addresses are the object's own."""

    trampolines_address: int
    # The area starts with one gate pointer for each kind of site. The runtime fills them in.
    trampolines: bytearray = field(
        default_factory=lambda: bytearray(GATE_POINTER_SIZE * abi.SITE_KIND_COUNT)
    )
    patches: list[Patch] = field(default_factory=list)
    address_map: list[tuple[int, int]] = field(default_factory=list)  # trampoline, original


def emit_trampolines(elf: Elf, plans: list[Plan]) -> Edits:
    edits = Edits(elf.image_end)
    for plan in plans:
        if plan.tactic != TRAP:
            trampoline = _emit_trampoline(plan, edits)
            edits.patches += _patches(plan, trampoline)
    edits.patches.sort()
    return edits


def _emit_trampoline(plan: Plan, edits: Edits) -> int:
    *displaced, site = plan.window
    start = edits.trampolines_address + len(edits.trampolines)
    # The first round only finds the sizes, so that a branch inside the window can stay inside.
    copies: dict[int, int] = {}
    for _round in range(2):
        code = b""
        for each in displaced:
            copies[each.address] = start + len(code)
            target = None if each.branch_target is None else copies.get(each.branch_target)
            copy = templates.copy_instruction(each, copies[each.address], target)
            assert copy is not None
            code += copy
        copies[site.address] = start + len(code)

    register = "rcx" if plan.site.kind == "syscall" else "rdx"
    gate_pointer = edits.trampolines_address + GATE_POINTER_SIZE * SITE_KINDS[plan.site.kind]
    edits.trampolines += code + templates.enter_gate(
        copies[site.address], register, site.end, gate_pointer
    )
    edits.address_map += [(copy, original) for original, copy in copies.items()]
    return start


def _patches(plan: Plan, trampoline: int) -> list[Patch]:
    first = plan.window[0]
    places = (first.address, *plan.hops)
    jumps = [templates.short_jump(place, following) for place, following in pairwise(places)]
    jumps.append(templates.jump(places[-1], trampoline))
    jumps[0] = jumps[0].ljust(first.size, INT3)
    return [Patch(place, jump, first.address) for place, jump in zip(places, jumps, strict=True)]
