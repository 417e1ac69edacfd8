"""Finds the code that walks stacks for exceptions, cancellation and backtraces.

It looks each return address up in the objects' tables, which know nothing of copies. libgcc does
all of that in `uw_frame_state_for(context, state)`, so one hook there is enough.
"""

from __future__ import annotations

import re

from sgxrewrite.elf.reader import Elf
from sgxrewrite.elf.relocations import Relocations
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.operands import Memory, Register
from sgxrewrite.passes.shuffle.hook_places import CONTEXT_RETURN_ADDRESS, Subject, WantedHook
from sgxrewrite.passes.shuffle.hook_search import CodeSearch
from sgxrewrite.support.errors import SgxRewriteError

# Where it finds no unwind entry, it compares the code with a signal restorer: this is the constant
# of a `movabs`. A restorer itself has one 0x48 before these bytes.
RESTORER_TEST = re.compile(rb"\xc7\xc0\x0f\0\0\0\x0f\x05(?<=[\x48\x49][\xb8-\xbf].{8})", re.DOTALL)
MOVABS_OPCODE_SIZE = 2
# Its first instructions use these members of the context: `ra`, `lsda` and `bases`.
FIRST_MEMBERS = {CONTEXT_RETURN_ADDRESS, 0xA0, 0xA8}
FIRST_INSTRUCTIONS = 64
KEPT_BY_CALLS = {"rbx", "rbp", "r12", "r13", "r14", "r15"}

# A message that each of the other unwinders holds, even when it is linked in and stripped.
OTHER_UNWINDERS = {
    b"libunwind: %s ": "LLVM's libunwind",
    b"Failed to get _SC_PAGESIZE, errno was not set.": "libunwind",
}
NONGNU_FUNCTIONS = (b"_ULx86_64_step", b"_Ux86_64_step")
REMEDY = "keep it out of the image, link it with libgcc's unwinder, or remove [shuffle]"


def find_unwinders(
    elf: Elf, relocations: Relocations, search: CodeSearch
) -> tuple[WantedHook, ...]:
    """Raises SgxRewriteError for one that cannot be hooked."""
    if any(map(relocations.has_name, NONGNU_FUNCTIONS)):
        raise _refusal(elf, "it unwinds stacks with libunwind")
    for message, name in OTHER_UNWINDERS.items():
        if any(
            elf.data.find(message, it.offset, it.offset + it.file_size) >= 0 for it in elf.loads
        ):
            raise _refusal(elf, f"it unwinds stacks with {name}")
    entries = set()
    for address in search.addresses_of(RESTORER_TEST):
        if match := search.instruction_at(address - MOVABS_OPCODE_SIZE):
            if not match.is_function or not _members_used(match.code) >= FIRST_MEMBERS:
                raise _refusal(elf, f"it has an unwinder of unknown layout at {address:#x}")
            entries.add(match.code[0].address)
    if not entries and (elf.linkage.soname or "").startswith(("libgcc_s.", "libgcc_s-")):
        raise _refusal(elf, "it has an unwinder of unknown layout")
    return tuple(WantedHook("unwinder", each, Subject.CONTEXT) for each in sorted(entries))


def _refusal(elf: Elf, finding: str) -> SgxRewriteError:
    return SgxRewriteError(elf.name, f"{finding}, which would not find shuffled code", REMEDY)


def _members_used(function: list[Instruction]) -> set[int]:
    """The offsets at which it starts to use what its first argument points to."""
    holders, offsets = {"rdi"}, set()
    for each in function[:FIRST_INSTRUCTIONS]:
        operands = each.operands
        offsets |= {
            it.displacement
            for it in operands
            if isinstance(it, Memory) and it.base in holders and not it.index_register
        }
        if each.mnemonic == "call":
            holders &= KEPT_BY_CALLS
        elif each.mnemonic.startswith("stos"):
            holders.discard("rdi")
        elif operands and each.mnemonic not in ("push", "cmp", "test"):
            source = operands[-1] if each.mnemonic == "mov" else None
            is_copy = isinstance(source, Register) and source.name in holders
            holders = {it for it in holders if not Register(it).is_changed_by(operands[0])}
            if is_copy and isinstance(operands[0], Register):
                holders.add(operands[0].name)
    return offsets
