"""Proves the functions of musl that only pointers or unproven code lead to, as with its streams.

musl has no unwind tables, so once it is stripped nothing names them. Neither a pointer nor bytes
that decode show that something is code: a program's table of machine code has both. The evidence is
the place. musl keeps no data among its code, and the linker puts that code behind the program's.
"""

from __future__ import annotations

import re

from sgxrewrite.passes.control_flow import FAR_BRANCH_SIZE, SEARCH_LIMIT, ControlFlow
from sgxrewrite.passes.find_candidates import Candidate
from sgxrewrite.passes.instructions import TERMINATORS
from sgxrewrite.passes.operands import Register

# xor rbp, rbp; mov rdi, rsp
MUSL_START = bytes.fromhex("4831ed4889e7")
# xor r9d, r9d: the start-up code's sixth argument to __libc_start_main.
LAST_ARGUMENT = bytes.fromhex("4531c9")
START_UP_SIZE = 1024
LONGEST_UNPROVEN_RUN = 1 << 13


def follow_musl(flow: ControlFlow, unreached: list[Candidate]) -> None:
    library = _code_of_musl(flow) or range(0)
    regions = {flow.code_map.region_at(it.address) for it in unreached if it.address in library}
    for region in sorted(filter(None, regions)):
        _follow_functions_in(flow, range(max(region.start, library.start), region.end))


def _follow_functions_in(flow: ControlFlow, span: range) -> None:
    pointers = flow.references.pointers_to(span)
    # Code with an unwind entry is the program's, which has no reason to name musl's callbacks.
    callbacks = {target for target, _ in pointers}
    callbacks -= {target for target, source in pointers if source in flow.code_map.unwound}
    called = {target for target, _ in flow.references.branches_to(span)}
    proven_before = 0
    while proven_before < len(flow.proven):
        proven_before = len(flow.proven)
        for start in sorted(callbacks | called):
            # A reference can be a chance match, and another library may be linked behind musl.
            if _may_start_code(flow, start) and (start in called or _calls_musl(flow, start)):
                flow.follow([start])


def _code_of_musl(flow: ControlFlow) -> range | None:
    """All of libc.so, or what a static program has from __libc_start_main to its section's end."""
    entry = flow.elf.header.entry
    start_up = flow.elf.read(entry, START_UP_SIZE)
    if flow.elf.linkage.interpreter or not start_up.startswith(MUSL_START):
        return None
    section, _ = flow.code_map.sections.around(entry)
    if flow.code_map.relocations.has_name(b"__libc_start_main"):
        return section
    for match in re.finditer(LAST_ARGUMENT, start_up):
        for last in flow.blocks.at(entry + match.start())[-1:]:
            start = last.branch_target or 0
            leads_up = last.mnemonic in ("call", "jmp") and start > last.address
            if leads_up and _widens_argc(flow, start):
                return range(start, section.stop)
    return None


def _widens_argc(flow: ControlFlow, start: int) -> bool:
    """__libc_start_main begins so, to find the environment behind the arguments."""
    widenings = (each for each in flow.blocks.at(start) if each.mnemonic == "movsxd")
    return any(each.operands[1] == Register("esi") for each in widenings)


def _may_start_code(flow: ControlFlow, start: int) -> bool:
    if flow.overlapping(start, start + 1) or flow.references.is_loaded(range(start, start + 1)):
        return False
    return _follows_code(flow, start)


def _calls_musl(flow: ControlFlow, start: int) -> bool:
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
            if last.mnemonic != "call" and target not in flow.code_map.unwound:
                pending.append(target)
        if last.mnemonic not in TERMINATORS:
            pending.append(last.end)
    return False


def _follows_code(flow: ControlFlow, start: int) -> bool:
    """Whether decoding on from the last proven code arrives here, between two functions."""
    region = flow.code_map.region_at(start)
    if region is None:
        return False
    below = range(start - 1, region.start, -1)[:LONGEST_UNPROVEN_RUN]
    address, mnemonic = next(filter(flow.proven.__contains__, below), region.start), "nop"
    if start - address > LONGEST_UNPROVEN_RUN:
        return False
    while address < start and (each := flow.blocks.instruction_at(address)):
        address, mnemonic = each.end, each.mnemonic
    return address == start and mnemonic in (*TERMINATORS, "nop", "call")
