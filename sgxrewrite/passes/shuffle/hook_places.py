"""Chooses the instruction at which each hook runs.

A patch replaces one instruction, and a function's first is often too short. So the hook may run
a little later, for as long as the registers that it loses are still unused.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from sgxrewrite.elf.reader import PF_W
from sgxrewrite.passes.control_flow import ControlFlow
from sgxrewrite.passes.detours import Detours, Hook
from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.operands import Immediate, Memory, Register
from sgxrewrite.passes.place_jumps import Room, is_movable, is_replaceable
from sgxrewrite.passes.plan_patches import OBJECT_SIZE_LIMIT
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError

CONTEXT_RETURN_ADDRESS = 0x98  # in libgcc's struct _Unwind_Context
LOST_BY_A_HOOK = tuple(map(Register, ("rax", "rcx", "r10", "r11")))
STACK_POINTER, FIRST_ARGUMENT = Register("rsp"), Register("rdi")


class Subject(Enum):
    """What a function must see as it would without shuffling. None has over three arguments."""

    CALLER = auto()  # its own return address
    ARGUMENT = auto()  # its first, which may be a return address
    CONTEXT = auto()  # the return address in the unwinder's context
    STACKS = auto()  # nothing, but it switches stacks


class WantedHook(NamedTuple):
    name: str
    function: int
    subject: Subject


def place_hooks(
    flow: ControlFlow,
    disassembly: Disassembly,
    room: Room,
    detours: Detours,
    wanted: Iterable[WantedHook],
) -> None:
    """Adds them to the detours. Raises SgxRewriteError if one has no room."""
    for each in wanted:
        flow.follow([each.function])
        choices = list(_choices(flow, disassembly, each)) if _takes_patches(flow, each) else []
        entrances = (
            (entrance, hook)
            for tactic in (room.overwrite, room.jump_to_padding)
            for instruction, hook in choices
            if (entrance := detours.entrances.get(instruction.address) or tactic(instruction))
        )
        if (found := next(entrances, None)) is None:
            cause = f"its {each.name} at {each.function:#x} has no room for the hook that "
            remedy = "use another build of it, or remove [shuffle]"
            raise SgxRewriteError(flow.elf.name, cause + "shuffled code needs", remedy)
        entrance, hook = found
        address = entrance.replaced.address
        detours.copied[address], detours.entrances[address] = entrance.replaced, entrance
        detours.hooks[address] = hook


def _takes_patches(flow: ControlFlow, wanted: WantedHook) -> bool:
    elf, load = flow.elf, flow.elf.load_at(wanted.function)
    is_written = load is None or load.flags & PF_W or elf.linkage.has_text_relocations
    return not is_written and elf.image_end - elf.image_start <= OBJECT_SIZE_LIMIT


def _choices(
    flow: ControlFlow, disassembly: Disassembly, wanted: WantedHook
) -> Iterator[tuple[Instruction, Hook]]:
    """The first instructions, each with the hook as it must be there."""
    depth, block = 0, flow.blocks.at(wanted.function)
    for each in block:
        if each is not block[0] and disassembly.may_jump_to(each.address):
            return
        if is_movable(each, flow.elf.image_end) and is_replaceable(each):
            yield each, _hook(wanted.subject, depth)
        passes_subject_on = wanted.subject is Subject.ARGUMENT and FIRST_ARGUMENT in each.operands
        if passes_subject_on or (growth := _harmless_growth(each)) is None:
            break
        depth += growth
    # musl's dlsym only passes its return address on, as the third argument of another function.
    passes_on = (Register("rdx"), Memory(None, "rsp", None, 1, 0))
    is_stub = [it.mnemonic for it in block] == ["mov", "jmp"] and block[0].operands == passes_on
    if wanted.subject is Subject.CALLER and is_stub and is_movable(block[1], flow.elf.image_end):
        yield block[1], Hook(abi.HOOK_SHOW_ORIGINAL, "rdx")


def _hook(subject: Subject, depth: int) -> Hook:
    return {
        Subject.CALLER: Hook(abi.HOOK_RETURN_TO_ORIGINAL, "rsp", depth),
        Subject.ARGUMENT: Hook(abi.HOOK_SHOW_ORIGINAL, "rdi"),
        Subject.CONTEXT: Hook(abi.HOOK_SHOW_ORIGINAL, "rdi", CONTEXT_RETURN_ADDRESS),
        Subject.STACKS: Hook(abi.HOOK_SWITCHES_STACKS, "rsp", 0),
    }[subject]


def _harmless_growth(instruction: Instruction) -> int | None:
    """By how much it grows the stack, if a hook may as well run after it."""
    name, operands = instruction.mnemonic, instruction.operands
    if name in ("endbr64", "nop"):
        return 0
    if any(isinstance(it, Memory) for it in operands):
        return None
    if name == "push":
        return abi.WORD.size
    if name == "sub" and operands[0] == STACK_POINTER and isinstance(operands[1], Immediate):
        return operands[1].value
    needed = (*LOST_BY_A_HOOK, STACK_POINTER, FIRST_ARGUMENT)
    if name in ("mov", "xor", "pxor") and not any(it.is_changed_by(operands[0]) for it in needed):
        return 0
    return None
