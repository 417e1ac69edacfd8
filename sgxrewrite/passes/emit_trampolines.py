"""Turns detours into bytes: the patches, the trampolines, and their map to the original."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes import templates
from sgxrewrite.passes.detours import Detours
from sgxrewrite.passes.find_candidates import SITE_KINDS
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.place_jumps import Entrance
from sgxrewrite.support import abi

GATE_POINTER_SIZE = abi.WORD.size
INT3 = b"\xcc"
# Two that the site overwrites anyway. The second asks the gate to return to a copy.
GATE_REGISTERS = {
    "syscall": ("rcx", "r11"),
    "cpuid": ("rdx", "rbx"),
    "rdtsc": ("rdx", "rax"),
    "rdtscp": ("rdx", "rax"),
}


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

    def start_copy(self, original: int) -> int:
        """The address of the next bytes of the trampolines, which will stand for `original`."""
        address = self.trampolines_address + len(self.trampolines)
        self.address_map.append((address, original))
        return address


def emit_trampolines(elf: Elf, detours: Detours) -> Edits:
    copies: dict[int, int] = {}
    # The first round only finds the sizes, so that a branch can lead to a later copy.
    for _round in range(2):
        edits = Edits(elf.image_end)
        for _, instruction in sorted(detours.copied.items()):
            _emit_copy(instruction, detours, copies, edits)
        copies = {original: copy for copy, original in edits.address_map}
    for address, entrance in detours.entrances.items():
        edits.patches += _patches(entrance, copies[address])
    edits.patches.sort()
    return edits


def _emit_copy(each: Instruction, detours: Detours, copies: dict[int, int], edits: Edits) -> None:
    start, runs_on = edits.start_copy(each.address), detours.runs_on_in_copy(each)
    if each.mnemonic in SITE_KINDS:
        pointer = edits.trampolines_address + GATE_POINTER_SIZE * SITE_KINDS[each.mnemonic]
        registers = GATE_REGISTERS[each.mnemonic][: 2 if runs_on else 1]
        edits.trampolines += templates.enter_gate(start, registers, each.end, pointer)
        return
    if hook := detours.hooks.get(each.address):
        pointer = edits.trampolines_address + GATE_POINTER_SIZE * abi.SITE_SYSCALL
        edits.trampolines += templates.call_hook(start, *hook, pointer)
        start = edits.trampolines_address + len(edits.trampolines)
    target = each.branch_target
    if target is not None and detours.branches_to_copy(each):
        target = copies.get(target)
    copy = templates.copy_instruction(each, start, target)
    assert copy is not None
    edits.trampolines += copy
    if not runs_on and each.mnemonic != "jmp":
        edits.trampolines += templates.jump(edits.start_copy(each.end), each.end)


def _patches(entrance: Entrance, trampoline: int) -> list[Patch]:
    first = entrance.replaced
    places = (first.address, *entrance.hops)
    jumps = [templates.short_jump(place, following) for place, following in pairwise(places)]
    jumps.append(templates.jump(places[-1], trampoline))
    jumps[0] = jumps[0].ljust(first.size, INT3)
    return [Patch(place, jump, first.address) for place, jump in zip(places, jumps, strict=True)]
