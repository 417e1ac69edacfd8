"""Chooses how each site reaches its trampoline.

A plan replaces one instruction with a jump and leaves every other where it is, the site too. So a
jump that nobody foresaw into the middle of a window runs the original code, which traps: slow,
never wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sgxrewrite.elf.reader import PF_W
from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.find_functions import SIGNAL_RESTORER
from sgxrewrite.passes.find_sites import Site
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.place_jumps import Entrance, Room, is_movable, is_replaceable

WINDOW_LIMIT = 16
# Every distance must fit 32 signed bits, with room left for the trampolines themselves.
OBJECT_SIZE_LIMIT = (1 << 31) - (1 << 26)
NO_ROOM = "no long instruction before it and no padding near it"

Window = tuple[Instruction, ...]  # the displaced instructions, then the site
Tactic = Callable[[Instruction], Entrance | None]


class Plan(NamedTuple):
    site: Site
    window: Window = ()
    entrance: Entrance | None = None  # at the window's start
    reason: str = ""  # why there is none


def plan_patches(flow: ControlFlow, room: Room, sites: list[Site]) -> list[Plan]:
    plans = {site: _plan(flow, site, (room.overwrite,), whole=True) for site in sites}
    # Padding is scarce, so it goes only to the sites that are left.
    for site, plan in plans.items():
        if not plan.entrance:
            plan = _plan(flow, site, (room.jump_to_padding,), whole=True)
        if not plan.entrance:
            plan = _plan(flow, site, (room.overwrite, room.jump_to_padding), whole=False)
        plans[site] = plan
    return list(plans.values())


def _plan(flow: ControlFlow, site: Site, tactics: tuple[Tactic, ...], whole: bool) -> Plan:
    """The first tactic that works. With `whole`, no known jump may enter its window."""
    if obstacle := _obstacle(flow, site):
        return Plan(site, reason=obstacle)
    for tactic in tactics:
        for window in _windows(flow, site):
            if not (whole and _is_entered(flow, window)) and (entrance := tactic(window[0])):
                return Plan(site, window, entrance)
    return Plan(site, reason=NO_ROOM)


def _obstacle(flow: ControlFlow, site: Site) -> str | None:
    elf, instruction = flow.elf, site.instruction
    load = elf.load_at(instruction.address)
    assert load is not None
    if not site.is_proven:
        return "nothing shows that control gets to it, so it may be data"
    if site.has_prefix:
        return "it has a prefix"
    if elf.linkage.has_text_relocations or load.flags & PF_W:
        return "its code is written to at run time"
    if max(elf.image_end - elf.image_start, len(elf.data)) > OBJECT_SIZE_LIMIT:
        return "the object is too large for a jump to span"
    restorer = instruction.end - len(SIGNAL_RESTORER)
    is_restorer = elf.read(restorer, len(SIGNAL_RESTORER)) == SIGNAL_RESTORER
    if is_restorer and restorer not in flow.code_map.described_restorers:
        return "a signal restorer, which unwinders know only by its bytes"
    return None


def _windows(flow: ControlFlow, site: Site) -> Iterator[Window]:
    """Ever longer runs of instructions that lead straight to the site."""
    window: Window = (site.instruction,)
    yield window
    while len(window) <= WINDOW_LIMIT:
        earlier = flow.ending_at(window[0].address)
        if not earlier or earlier.mnemonic == "jmp" or not is_movable(earlier, flow.elf.image_end):
            return
        window = (earlier, *window)
        if is_replaceable(earlier):
            yield window


def _is_entered(flow: ControlFlow, window: Window) -> bool:
    """Whether a known jump from outside the window lands after its first instruction."""
    inside = {each.address for each in window}
    return any(flow.jumps_to(each.address) - inside for each in window[1:])
