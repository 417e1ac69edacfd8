"""Looks for the ways by which control gets to the candidates, decoding as little as it can."""

from __future__ import annotations

from collections.abc import Iterator

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blocks import REGION_LIMIT
from sgxrewrite.passes.control_flow import FAR_BRANCH_SIZE, SEARCH_LIMIT, ControlFlow
from sgxrewrite.passes.find_candidates import Candidate
from sgxrewrite.passes.find_functions import CodeMap, Region
from sgxrewrite.passes.instructions import LONGEST_INSTRUCTION, TERMINATORS, instruction_ends
from sgxrewrite.passes.operands import Immediate, Register

# How glibc's `_start` begins. It passes `main` to the function that it then calls.
GLIBC_START = bytes.fromhex("31ed4989d15e4889e2")
FIRST_ARGUMENT = (Register("rdi"), Register("edi"))
# A decoder that starts anywhere in code falls into step within a few instructions.
RUN_UP = 128
SHORT_REACH = 128
# Each search for a region's callers reads all of the object's code.
CALLER_SEARCH_LIMIT = 256


def find_code(elf: Elf, code_map: CodeMap, candidates: list[Candidate]) -> ControlFlow:
    flow = ControlFlow(elf, code_map)
    for each in candidates:
        flow.enter(code_map.region_at(each.address))
    candidates = [each for each in _unreached(flow, candidates) if _is_promising(flow, each)]
    for each in candidates:
        if region := code_map.region_at(each.address):
            _enter_neighbours(flow, region)
    if _unreached(flow, candidates):
        flow.follow(_start_and_main(flow))
        gaps = _follow_callers(flow, candidates)
        undescribed = [each for each in candidates if each.address not in code_map.unwound]
        _follow_callbacks(flow, gaps, undescribed)
    return flow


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


def _follow_callers(flow: ControlFlow, candidates: list[Candidate]) -> list[Region]:
    """Enter each region that seems to branch to unproven bytes near a candidate, and so on back.

    Returns the gaps among those that it searched.
    """
    region_at = flow.code_map.region_at
    pending = [region_at(each.address) for each in _unreached(flow, candidates)]
    searched: dict[Region, None] = {}
    while pending and len(searched) < CALLER_SEARCH_LIMIT and _unreached(flow, candidates):
        region = pending.pop()
        if region is None or region in searched or region.end - region.start > REGION_LIMIT:
            continue
        searched[region] = None
        for target, source in flow.references.branches_to(range(region.start, region.end)):
            if target not in flow.proven:
                flow.enter(home := region_at(source))
                if home and not home.is_function and not flow.overlapping(source, source + 1):
                    pending.insert(0, home)
    return [each for each in searched if not each.is_function]


def _follow_callbacks(flow: ControlFlow, gaps: list[Region], candidates: list[Candidate]) -> None:
    """Prove the functions that a library without unwind tables calls only through pointers.

    musl's streams work so. Neither a pointer nor bytes that decode show that something is code.
    The evidence is a call that the linker resolved, to proven code of the same library.
    """
    spans = (range(gap.start, gap.end) for gap in gaps)
    targets = {target for span in spans for target, _ in flow.references.pointers_to(span)}
    proven_before = 0
    while proven_before < len(flow.proven) and (candidates := _unreached(flow, candidates)):
        proven_before = len(flow.proven)
        # The nearest go first, since the search ends when the last candidate is reached.
        for start in sorted(targets, key=lambda it: (abs(it - candidates[0].address), it)):
            if start not in flow.proven and _is_callback(flow, start):
                flow.follow([start])
                if not _unreached(flow, candidates):
                    return


def _is_callback(flow: ControlFlow, start: int) -> bool:
    pointers = flow.references.pointers_to(range(start, start + 1))
    if any(source in flow.code_map.unwound for _, source in pointers):
        return False
    if flow.overlapping(start, start + 1) or flow.references.is_loaded(range(start, start + 1)):
        return False
    return _calls_its_library(flow, start) and _follows_code(flow, start)


def _calls_its_library(flow: ControlFlow, start: int) -> bool:
    pending = [start]
    seen: set[int] = set()
    while pending and len(seen) < SEARCH_LIMIT:
        if (address := pending.pop()) in seen:
            continue
        seen.add(address)
        if not (block := flow.blocks.at(address)):
            return False
        last = block[-1]
        if (target := last.branch_target) is not None:
            is_far = last.size >= FAR_BRANCH_SIZE and target not in flow.code_map.unwound
            if is_far and flow.starting_at(target) and flow.jumps_to(target):
                return True
            if last.mnemonic != "call":
                pending.append(target)
        if last.mnemonic not in TERMINATORS:
            pending.append(last.end)
    return False


def _follows_code(flow: ControlFlow, start: int) -> bool:
    """Whether decoding on from the last proven code arrives here, between two functions."""
    region = flow.code_map.region_at(start)
    assert region is not None
    lower = (each for each in range(start - 1, region.start, -1) if each in flow.proven)
    address, mnemonic = next(lower, region.start), "nop"
    while address < start and (each := flow.blocks.instruction_at(address)):
        address, mnemonic = each.end, each.mnemonic
    return address == start and mnemonic in (*TERMINATORS, "nop", "call")
