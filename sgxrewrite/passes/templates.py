"""The instructions that the rewriter writes: assembled once by Keystone, checked by Capstone."""

from __future__ import annotations

import struct
from functools import cache

from sgxrewrite.passes.instructions import CONDITIONAL_JUMPS, Instruction, decode_one

DISTANCE = struct.Struct("<i")
# Far enough that Keystone cannot choose a short form.
PROBE = 0x12345678


class TemplateError(Exception):
    """The assembler and the decoder disagree: a fault of the installation, not of the input."""


@cache
def _opcode(text: str, probe: int = PROBE) -> bytes:
    """The bytes before the distance that ends the instruction `text`."""
    import keystone

    assembler = keystone.Ks(keystone.KS_ARCH_X86, keystone.KS_MODE_64)
    code = bytes(assembler.asm(text.format(hex(probe)))[0])
    decoded = decode_one(code, 0)
    if decoded is None or f"{decoded.mnemonic} {decoded.operands}" != text.format(hex(probe)):
        raise TemplateError(f"`{text}` assembled to {code.hex()}")
    return code[: -DISTANCE.size if probe == PROBE else -1]


def _relative(text: str, address: int, target: int) -> bytes:
    opcode = _opcode(text)
    return opcode + DISTANCE.pack(target - (address + len(opcode) + DISTANCE.size))


def jump(address: int, target: int) -> bytes:
    return _relative("jmp {}", address, target)


def short_jump(address: int, target: int) -> bytes:
    opcode = _opcode("jmp {}", probe=0x40)
    return opcode + struct.pack("<b", target - (address + len(opcode) + 1))


def enter_gate(address: int, register: str, resume: int, slot: int) -> bytes:
    load = _relative(f"lea {register}, [rip + {{}}]", address, resume)
    return load + _relative("jmp qword ptr [rip + {}]", address + len(load), slot)


def copy_instruction(
    instruction: Instruction, code: bytes, address: int, branch_target: int | None = None
) -> bytes | None:
    """One instruction that does at `address` what `code` did, or None if there is none."""
    try:
        if instruction.mnemonic in CONDITIONAL_JUMPS:
            target = instruction.branch_target if branch_target is None else branch_target
            has_prefix = not (code[0] == 0x0F or 0x70 <= code[0] <= 0x7F)
            if target is None or has_prefix:
                return None
            return _relative(f"{instruction.mnemonic} {{}}", address, target)
        if "rip" in instruction.operands:
            return _move_rip_operand(instruction, code, address)
    except struct.error:
        return None
    return code


def _move_rip_operand(instruction: Instruction, code: bytes, address: int) -> bytes | None:
    target = instruction.rip_target
    if target is None:
        return None
    old = DISTANCE.pack(target - instruction.end)
    new = DISTANCE.pack(target - (address + instruction.size))
    # The distance is followed by an immediate of 0, 1, 2 or 4 bytes, which may look the same.
    for end in (len(code) - immediate for immediate in (0, 1, 2, 4)):
        start = end - DISTANCE.size
        if start > 0 and code[start:end] == old:
            copy = code[:start] + new + code[end:]
            moved = decode_one(copy, address)
            if moved and (moved.mnemonic, moved.rip_target) == (instruction.mnemonic, target):
                return copy
    return None
