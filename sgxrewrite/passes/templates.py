"""The instructions that the rewriter writes: assembled once by Keystone, checked by Capstone."""

from __future__ import annotations

import struct
from functools import cache

from sgxrewrite.passes.instructions import CONDITIONAL_JUMPS, Instruction, assembly_text
from sgxrewrite.passes.operands import find_rip_distance, memory_operand

DISTANCE = struct.Struct("<i")
# Far enough that Keystone cannot choose a short form.
PROBE = 0x12345678


class TemplateError(Exception):
    """The assembler and the decoder disagree: a fault of the installation, not of the input."""


@cache
def _assembled(text: str) -> bytes:
    """`text` must be as Capstone prints it."""
    import keystone

    assembler = keystone.Ks(keystone.KS_ARCH_X86, keystone.KS_MODE_64)
    code = bytes(assembler.asm(text)[0])
    if assembly_text(code) != text:
        raise TemplateError(f"`{text}` assembled to {code.hex()}")
    return code


@cache
def _opcode(text: str, probe: int = PROBE) -> bytes:
    """The bytes before the distance that ends the instruction `text`."""
    return _assembled(text.format(hex(probe)))[: -DISTANCE.size if probe == PROBE else -1]


def _relative(text: str, address: int, target: int) -> bytes:
    opcode = _opcode(text)
    return opcode + DISTANCE.pack(target - (address + len(opcode) + DISTANCE.size))


def jump(address: int, target: int) -> bytes:
    return _relative("jmp {}", address, target)


def short_jump(address: int, target: int) -> bytes:
    opcode = _opcode("jmp {}", probe=0x40)
    return opcode + struct.pack("<b", target - (address + len(opcode) + 1))


def enter_gate(address: int, registers: tuple[str, ...], resume: int, gate_pointer: int) -> bytes:
    loads = b""
    for each in registers:
        loads += _relative(f"lea {each}, [rip + {{}}]", address + len(loads), resume)
    return loads + _relative("jmp qword ptr [rip + {}]", address + len(loads), gate_pointer)


def call_hook(
    address: int, number: int, register: str, offset: int | None, gate_pointer: int
) -> bytes:
    """A register's own value goes through the red zone, which a signal leaves alone."""
    after = b""
    if offset is None:
        before = _assembled(f"mov qword ptr [rsp - 8], {register}; lea r10, [rsp - 8]")
        after = _assembled(f"mov {register}, qword ptr [rsp - 8]")
    else:
        distance = f" + {offset:#x}" if offset > 9 else f" + {offset}" if offset else ""
        before = _assembled(f"lea r10, [{register}{distance}]")
    before += _assembled(f"mov eax, {number:#x}")
    address += len(before)
    resume = address + len(enter_gate(address, ("rcx",), address, gate_pointer))
    return before + enter_gate(address, ("rcx",), resume, gate_pointer) + after


def copy_instruction(
    instruction: Instruction, address: int, branch_target: int | None = None
) -> bytes | None:
    """One instruction that does at `address` what this one did, or None if there is none."""
    code = instruction.code
    try:
        if instruction.mnemonic in CONDITIONAL_JUMPS or instruction.mnemonic == "jmp":
            target = instruction.branch_target if branch_target is None else branch_target
            has_prefix = not (code[0] in (0x0F, 0xE9, 0xEB) or 0x70 <= code[0] <= 0x7F)
            if target is None or has_prefix:
                return None
            return _relative(f"{instruction.mnemonic} {{}}", address, target)
        if (offset := find_rip_distance(code)) is not None:
            return _with_distance(code, offset, instruction.address - address)
    except struct.error:
        return None
    return code


def _with_distance(code: bytes, offset: int, change: int) -> bytes | None:
    """The instruction with its RIP-relative distance changed, if Capstone reads it back so."""
    distance = DISTANCE.unpack_from(code, offset)[0] + change
    copy = code[:offset] + DISTANCE.pack(distance) + code[offset + DISTANCE.size :]
    operand = memory_operand(copy, "rip")
    return copy if operand and operand.displacement == distance else None
