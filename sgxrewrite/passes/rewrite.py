"""Rewrites one object by running the passes in order."""

from __future__ import annotations

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blob import encode_blob
from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.emit_trampolines import emit_trampolines
from sgxrewrite.passes.find_candidates import find_candidates
from sgxrewrite.passes.find_code import find_code
from sgxrewrite.passes.find_functions import find_functions
from sgxrewrite.passes.find_sites import find_sites, may_claim_gs
from sgxrewrite.passes.place_jumps import Room
from sgxrewrite.passes.plan_patches import plan_patches
from sgxrewrite.passes.result import Rewrite
from sgxrewrite.passes.shuffle.hook_places import place_hooks
from sgxrewrite.passes.shuffle.hooks import Needs, find_needs
from sgxrewrite.passes.ways_in import patch_ways_in, report_sites

# The blob counts from the object's first page in 32 bits.
OBJECT_SPAN_LIMIT = 1 << 32


def rewrite_elf(elf: Elf, with_hooks: bool = False) -> Rewrite:
    """`with_hooks` is for every object of an image that shuffles."""
    candidates, needs = find_candidates(elf), find_needs(elf) if with_hooks else Needs()
    if not candidates and needs == Needs():
        return Rewrite()
    code_map, likely = find_functions(elf, candidates)
    flow, disassembly = find_code(elf, code_map, likely), Disassembly(elf, code_map)
    room = Room(flow, disassembly)
    plans = plan_patches(flow, room, find_sites(flow, disassembly, likely))
    detours = patch_ways_in(flow, room, plans)
    place_hooks(flow, disassembly, room, detours, needs.hooks)
    claims_gs = may_claim_gs(flow, disassembly, candidates)
    fits = elf.image_end - elf.image_start < OBJECT_SPAN_LIMIT
    switches = needs.stack_switch is not None
    blob = encode_blob(elf, emit_trampolines(elf, detours), claims_gs, switches) if fits else b""
    sites = tuple(report_sites(flow, disassembly, plans, detours))
    hooks = tuple(dict.fromkeys(each.name for each in needs.hooks))
    return Rewrite(blob, sites, claims_gs, hooks=hooks, stack_switch=needs.stack_switch)
