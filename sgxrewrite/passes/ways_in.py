"""Deals with the known ways to a site that go round its patch, such as a loop's jump back.

From the site, each way is followed backwards and copied, until an instruction has room for a jump
to its copy. A loop without any room is copied whole, and entered only from before it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import chain

from sgxrewrite.elf.reader import page_down
from sgxrewrite.passes.control_flow import UNKNOWN_SOURCE, ControlFlow
from sgxrewrite.passes.detours import Detours
from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.find_candidates import SITE_KINDS
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.place_jumps import Room, is_movable, is_replaceable
from sgxrewrite.passes.plan_patches import NO_ROOM, Plan
from sgxrewrite.passes.result import TRAP, SiteReport

# How many instructions are tried for one site.
SEARCH_LIMIT = 128


def patch_ways_in(flow: ControlFlow, room: Room, plans: list[Plan]) -> Detours:
    detours = Detours()
    for plan in plans:
        if plan.entrance:
            detours.copied.update((each.address, each) for each in plan.window)
            detours.entrances[plan.window[0].address] = plan.entrance
    search = _Search(flow, room, detours, plans)
    for plan in plans:
        if plan.entrance:
            search.cover(plan.site.instruction)
    return Detours({it: detours.copied[it] for it in detours.reached()}, detours.entrances)


def report_sites(
    flow: ControlFlow, disassembly: Disassembly, plans: list[Plan], detours: Detours
) -> Iterator[SiteReport]:
    reached = detours.reached()
    for plan in plans:
        kind, site = plan.site.kind, plan.site.instruction
        # A site without room of its own has a copy if it lies on a way to another.
        if entrance := plan.entrance or reached.get(site.address):
            doubts = _doubtful_ways(flow, disassembly, detours, site)
            reason = next(chain(_open_ways(flow, detours, site), doubts), "")
            yield SiteReport(kind, site.address, entrance.tactic, reason)
        else:
            yield SiteReport(kind, site.address, TRAP, plan.reason)


class _Search:
    def __init__(self, flow: ControlFlow, room: Room, detours: Detours, plans: list[Plan]) -> None:
        self._flow = flow
        self._room = room
        self._detours = detours
        self._plans = {plan.site.instruction.address: plan for plan in plans}

    def cover(self, site: Instruction) -> None:
        pending, seen = deque([site]), {site}
        while pending and len(seen) <= SEARCH_LIMIT:
            each = pending.popleft()
            if not self._copy_if_needed(each) or self._add_entrance(each):
                continue
            for source in self._flow.leading_to(each.address):
                if source not in seen and page_down(source.address) == page_down(each.address):
                    seen.add(source)
                    pending.append(source)

    def _copy_if_needed(self, instruction: Instruction) -> bool:
        """Whether it now has a copy, and control may still get to its original."""
        if instruction.address in self._detours.copied:
            return any(_open_ways(self._flow, self._detours, instruction))
        if can_copy := self._can_copy(instruction):
            self._detours.copied[instruction.address] = instruction
        return can_copy

    def _add_entrance(self, instruction: Instruction) -> bool:
        if not is_replaceable(instruction):
            return False
        entrance = self._room.overwrite(instruction) or self._room.jump_to_padding(instruction)
        if entrance:
            self._detours.entrances[instruction.address] = entrance
        return entrance is not None

    def _can_copy(self, instruction: Instruction) -> bool:
        end = instruction.end
        if self._flow.ending_at(end) is not instruction:
            return False
        if instruction.mnemonic != "jmp" and page_down(end) != page_down(instruction.address):
            return False
        if plan := self._plans.get(instruction.address):
            return plan.reason == NO_ROOM
        # The address map would name the site for the jump back, and `verify` take it as patched.
        if instruction.mnemonic != "jmp" and end in self._plans and end not in self._detours.copied:
            return False
        return is_movable(instruction, self._flow.elf.image_end)


def _unpatched_run_up(flow: ControlFlow, detours: Detours, goal: Instruction) -> Iterator[int]:
    """The copied instructions whose originals lead to the goal's, and meet no entrance."""
    pending, seen = [goal.address], {goal.address}
    for address in pending:
        if address in detours.entrances:
            continue
        yield address
        for source in flow.leading_to(address):
            if source.address in detours.copied and source.address not in seen:
                seen.add(source.address)
                pending.append(source.address)


def _open_ways(flow: ControlFlow, detours: Detours, goal: Instruction) -> Iterator[str]:
    """Says how proven code still gets to the goal's original, the nearest way first."""
    for address in _unpatched_run_up(flow, detours, goal):
        if UNKNOWN_SOURCE in flow.jumps_to(address):
            yield f"a function starts at {address:#x}, past every patch"
        for source in flow.leading_to(address):
            is_taken = source.branch_target == address
            if source.address not in detours.copied or (
                is_taken and not detours.branches_to_copy(source)
            ):
                yield _describe_way(source, address)


def _describe_way(source: Instruction, target: int) -> str:
    place = f"at {source.address:#x}"
    if source.mnemonic == "call" and source.end == target:
        return f"the call {place} returns to {target:#x}, past every patch"
    if source.mnemonic == "jmp" and source.branch_target is None:
        return f"the computed jump {place} leads to {target:#x}, past every patch"
    way = f"the `{source.mnemonic}` {place} leads to {target:#x}"
    if page_down(source.address) != page_down(target):
        return f"{way} from another page"
    if source.mnemonic in SITE_KINDS or is_movable(source, target):
        return f"{way}, and no patch fits on that way"
    return f"{way}, and cannot be copied"


def _doubtful_ways(
    flow: ControlFlow, disassembly: Disassembly, detours: Detours, site: Instruction
) -> Iterator[str]:
    """What is no evidence for a patch is still worth telling."""
    for address in _unpatched_run_up(flow, detours, site):
        if sources := disassembly.jumps_to(address) - flow.jumps_to(address):
            yield f"unproven code at {min(sources):#x} may jump to {address:#x}, past every patch"
        if flow.may_be_data(range(address, address + 1)):
            yield f"a pointer may lead to {address:#x}, past every patch"
