"""Instructions as Capstone prints them. Its structured detail is too slow for a whole object."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from sgxrewrite.passes.instructions import BRANCHES, IMPLAUSIBLE

# Address, size, mnemonic with its prefixes, and operands.
Line = tuple[int, int, str, str]

PLAIN, FILLER, CALL, JUMP, CONDITIONAL, RETURN, STOP, ILLEGAL = range(8)
ENDS_FLOW = (JUMP, RETURN, STOP)
# The runtime would look for these in the old body, or no compiler emits them.
EMULATED = IMPLAUSIBLE | {
    *("syscall", "sysenter", "cpuid", "rdtsc", "rdtscp", "rdpmc", "int", "into", "iretq"),
    *("rdfsbase", "rdgsbase", "wrfsbase", "wrgsbase", "sgdt", "sidt", "sldt", "str", "smsw"),
    *("lfs", "lgs", "lss", "lar", "lsl", "verr", "verw", "enclu", "encls", "vmcall", "vmfunc"),
    *("ud1", "ud2b"),  # Capstone misjudges their length
}
KINDS = {
    **dict.fromkeys(BRANCHES, CONDITIONAL),
    **dict.fromkeys(EMULATED, ILLEGAL),
    "nop": FILLER,
    "call": CALL,
    "jmp": JUMP,
    "ret": RETURN,
    "ud2": STOP,
    "hlt": STOP,
    "int3": FILLER,  # a handler may return behind it
}
# In DWARF's order.
REGISTERS = ("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp")
REGISTERS_BY_NUMBER = (*REGISTERS, *(f"r{number}" for number in range(8, 16)))
WHOLE_REGISTER = {
    **{part: f"r{x}x" for x in "abcd" for part in (f"r{x}x", f"e{x}x", f"{x}x", f"{x}l", f"{x}h")},
    **{part: f"r{x}" for x in ("si", "di", "bp", "sp") for part in (f"r{x}", f"e{x}", x, f"{x}l")},
    **{whole + part: whole for whole in REGISTERS_BY_NUMBER[8:] for part in ("", "d", "w", "b")},
}
RIP_OPERAND = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")


@cache
def _decoder() -> Any:
    import capstone  # builds that hit the cache never need it

    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def list_code(code: bytes, address: int) -> list[Line]:
    """The instructions up to the first that fails."""
    return list(_decoder().disasm_lite(code, address))


@cache
def kind_of(mnemonic: str) -> int:
    return KINDS.get(mnemonic.rpartition(" ")[2], PLAIN)


def direct_target(operands: str) -> int | None:
    """Of a branch, or the value of any operand that is a plain number."""
    return int(operands, 0) if operands[:1].isdigit() else None


def rip_distance(operands: str) -> int | None:
    match = RIP_OPERAND.search(operands)
    return None if match is None else int(match[1] + match[2], 0) if match[1] else 0


def rip_target(line: Line) -> int | None:
    distance = rip_distance(line[3])
    return None if distance is None else line[0] + line[1] + distance


def memory_text(register: str, offset: int) -> str:
    if offset == 0:
        return f"[{register}]"
    size = abs(offset)
    return f"[{register} {'-' if offset < 0 else '+'} {hex(size) if size > 9 else size}]"
