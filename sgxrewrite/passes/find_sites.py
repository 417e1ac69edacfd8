"""Picks the candidates that really are instructions."""

from __future__ import annotations

from typing import NamedTuple

from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.find_candidates import WRGSBASE, Candidate
from sgxrewrite.passes.instructions import Instruction


class Site(NamedTuple):
    kind: str
    instruction: Instruction
    has_prefix: bool
    is_proven: bool


def find_sites(
    flow: ControlFlow, disassembly: Disassembly, candidates: list[Candidate]
) -> list[Site]:
    """The proven ones, and for the report also the others where a region reads as code."""
    regions_with_code = set(map(flow.code_map.region_at, flow.proven))
    sites = []
    for each in candidates:
        instruction = proven = flow.ending_at(each.end)
        if proven is None and flow.code_map.region_at(each.address) in regions_with_code:
            instruction = disassembly.holding(each.address)
        if instruction and instruction.end == each.end and instruction.mnemonic == each.kind:
            has_prefix = instruction.address != each.address
            sites.append(Site(each.kind, instruction, has_prefix, proven is not None))
    return sites


def may_claim_gs(flow: ControlFlow, disassembly: Disassembly, candidates: list[Candidate]) -> bool:
    """Whether the object may run WRGSBASE. A wrong yes only selects the slower gate."""
    for each in candidates:
        if each.kind == WRGSBASE and (region := flow.code_map.region_at(each.address)):
            flow.enter(region)
            holders = flow.overlapping(each.address, each.address + 1)
            if not holders and (swept := disassembly.holding(each.address)):
                holders = [swept]
            if not holders or any(holder.mnemonic == WRGSBASE for holder in holders):
                return True
    return False
