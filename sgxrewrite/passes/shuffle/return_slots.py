"""Whether a function looks at the word that holds its return address."""

from __future__ import annotations

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.shuffle import listing
from sgxrewrite.passes.shuffle.frames import Row
from sgxrewrite.passes.shuffle.listing import REGISTERS_BY_NUMBER, Line, kind_of, memory_text

WORD_SIZE = 8
FRAME_POINTER_SLOT = "[rbp + 8]"
# A fence that adds nothing to the top of the stack, and those that touch no memory.
HARMLESS = frozenset({"lock or", "lock add", "lea", "nop"})
WALK_LIMIT, WALK_BYTES = 256, 96


def names_return_slot(lines: list[Line], rows: list[Row]) -> bool:
    """By the unwind entry, which says where that word is at each instruction."""
    pending, slot, is_on_top, next_row = rows[::-1], "", False, 0
    for address, _, mnemonic, operands in lines:
        if address >= next_row:
            while pending and pending[-1].address <= address:
                slot = _slot_text(pending.pop())
            is_on_top = slot == "[rsp]"
            next_row = pending[-1].address if pending else 1 << 64
        if slot in operands:
            # To align the stack, GCC pushes a copy, which is as good as the original.
            if mnemonic not in HARMLESS and (mnemonic != "push" or "[rsp" in slot or "bp" in slot):
                return True
        elif is_on_top and mnemonic == "pop":
            return True
    return False


def _slot_text(row: Row) -> str:
    if not 0 <= row.register < len(REGISTERS_BY_NUMBER):
        return FRAME_POINTER_SLOT
    return memory_text(REGISTERS_BY_NUMBER[row.register], row.offset - WORD_SIZE)


def walk_without_rows(elf: Elf, start: int) -> tuple[bool, set[int]]:
    """For code that no unwind entry explains: counts pushes along the first paths from `start`.

    Returns whether it names the word, and where it jumps with nothing else on the stack.
    """
    pending: list[tuple[int, int, str | None]] = [(start, 0, None)]
    seen: set[int] = set()
    tail_calls: set[int] = set()
    while pending and len(seen) < WALK_LIMIT:
        first, depth, frame_slot = pending.pop()
        for line in listing.list_code(elf.read(first, WALK_BYTES), first):
            address, size, mnemonic, operands = line
            if address in seen:
                break
            seen.add(address)
            slots = (memory_text("rsp", depth), frame_slot)
            if mnemonic not in HARMLESS and any(each and each in operands for each in slots):
                return True, tail_calls
            if mnemonic == "pop" and depth == 0:
                return True, tail_calls
            kind = kind_of(mnemonic)
            if kind in (listing.JUMP, listing.CONDITIONAL):
                target = listing.direct_target(operands)
                if target is not None:
                    pending.append((target, depth, frame_slot))
                if depth == 0 and (leads_to := target or listing.rip_target(line)):
                    tail_calls.add(leads_to)
            if operands == "rbp, rsp" and mnemonic == "mov":
                frame_slot = memory_text("rbp", depth)
            growth = _stack_growth(mnemonic, operands)
            if growth is None or kind in listing.ENDS_FLOW:
                if growth is None and frame_slot and mnemonic != "leave":
                    growth = 1 << 32  # RSP is lost, but RBP still tells
                else:
                    break
            depth += growth
        else:
            if first in seen:
                pending.append((address + size, depth, frame_slot))
    return False, tail_calls


def _stack_growth(mnemonic: str, operands: str) -> int | None:
    """None if it is not known."""
    if mnemonic.startswith(("push", "pop")) and mnemonic != "popcnt":
        return WORD_SIZE if mnemonic.startswith("push") else -WORD_SIZE
    destination, _, source = operands.partition(", ")
    if destination != "rsp":
        return None if mnemonic == "leave" else 0
    if mnemonic in ("add", "sub") and source.lstrip("-")[:1].isdigit():
        return int(source, 0) * (1 if mnemonic == "sub" else -1)
    return None
