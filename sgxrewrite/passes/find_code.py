"""Looks for the ways by which control gets to the candidates, decoding as little as it can."""

from __future__ import annotations

from collections.abc import Iterator

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blocks import REGION_LIMIT
from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.find_candidates import Candidate
from sgxrewrite.passes.find_functions import CodeMap, Region
from sgxrewrite.passes.find_musl import follow_musl
from sgxrewrite.passes.instructions import LONGEST_INSTRUCTION, instruction_ends
from sgxrewrite.passes.operands import Immediate, Register

# How glibc's `_start` begins. It passes `main` to the function that it then calls.
GLIBC_START = bytes.fromhex("31ed4989d15e4889e2")
FIRST_ARGUMENT = (Register("rdi"), Register("edi"))
# A decoder that starts anywhere in code falls into step within a few instructions.
RUN_UP = 128
SHORT_REACH = 128
CALLER_SEARCH_LIMIT = 256


def find_code(elf: Elf, code_map: CodeMap, candidates: list[Candidate]) -> ControlFlow:
    flow = ControlFlow(elf, code_map)
    for each in candidates:
        flow.enter(code_map.region_at(each.address))
    homes = {code_map.region_at(each.address) for each in candidates}
    candidates = [each for each in _unreached(flow, candidates) if _is_promising(flow, each)]
    for each in candidates:
        if region := code_map.region_at(each.address):
            _enter_neighbours(flow, region)
    if _unreached(flow, candidates):
        flow.follow(_start_and_main(flow))
        _follow_callers(flow, candidates)
        follow_musl(flow, _unreached(flow, candidates))
    _enter_cold_parts(flow, homes)
    return flow


def _enter_cold_parts(flow: ControlFlow, regions: set[Region | None]) -> None:
    """A compiler makes rare paths a function of their own, which may jump back next to a site."""
    for each in list(flow.proven.values()):
        is_jump = each.branch_target is not None and each.mnemonic != "call"
        if is_jump and flow.code_map.region_at(each.address) in regions:
            flow.enter(flow.code_map.region_at(each.branch_target or 0))


def _unreached(flow: ControlFlow, candidates: list[Candidate]) -> list[Candidate]:
    return [each for each in candidates if not flow.overlapping(each.address, each.address + 1)]


def _is_promising(flow: ControlFlow, candidate: Candidate) -> bool:
    """Whether it is worth a search: most are in a table or within another instruction."""
    region = flow.code_map.region_at(candidate.address)
    if region is None or not flow.blocks.at(candidate.address):
        return False
    start = max(region.start, candidate.address - RUN_UP)
    ends = instruction_ends(
        flow.elf.read(start, candidate.end + LONGEST_INSTRUCTION - start), start
    )
    return candidate.end > max(ends, default=0) or ends.get(candidate.end) == candidate.kind


def _enter_neighbours(flow: ControlFlow, region: Region) -> None:
    """Control may come by a short jump, or run in: glibc ends `clone`'s FDE before its syscall."""
    for offset in range(SHORT_REACH):
        flow.enter(flow.code_map.region_at(region.start - 1 - offset))
        flow.enter(flow.code_map.region_at(region.end + offset))


def _start_and_main(flow: ControlFlow) -> Iterator[int]:
    yield (entry := flow.elf.header.entry)
    block = flow.blocks.at(entry)
    if GLIBC_START in b"".join(each.code for each in block):
        for each in block:
            if each.mnemonic in ("lea", "mov") and each.operands[0] in FIRST_ARGUMENT:
                source = each.operands[1]
                if isinstance(source, Immediate):
                    yield source.value
                elif each.mnemonic == "lea" and each.rip_target is not None:
                    yield each.rip_target


def _follow_callers(flow: ControlFlow, candidates: list[Candidate]) -> None:
    """Enter each region that seems to branch to unproven bytes near a candidate, and so on back."""
    region_at = flow.code_map.region_at
    regions = (region_at(each.address) for each in reversed(_unreached(flow, candidates)))
    pending = dict.fromkeys(filter(None, regions))  # a queue that holds each once
    searched: set[Region] = set()
    while pending and len(searched) < CALLER_SEARCH_LIMIT:
        if not (candidates := _unreached(flow, candidates)):
            break
        del pending[region := next(iter(pending))]
        if region.end - region.start > REGION_LIMIT:
            continue
        searched.add(region)
        for target, source in flow.references.branches_to(range(region.start, region.end)):
            if target not in flow.proven:
                flow.enter(home := region_at(source))
                is_new_gap = home is not None and not home.is_function and home not in searched
                if home and is_new_gap and not flow.overlapping(source, source + 1):
                    pending[home] = None
