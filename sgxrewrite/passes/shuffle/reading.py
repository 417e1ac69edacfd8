"""Decodes a function from its first byte to its last, and notes what moving it depends on."""

from __future__ import annotations

import re

from sgxrewrite.passes.blocks import REGION_LIMIT
from sgxrewrite.passes.shuffle import listing, reasons
from sgxrewrite.passes.shuffle.cursor import UnreadableTable
from sgxrewrite.passes.shuffle.frames import rows_of
from sgxrewrite.passes.shuffle.indirect_branches import Origins
from sgxrewrite.passes.shuffle.landing_pads import landing_pads
from sgxrewrite.passes.shuffle.listing import WHOLE_REGISTER, Line, kind_of
from sgxrewrite.passes.shuffle.pieces import Code, Piece
from sgxrewrite.passes.shuffle.return_slots import names_return_slot

LOCK_PREFIX = 0xF0
DISTANCE_SIZE, LARGE_DISTANCE_SIZE = 4, 8
IMMEDIATE_SIZES = (0, 1, 2, 4)
MODRM_MASK, RIP_MODRM = 0xC7, 0x05
FAR_OPCODE = re.compile(rb"(?:[\xe8\xe9]|\x0f[\x80-\x8f]|\xc7\xf8)\Z")
SHORT_OPCODES = frozenset({*range(0x70, 0x80), *range(0xE0, 0xE4), 0xEB})
LONG_NUMBER = re.compile(r"0x[0-9a-f]{4,}(\]?)")
TAKE_IMMEDIATES = frozenset({"mov", "movabs", "push", "add", "lea"})
SEGMENT_REGISTER = re.compile(r"[c-gs]s(?:,|\Z)")
LOOK_AHEAD = 12


def read_function(code: Code, function: Piece) -> None:
    assert function.frame
    if function.end - function.start > REGION_LIMIT:
        return function.pin_for(reasons.TOO_LONG)
    lines = listing.list_code(code.read(function.start, function.end), function.start)
    try:
        function.landing_pads = landing_pads(code.elf, function.frame)
        function.reads_return_address = names_return_slot(lines, rows_of(function.frame))
    except UnreadableTable:
        return function.pin_for(reasons.UNREADABLE_TABLES)
    if not lines or lines[-1][0] + lines[-1][1] != function.end:
        return function.pin_for(reasons.UNDECODABLE)
    function.is_decoded = True
    return _Reader(code, function, lines).read()


class _Reader:
    def __init__(self, code: Code, function: Piece, lines: list[Line]) -> None:
        self._code, self._function, self._lines = code, function, lines
        self._inner_targets = {function.start}
        self._register_jumps: list[int] = []
        self._register_calls: list[int] = []

    def read(self) -> None:
        code, function = self._code, self._function
        starts, base, is_fixed = code.instruction_starts, code.extent.start, code.is_fixed
        for index, (address, _, mnemonic, operands) in enumerate(self._lines):
            starts[address - base] = 1
            if kind := kind_of(mnemonic):
                if self._note_flow(index, kind):
                    continue
            elif operands[1:2] == "s" and SEGMENT_REGISTER.match(operands):
                function.pin_for(reasons.ILLEGAL)
            elif mnemonic.startswith("lock") and code.bytes[address - base] == LOCK_PREFIX:
                starts[address + 1 - base] = (
                    1  # glibc jumps past the prefix while it has one thread
                )
            if "ip" in operands:
                self._note_rip_operand(index)
            if is_fixed and "0x" in operands:
                self._note_numbers(index)
            if mnemonic == "movabs" and code.offset_table:
                self._note_distance_from_table(index)
        if not all(map(code.starts_instruction, self._inner_targets)):
            self._doubt(reasons.SPLIT_INSTRUCTION)
        function.is_stubs = bool(function.jump_slots) and all(map(_fits_a_stub, self._lines))
        self._note_orphans()
        self._note_end()
        self._note_computed_branches()

    def _doubt(self, reason: str) -> None:
        """The decoding may be out of step, so the function's bytes will be searched too."""
        self._function.pin_for(reason)
        self._function.is_decoded = False

    def _note_flow(self, index: int, kind: int) -> bool:
        """Returns whether the operands are dealt with."""
        function = self._function
        address, size, _, operands = self._lines[index]
        if kind == listing.ILLEGAL:
            is_site = self._lines[index][2] in ("syscall", "cpuid", "rdtsc", "rdtscp")
            (function.pin_for if is_site else self._doubt)(reasons.ILLEGAL)
        elif kind == listing.RETURN:
            function.can_return = True
        elif kind == listing.CALL:
            function.returns.append(address + size)
        if kind not in (listing.CALL, listing.JUMP, listing.CONDITIONAL):
            return False
        if (target := listing.direct_target(operands)) is not None:
            self._note_branch(address, address + size, target, kind == listing.CALL)
            return True
        if kind == listing.JUMP:
            function.jumps_indirectly = True
            if (slot := listing.rip_target(self._lines[index])) is not None:
                function.jump_slots.add(slot)
        if operands in WHOLE_REGISTER:
            (self._register_calls if kind == listing.CALL else self._register_jumps).append(index)
        return False

    def _note_branch(self, address: int, end: int, target: int, is_call: bool) -> None:
        function, own = self._function, self._code.read(address, end)
        is_far = FAR_OPCODE.search(own[:-DISTANCE_SIZE]) is not None
        distance = own[-DISTANCE_SIZE:] if is_far else own[-1:]
        is_known = is_far or own[-2] in SHORT_OPCODES
        if not is_known or end + int.from_bytes(distance, "little", signed=True) != target:
            return self._doubt(reasons.UNDECODABLE)
        if function.start <= target < function.end:
            self._inner_targets.add(target)
            if is_call and target != function.start:
                function.pin_for(reasons.CALLS_ITS_BODY)
            elif is_call:
                function.calls.add(target)
            return None
        (function.calls if is_call else function.jumps).add(target)
        if is_far:
            return function.far_branches.append((end - DISTANCE_SIZE, target))
        return function.short_jumps.add(target)

    def _note_rip_operand(self, index: int) -> None:
        """Finds the field by its value and its ModRM byte, and wants only one place to fit."""
        address, size, mnemonic, operands = self._lines[index]
        if (distance := listing.rip_distance(operands)) is None:
            return self._doubt(reasons.UNDECODABLE)  # it counts from EIP
        own = self._code.read(address, address + size)
        value = (distance & 0xFFFFFFFF).to_bytes(DISTANCE_SIZE, "little")
        places = [
            at
            for at in (size - DISTANCE_SIZE - each for each in IMMEDIATE_SIZES)
            if at > 1 and own.startswith(value, at) and own[at - 1] & MODRM_MASK == RIP_MODRM
        ]
        if len(places) != 1:
            return self._doubt(reasons.UNDECODABLE)
        self._function.operands.append((address + places[0], target := address + size + distance))
        if mnemonic == "lea":
            return self._note_taken(index, target)
        return None if mnemonic == "nop" else self._function.accessed.add(target)

    def _note_numbers(self, index: int) -> None:
        _, _, mnemonic, operands = self._lines[index]
        for match in LONG_NUMBER.finditer(operands):
            number = int(match[0].rstrip("]"), 16)
            if number not in self._code.extent or (match[1] and "[rip" in operands):
                continue
            if match[1] and mnemonic != "lea":
                self._function.accessed.add(number)
            elif mnemonic in TAKE_IMMEDIATES:
                self._note_taken(index, number)

    def _note_distance_from_table(self, index: int) -> None:
        """So the large code model names a function, a label, or a stub of the PLT."""
        address, size, _, _ = self._lines[index]
        distance = self._code.read(address, address + size)[-LARGE_DISTANCE_SIZE:]
        target = self._code.offset_table + int.from_bytes(distance, "little", signed=True)
        if target in self._code.extent:
            self._note_taken(index, target)

    def _note_taken(self, index: int, target: int) -> None:
        self._function.taken.add(target)
        register = WHOLE_REGISTER.get(self._lines[index][3].partition(",")[0])
        if register is None or target not in self._code.extent:
            return
        for _, _, mnemonic, operands in self._lines[index + 1 : index + LOOK_AHEAD]:
            if kind_of(mnemonic) not in (listing.PLAIN, listing.CONDITIONAL):
                return
            if mnemonic != "lea" and register in operands.partition("[")[2].partition("]")[0]:
                self._function.accessed.add(target)
                return
            is_written = WHOLE_REGISTER.get(operands.partition(",")[0]) == register
            if is_written and mnemonic not in ("add", "sub", "inc", "cmp", "test"):
                return

    def _note_orphans(self) -> None:
        since = None
        for address, size, mnemonic, _ in self._lines:
            kind = kind_of(mnemonic)
            if since is not None:
                if address in self._inner_targets:
                    since = None
                elif kind not in (listing.FILLER, listing.STOP):
                    self._function.orphans.append(range(since, address + 1))
                    since = None
            if since is None and kind in listing.ENDS_FLOW:
                since = address + size

    def _note_end(self) -> None:
        self._function.runs_on = True
        for line in reversed(self._lines):
            address, _, mnemonic, operands = line
            kind = kind_of(mnemonic)
            if kind == listing.FILLER and address not in self._inner_targets:
                continue
            self._function.runs_on = kind not in listing.ENDS_FLOW
            if kind == listing.CALL:
                callee = listing.direct_target(operands) or listing.rip_target(line)
                self._function.last_callee = callee
            return

    def _note_computed_branches(self) -> None:
        """A computed call matters only if it counts from an address in a function."""
        function = self._function
        bases = set(filter(self._code.function_at, function.taken))
        calls = self._register_calls if bases else []
        if self._register_jumps or calls:
            origins = Origins(self._lines)
            function.computes_targets = origins.any_computed(self._register_jumps, calls, bases)
            function.tables = origins.tables


def _fits_a_stub(line: Line) -> bool:
    return line[2] in ("push", "endbr64") or kind_of(line[2]) in (listing.JUMP, listing.FILLER)
