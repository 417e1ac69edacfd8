"""Follows a branch's register backwards, to tell pointers and jump tables from arithmetic.

A pointer was whole when the object was linked, so the search for addresses finds it. A table of
distances is read by `arrivals`. Any other arithmetic could lead anywhere.
"""

from __future__ import annotations

import re
from collections import defaultdict

from sgxrewrite.passes.shuffle.listing import (
    CALL,
    CONDITIONAL,
    ENDS_FLOW,
    JUMP,
    REGISTERS_BY_NUMBER,
    WHOLE_REGISTER,
    Line,
    direct_target,
    kind_of,
    rip_target,
)

STEP_LIMIT = 1 << 20  # for all the branches of one function
BASE_SEARCH_LIMIT = 2048
SCRATCH = frozenset({"rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"})
ONLY_READ = frozenset({"cmp", "test", "push", "bt", "nop"})
WRITE_TWO = frozenset({"xchg", "xadd", "mulx"})
UNNAMED_RESULTS = {
    **dict.fromkeys(("cdqe", "cwde", "cbw", "lahf", "cmpxchg"), ("rax",)),
    **dict.fromkeys(("cqo", "cdq", "cwd"), ("rdx",)),
    **dict.fromkeys(("mul", "div", "idiv", "xgetbv", "cmpxchg16b"), ("rax", "rdx")),
}
SUM = re.compile(r"\[(\w+) \+ (r\w+)\]")
TABLE_ENTRY = re.compile(r"dword ptr \[(\w+) \+ (r\w+?)(\*4)?\]")
POINTER_GUARD = "qword ptr fs:[0x30]"  # glibc's, with which it hides the pointers that it stores


class TooHard(Exception):
    """The function has more paths than are worth following."""


class Origins:
    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self._steps = 0
        self._jumps_to: defaultdict[int | None, list[int]] = defaultdict(list)
        for index, (_, _, mnemonic, operands) in enumerate(lines):
            if kind_of(mnemonic) in (JUMP, CONDITIONAL):
                self._jumps_to[direct_target(operands)].append(index)
        self.tables: set[int] = set()

    def any_computed(self, jumps: list[int], calls: list[int], bases: set[int]) -> bool:
        """Whether one of the jumps may use arithmetic, or one of the calls arithmetic on a base."""
        try:
            return any(self._arithmetic_for(each) for each in jumps) or any(
                self._uses(writer, bases) for each in calls for writer in self._arithmetic_for(each)
            )
        except TooHard:
            return True

    def _uses(self, index: int, addresses: set[int]) -> bool:
        """Whether the instruction names one of them, or a register that may hold one."""
        words = set(re.findall(r"\w+", self._lines[index][3]))
        registers = {WHOLE_REGISTER[each] for each in words if each in WHOLE_REGISTER}
        return not words.isdisjoint(map(hex, addresses)) or any(
            addresses & self._addresses_in(index, each) for each in sorted(registers)
        )

    def _arithmetic_for(self, branch: int) -> list[int]:
        """The writers of the branch's register that give neither a pointer nor a table's case."""
        found = []
        for writer in self._sources(branch, self._lines[branch][3], STEP_LIMIT):
            _, _, mnemonic, operands = line = self._lines[writer]
            destination, _, source = operands.partition(", ")
            if mnemonic == "add" and source in REGISTERS_BY_NUMBER:
                is_known = self._is_table_sum(writer, destination, source)
            elif mnemonic == "lea" and (terms := SUM.fullmatch(source)):
                is_known = self._is_table_sum(writer, terms[1], terms[2])
            elif mnemonic == "xor":
                is_known = source in (destination, POINTER_GUARD)
            elif mnemonic == "lea":
                is_known = rip_target(line) is not None
            elif mnemonic.startswith(("mov", "vmovq", "cmov", "xchg")):
                is_known = source.startswith(("qword ptr", "xmm")) or source[:1].isdigit()
            else:
                is_known = mnemonic == "pop" or kind_of(mnemonic) == CALL
            if not is_known:
                found.append(writer)
        return found

    def _is_table_sum(self, index: int, first: str, second: str) -> bool:
        return self._adds_entry(index, first, second) or self._adds_entry(index, second, first)

    def _adds_entry(self, index: int, entry: str, base: str) -> bool:
        """Whether `entry` holds a signed 32-bit number from the table that `base` points to."""
        loads = []
        for writer in self._sources(index, entry, STEP_LIMIT):
            _, _, mnemonic, operands = self._lines[writer]
            source = operands.partition(", ")[2] or "eax"
            if mnemonic not in ("movsxd", "cdqe"):
                return False
            # Without optimising, GCC loads the entry first and widens it then.
            is_widened = source in WHOLE_REGISTER
            loads += self._writers(writer, source, STEP_LIMIT) if is_widened else [writer]
        tables = self._addresses_in(index, base) if loads else set()
        for load in loads:
            _, _, mnemonic, operands = self._lines[load]
            place = TABLE_ENTRY.fullmatch(operands.partition(", ")[2])
            if place is None or mnemonic not in ("mov", "movsxd"):
                return False
            if place[3] and place[1] == base and self._is_unchanged(base, load, index):
                continue
            if not any(tables & self._addresses_in(load, each) for each in place.group(1, 2)):
                return False
        self.tables |= tables if len(tables) == 1 else set()
        return bool(loads)

    def _is_unchanged(self, register: str, first: int, last: int) -> bool:
        between = self._lines[first:last]
        return first < last and not any(_writes(each, register) for each in between)

    def _addresses_in(self, index: int, register: str) -> set[int]:
        """Some of those that `lea`, or `mov` with a number, may have put there."""
        found = set()
        for writer in self._sources(index, register, BASE_SEARCH_LIMIT):
            _, _, mnemonic, operands = line = self._lines[writer]
            if mnemonic == "lea":
                found.add(rip_target(line))
            elif mnemonic in ("mov", "movabs"):
                found.add(direct_target(operands.partition(", ")[2]))
        return set(filter(None, found))

    def _sources(self, index: int, register: str, limit: int) -> list[int]:
        """The writers, but looking through copies between whole registers."""
        found, pending, seen = [], [(index, register)], set()
        while pending:
            for writer in self._writers(*pending.pop(), limit):
                if writer in seen:
                    continue
                seen.add(writer)
                _, _, mnemonic, operands = self._lines[writer]
                destination, _, source = operands.partition(", ")
                is_conditional = mnemonic.startswith("cmov")
                if is_conditional:
                    pending.append((writer, destination))
                if source in REGISTERS_BY_NUMBER and (is_conditional or mnemonic == "mov"):
                    pending.append((writer, source))
                else:
                    found.append(writer)
        return found

    def _writers(self, index: int, register: str, limit: int) -> list[int]:
        """The instructions whose result may be in the register. An argument has none."""
        register = WHOLE_REGISTER.get(register, register)
        found: list[int] = []
        seen: set[int] = set()
        pending = [index]
        while pending and len(seen) < limit:
            index = pending.pop()
            runs_in = index and kind_of(self._lines[index - 1][2]) not in ENDS_FLOW
            jumps = self._jumps_to.get(self._lines[index][0], [])
            for before in [*jumps, index - 1] if runs_in else jumps:
                if before not in seen:
                    seen.add(before)
                    (found if _writes(self._lines[before], register) else pending).append(before)
        self._steps += len(seen)
        if self._steps >= STEP_LIMIT:
            raise TooHard
        return found


def _writes(line: Line, register: str) -> bool:
    _, _, mnemonic, operands = line
    if kind := kind_of(mnemonic):
        return kind == CALL and register in SCRATCH
    mnemonic = mnemonic.rpartition(" ")[2]
    if mnemonic in UNNAMED_RESULTS:
        return register in UNNAMED_RESULTS[mnemonic]
    written = operands.split(", ")[: 2 if mnemonic in WRITE_TWO else 1]
    return mnemonic not in ONLY_READ and register in map(WHOLE_REGISTER.get, written)
