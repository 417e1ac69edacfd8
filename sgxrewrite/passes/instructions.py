"""Instructions as Capstone decodes them, and what the passes ask about one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

LONGEST_INSTRUCTION = 15
FIRST_BATCH, LARGEST_BATCH = 512, 1 << 16

CONDITIONS = (
    "o",
    "no",
    "b",
    "ae",
    "e",
    "ne",
    "be",
    "a",
    "s",
    "ns",
    "p",
    "np",
    "l",
    "ge",
    "le",
    "g",
)
CONDITIONAL_JUMPS = frozenset(f"j{condition}" for condition in CONDITIONS)
BRANCHES = CONDITIONAL_JUMPS | {
    "jmp",
    "call",
    "jrcxz",
    "jecxz",
    "loop",
    "loope",
    "loopne",
    "xbegin",
}
# After one of these, the next bytes are reached only by a jump.
TERMINATORS = frozenset({"jmp", "ret", "ud2", "ud1", "hlt", "int3", "iretq"})
# Legal, but no compiler puts them in a user program: a sign of data.
IMPLAUSIBLE = frozenset(
    {
        *("in", "out", "insb", "insw", "insd", "outsb", "outsw", "outsd", "cli", "sti", "int1"),
        *("iret", "iretd", "retf", "retfq", "lcall", "ljmp", "sysret", "sysretq", "sysexit"),
        *("clts", "invd", "wbinvd", "invlpg", "lgdt", "lidt", "lldt", "ltr", "lmsw", "swapgs"),
        *("rdmsr", "wrmsr", "rsm", "getsec", "vmread", "vmwrite", "femms", "xlatb", "ud0"),
    }
)
RIP_OPERAND = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str  # without prefixes
    operands: str

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def branch_target(self) -> int | None:
        if self.mnemonic in BRANCHES and self.operands[:1].isdigit():
            return int(self.operands, 0)
        return None

    @property
    def rip_target(self) -> int | None:
        """The address that a RIP-relative operand names."""
        if (match := RIP_OPERAND.search(self.operands)) is None:
            return None
        return self.end + (int(match[1] + match[2], 0) if match[1] else 0)


@cache
def _decoder() -> Any:
    import capstone  # builds that hit the cache never need it

    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def decode(code: bytes, address: int, start: int = 0) -> Iterator[Instruction]:
    """The instructions from `code[start]` to the first that fails; `code[0]` is at `address`."""
    batch = FIRST_BATCH
    while start < len(code):
        first = start
        for at, size, name, operands in _decoder().disasm_lite(
            code[start : start + batch], address + start
        ):
            if name == "ud1" or name == "ud2b":
                # Capstone misjudges its length, so nothing can be decoded past it.
                yield Instruction(at, size, "ud1", "")
                return
            start += size
            yield Instruction(at, size, name.rpartition(" ")[2] if " " in name else name, operands)
        if start <= first + batch - LONGEST_INSTRUCTION:
            return
        batch = min(batch * 4, LARGEST_BATCH)


def instruction_ends(code: bytes, address: int) -> dict[int, str]:
    """Where each instruction ends, and its mnemonic. Several times quicker than `decode`."""
    return {at + size: name for at, size, name, _ in _decoder().disasm_lite(code, address)}


def decode_one(code: bytes, address: int) -> Instruction | None:
    """The instruction that is exactly these bytes."""
    instruction = next(decode(code, address), None)
    return instruction if instruction and instruction.size == len(code) else None
