"""Chooses how each site reaches its trampoline.

A plan replaces one instruction with a jump and leaves every other where it is, the site too. So a
jump that nobody foresaw into the middle of a window runs the original code, which traps: slow,
never wrong.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from sgxrewrite.elf.reader import PF_W, page_down
from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.disassemble import LOCK_PREFIX, Disassembly
from sgxrewrite.passes.find_candidates import SITE_KINDS
from sgxrewrite.passes.find_functions import SIGNAL_RESTORER
from sgxrewrite.passes.find_padding import find_padding
from sgxrewrite.passes.find_sites import Site
from sgxrewrite.passes.instructions import (
    BRANCHES,
    CONDITIONAL_JUMPS,
    TERMINATORS,
    Instruction,
)
from sgxrewrite.passes.operands import Register, counts_from_eip
from sgxrewrite.passes.result import OVERWRITE, PADDING, TRAP
from sgxrewrite.passes.templates import copy_instruction

JUMP_SIZE, SHORT_JUMP_SIZE = 5, 2
# Short jumps from padding to padding, where the first is too small for the long jump.
RELAY_LIMIT = 3
WINDOW_LIMIT = 16
MOVE_TO_SEGMENT = 0x8E  # an opcode
# Every distance must fit 32 signed bits, with room left for the trampolines themselves.
OBJECT_SIZE_LIMIT = (1 << 31) - (1 << 26)
# A copy of one of these would show its own address, or reach the kernel.
UNMOVABLE = frozenset(
    {*(BRANCHES - CONDITIONAL_JUMPS), *TERMINATORS, *SITE_KINDS}
    | {"int", "sysenter", "popf", "popfq", "enclu", "endbr64"}
)

Window = tuple[Instruction, ...]  # the displaced instructions, then the site


class Plan(NamedTuple):
    site: Site
    tactic: str
    window: Window = ()
    hops: tuple[int, ...] = ()  # the jumps in padding: any short ones, then the long one
    reason: str = ""  # why the site traps, always or on some paths


def plan_patches(flow: ControlFlow, disassembly: Disassembly, sites: list[Site]) -> list[Plan]:
    planner = Planner(flow, disassembly)
    plans = {site: planner.plan(site, (planner.overwrite,), whole=True) for site in sites}
    # Padding is scarce, so it goes only to the sites that are left.
    for site, plan in plans.items():
        if plan.tactic == TRAP:
            plan = planner.plan(site, (planner.jump_to_padding,), whole=True)
        if plan.tactic == TRAP:
            plan = planner.plan(site, (planner.overwrite, planner.jump_to_padding), whole=False)
        plans[site] = plan
    return list(plans.values())


Tactic = Callable[[Site, Window], Plan | None]


class Planner:
    def __init__(self, flow: ControlFlow, disassembly: Disassembly) -> None:
        self._flow = flow
        self._disassembly = disassembly
        self._elf = flow.elf
        self._taken: set[int] = set()  # bytes that some plan writes

    def plan(self, site: Site, tactics: tuple[Tactic, ...], whole: bool) -> Plan:
        """The first tactic that works. With `whole`, no known jump may enter its window."""
        if obstacle := self._obstacle(site):
            return Plan(site, TRAP, reason=obstacle)
        for tactic in tactics:
            for window in self._windows(site):
                is_entered = self._is_entered(window)
                if not (whole and is_entered) and (plan := tactic(site, window)):
                    reason = "a known jump enters its window, and that path traps"
                    return plan._replace(reason=reason) if is_entered else plan
        return Plan(site, TRAP, reason="no long instruction before it and no padding near it")

    def overwrite(self, site: Site, window: Window) -> Plan | None:
        span = range(window[0].address, window[0].end)
        if len(span) < JUMP_SIZE or not self._are_free(span):
            return None
        self._take(span)
        return Plan(site, OVERWRITE, window)

    def jump_to_padding(self, site: Site, window: Window) -> Plan | None:
        first = window[0]
        if first.size < SHORT_JUMP_SIZE:
            return None
        routes = deque([[range(first.address, first.end)]])
        seen = set()
        while routes:
            route = routes.popleft()
            origin = route[-1].start + SHORT_JUMP_SIZE
            reach = range(origin - 128, origin + 128)
            for spare in find_padding(self._flow, self._disassembly, reach):
                if last := self._free_span(spare, reach, JUMP_SIZE, route):
                    self._take(*route, last)
                    return Plan(site, PADDING, window, tuple(it.start for it in (*route[1:], last)))
                relay = self._free_span(spare, reach, SHORT_JUMP_SIZE, route)
                if relay and relay not in seen and len(route) <= RELAY_LIMIT:
                    seen.add(relay)
                    routes.append([*route, relay])
        return None

    def _free_span(self, spare: range, reach: range, size: int, route: list[range]) -> range | None:
        starts = range(max(spare.start, reach.start), min(spare.stop - size + 1, reach.stop))
        spans = (range(start, start + size) for start in starts)
        return next((span for span in spans if self._are_free(*route, span)), None)

    def _are_free(self, *spans: range) -> bool:
        """Whether the spans are unused and in one page: the runtime patches each page by itself."""
        addresses = [*chain(*spans)]
        in_one_page = page_down(min(addresses)) == page_down(max(addresses))
        are_apart = len(set(addresses)) == len(addresses)
        if any(map(self._flow.references.is_loaded, spans)):
            return False
        return in_one_page and are_apart and self._taken.isdisjoint(addresses)

    def _take(self, *spans: range) -> None:
        self._taken.update(*spans)

    def _obstacle(self, site: Site) -> str | None:
        elf, instruction = self._elf, site.instruction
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
        if is_restorer and restorer not in self._flow.code_map.described_restorers:
            return "a signal restorer, which unwinders know only by its bytes"
        return None

    def _windows(self, site: Site) -> Iterator[Window]:
        """Ever longer runs of instructions that lead straight to the site."""
        window: Window = (site.instruction,)
        yield window
        while len(window) <= WINDOW_LIMIT:
            earlier = self._flow.ending_at(window[0].address)
            if earlier is None or not self._is_movable(earlier):
                return
            window = (earlier, *window)
            if self._can_start_window(earlier):
                yield window

    def _is_movable(self, instruction: Instruction) -> bool:
        if instruction.mnemonic in UNMOVABLE or counts_from_eip(instruction.code):
            return False
        # A move to SS holds off traps until the next instruction has run.
        if MOVE_TO_SEGMENT in instruction.code and instruction.operands[:1] == (Register("ss"),):
            return False
        return copy_instruction(instruction, self._elf.image_end) is not None

    def _can_start_window(self, instruction: Instruction) -> bool:
        # Code may jump over a LOCK prefix, and a no-op may be padding that never runs.
        is_locked = instruction.code[0] == LOCK_PREFIX
        return not is_locked and instruction.mnemonic != "nop"

    def _is_entered(self, window: Window) -> bool:
        """Whether a known jump from outside the window lands after its first instruction."""
        inside = {each.address for each in window}
        return any(self._flow.jumps_to(each.address) - inside for each in window[1:])
