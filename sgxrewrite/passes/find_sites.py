"""Picks the candidates that really are instructions."""

from __future__ import annotations

from typing import NamedTuple

from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.find_candidates import WRGSBASE, Candidate
from sgxrewrite.passes.instructions import Instruction


class Site(NamedTuple):
    kind: str
    instruction: Instruction
    has_prefix: bool


def find_sites(disassembly: Disassembly, candidates: list[Candidate]) -> list[Site]:
    sites = []
    for each in candidates:
        instruction = disassembly.ending_at(each.end)
        if instruction and instruction.mnemonic == each.kind != WRGSBASE:
            sites.append(Site(each.kind, instruction, instruction.address != each.address))
    return sites


def may_claim_gs(disassembly: Disassembly, candidates: list[Candidate]) -> bool:
    """In doubt, yes: a false alarm only costs the slower gate."""
    for each in candidates:
        if each.kind == WRGSBASE and disassembly.code_map.region_at(each.address):
            instruction = disassembly.holding(each.address)
            if instruction is None or instruction.mnemonic == WRGSBASE:
                return True
    return False
