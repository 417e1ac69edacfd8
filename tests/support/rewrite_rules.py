"""What abi/rewrite.h promises the runtime, and `inspect` the user, as checks on one rewrite."""

from itertools import pairwise

from sgxrewrite.elf.reader import PF_X, page_down
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.instructions import BRANCHES, LONGEST_INSTRUCTION, decode

GATE_POINTERS = {"syscall": 0, "cpuid": 8, "rdtsc": 16, "rdtscp": 24}
LEA_RCX, LEA_RDX, JUMP_THROUGH_POINTER = b"\x48\x8d\x0d", b"\x48\x8d\x15", b"\xff\x25"
LEA_R11, LEA_RBX, LEA_RAX = b"\x4c\x8d\x1d", b"\x48\x8d\x1d", b"\x48\x8d\x05"
LOADS = {
    "syscall": [LEA_RCX, LEA_R11],
    "cpuid": [LEA_RDX, LEA_RBX],
    "rdtsc": [LEA_RDX, LEA_RAX],
    "rdtscp": [LEA_RDX, LEA_RAX],
}


def _target(code, end_address):
    return end_address + int.from_bytes(code, "little", signed=True)


def check_blob(elf, result):
    patched = [site for site in result.sites if site.patched]
    assert all(site.reason for site in result.sites if not site.patched)
    if not result.blob:
        assert not patched
        return
    decoded = decode_blob(result.blob)
    edits = decoded.edits
    assert edits.trampolines_address == elf.image_end
    assert edits.trampolines[:32] == bytes(32)
    for first, second in pairwise(edits.address_map):
        assert first[0] < second[0] and first[1] < second[1]
    for first, second in pairwise(edits.patches):
        assert first.address + len(first.code) <= second.address
    for patch, offset in zip(edits.patches, decoded.file_offsets, strict=True):
        assert elf.file_offset(patch.address) == offset
        assert elf.load_at(patch.address).flags & PF_X
        last = patch.address + len(patch.code) - 1
        assert page_down(patch.address) == page_down(last) == page_down(patch.stands_for)

    copies = Copies(elf, edits)
    patches = {patch.address: patch for patch in edits.patches}
    entrances = {patch.address for patch in edits.patches if patch.address == patch.stands_for}
    for address in entrances:
        assert len(patches[address].code) == copies.originals[address].size
        assert _follow_jumps(patches[address], patches) == copies.places[address]
    assert all(site.patched == (site.address in copies.places) for site in result.sites)
    sites = {at for at, each in copies.originals.items() if each.mnemonic in GATE_POINTERS}
    assert sites == {site.address for site in patched}
    assert _closure(entrances, copies.inner_steps.get) == copies.originals.keys(), "a copy is idle"

    # Control that leaves the trampolines must meet a patch before a site that claims not to trap.
    def steps_in_place(address):
        return _steps(copies.originals[address]) & copies.originals.keys() - entrances

    strays = _closure(copies.exits & copies.originals.keys() - entrances, steps_in_place)
    assert all(site.reason for site in patched if site.address in strays)


class Copies:
    """Checks that each copy does what its original does, and notes where it leads."""

    def __init__(self, elf, edits):
        self.places = {original: copy for copy, original in edits.address_map}
        self.originals = {}  # the instructions that have a copy
        self.inner_steps = {}  # the copies that each leads to, by their originals' addresses
        self.exits = set()  # where copies lead back into the original code
        self._start = edits.trampolines_address
        bounds = pairwise([*self.places.values(), self._start + len(edits.trampolines)])
        for address, (start, end) in zip(self.places, bounds, strict=True):
            code = list(
                decode(bytes(edits.trampolines[start - self._start : end - self._start]), start)
            )
            assert code[-1].end == end
            if code[0].mnemonic == "jmp" and code[0].branch_target == address:
                assert len(code) == 1, "a jump back"
                continue
            original = next(decode(elf.read(address, LONGEST_INSTRUCTION), address))
            self.originals[address] = original
            check = self._check_gate if original.mnemonic in GATE_POINTERS else self._check_copy
            self.inner_steps[address] = check(original, code)
            self.exits |= _steps(original) - self.inner_steps[address]
        for steps in self.inner_steps.values():
            self.exits |= steps - self.originals.keys()
            steps.intersection_update(self.originals)

    def _check_gate(self, site, code):
        *loads, jump = code
        assert loads and [each.code[:3] for each in loads] == LOADS[site.mnemonic][: len(loads)]
        assert all(each.rip_target == site.end for each in loads)
        assert jump.code[:2] == JUMP_THROUGH_POINTER
        assert jump.rip_target == self._start + GATE_POINTERS[site.mnemonic]
        if len(loads) == 1:
            return set()
        assert site.end in self.places
        return {site.end}

    def _check_copy(self, original, code):
        [copy] = code
        assert copy.mnemonic == original.mnemonic and copy.rip_target == original.rip_target
        steps = set()
        if original.mnemonic != "jmp":
            assert self.places[original.end] == copy.end
            steps.add(original.end)
        if original.mnemonic not in BRANCHES:
            assert copy.code == original.code or original.rip_target is not None
            return steps
        target = original.branch_target
        assert original.mnemonic != "call" and target is not None
        if copy.branch_target != target:
            assert copy.branch_target == self.places[target]
            assert page_down(target) == page_down(original.address)
            return steps | {target}
        self.exits.add(target)
        return steps


def _steps(instruction):
    following = None if instruction.mnemonic == "jmp" else instruction.end
    return {following, instruction.branch_target} - {None}


def _closure(starts, steps):
    found, pending = set(starts), list(starts)
    while pending:
        new = steps(pending.pop()) - found
        found |= new
        pending += new
    return found


def _follow_jumps(patch, patches):
    window = patch.address
    while patch.code[0] == 0xEB:
        patch = patches[_target(patch.code[1:2], patch.address + 2)]
        assert patch.stands_for == window
    assert patch.code[0] == 0xE9
    return _target(patch.code[1:5], patch.address + 5)
