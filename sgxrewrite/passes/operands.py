"""An instruction's operands, from Capstone's structured detail.

Detail costs many times as much as plain decoding, so it is asked for one instruction at
a time, and the answers are kept. Branches and RIP-relative instructions are many, but they come
in few forms that differ only in their distance, so Capstone is asked once for each form.
"""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

ADDRESS_MASK = (1 << 64) - 1
ANSWERS_KEPT = 1 << 14
RIP_DISTANCE_SIZE = 4
# Every RIP-relative operand has one of these ModRM bytes. Capstone says whether a match is one.
RIP_MODRM = re.compile(rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]")

# A form is an instruction's bytes up to its distance. These are the ones that Capstone confirmed.
_branch_forms: set[tuple[bytes, int]] = set()  # each with the size of its distance
_rip_forms: set[bytes] = set()


class Register(NamedTuple):
    name: str

    def is_changed_by(self, destination: Operand) -> bool:
        """Whether a write to `destination` may change this 64-bit register: `eax` changes `rax`."""
        if not isinstance(destination, Register):
            return False
        letters = self.name[1:].rstrip("x")
        return destination.name.lstrip("re").startswith(letters)


class Immediate(NamedTuple):
    value: int  # for a branch, its target


class Memory(NamedTuple):
    segment: str | None
    base: str | None
    index_register: str | None
    scale: int
    displacement: int


Operand = Register | Immediate | Memory


@cache
def _detailed_decoder() -> Any:
    import capstone  # builds that hit the cache never need it

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    return decoder


def _detail(code: bytes, address: int = 0) -> Any:
    [detail] = _detailed_decoder().disasm(code, address, count=1)
    return detail


def _operands_of(detail: Any) -> tuple[Operand, ...]:
    from capstone import CS_OP_IMM, CS_OP_REG

    operands: list[Operand] = []
    for each in detail.operands:
        if each.type == CS_OP_REG:
            operands.append(Register(detail.reg_name(each.reg)))
        elif each.type == CS_OP_IMM:
            operands.append(Immediate(each.imm))
        else:
            memory = each.mem
            segment, base, index = (
                detail.reg_name(register) if register else None
                for register in (memory.segment, memory.base, memory.index)
            )
            operands.append(Memory(segment, base, index, memory.scale, memory.disp))
    return tuple(operands)


@lru_cache(maxsize=ANSWERS_KEPT)
def read_operands(code: bytes) -> tuple[Operand, ...]:
    """The operands of one instruction at address 0, the destination first."""
    return _operands_of(_detail(code))


def memory_operand(code: bytes, base: str) -> Memory | None:
    """The operand that counts from the register `base`."""
    found = (each for each in read_operands(code) if isinstance(each, Memory))
    return next((each for each in found if each.base == base), None)


def read_branch_target(code: bytes, address: int) -> int | None:
    """Where the branch at `address` leads; None if it is indirect."""
    for size in (1, 4):
        if (code[:-size], size) in _branch_forms:
            distance = int.from_bytes(code[-size:], "little", signed=True)
            return (address + len(code) + distance) & ADDRESS_MASK
    if find_rip_distance(code) is not None or not isinstance(read_operands(code)[0], Immediate):
        return None
    detail = _detail(code, address)
    # A prefix can cut the target to 16 bits, so such a branch is always left to Capstone.
    if not any(detail.prefix):
        _branch_forms.add((code[: detail.imm_offset], len(code) - detail.imm_offset))
    return int(detail.operands[0].imm) & ADDRESS_MASK


def find_rip_distance(code: bytes) -> int | None:
    """Where in the instruction the distance of its RIP-relative operand is, if it has one."""
    match = RIP_MODRM.search(code, 1, len(code) - RIP_DISTANCE_SIZE)
    if match is None:
        return None
    if code[: match.end()] in _rip_forms:
        return match.end()
    offset = _rip_distance_by_detail(code)
    if offset is not None:
        _rip_forms.add(code[:offset])
    return offset


@lru_cache(maxsize=ANSWERS_KEPT)
def _rip_distance_by_detail(code: bytes) -> int | None:
    from capstone.x86 import X86_OP_MEM, X86_REG_RIP

    detail = _detail(code)
    if any(each.type == X86_OP_MEM and each.mem.base == X86_REG_RIP for each in detail.operands):
        return int(detail.modrm_offset) + 1
    return None


def counts_from_eip(code: bytes) -> bool:
    """Whether it has a RIP-relative operand that a prefix cuts to 32 bits."""
    return RIP_MODRM.search(code) is not None and memory_operand(code, "eip") is not None
