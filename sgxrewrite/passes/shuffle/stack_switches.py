"""Finds code that switches or copies stacks by itself, as coroutines do.

Such code gives RSP a value from outside its own frame: an argument, a result, or a word behind a
pointer. `alloca`, a realigned frame and the unwinder all derive the value from RSP or RBP.
A wrong yes costs a scan of all memory at each shuffle.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from sgxrewrite.passes.instructions import BRANCHES, LONGEST_INSTRUCTION, TERMINATORS, Instruction
from sgxrewrite.passes.operands import Immediate, Memory, Operand, Register
from sgxrewrite.passes.shuffle.hook_search import CodeSearch, Match

# A pattern that starts with one fixed byte is much faster, so each looks back for its REX prefix.
RSP_AS_REGISTER = rb"[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]"  # the two fields of a ModRM byte
RSP_AS_OPERAND = rb"[\xc4\xcc\xd4\xdc\xe4\xec\xf4\xfc]"
WRITES_TO_RSP = tuple(
    re.compile(each, re.DOTALL)
    for each in (
        rb"\x89(?<=[\x48\x4c].)" + RSP_AS_OPERAND,  # mov
        rb"\x8b(?<=[\x48-\x4b].)" + RSP_AS_REGISTER,  # mov
        rb"\x8d(?<=[\x48-\x4b].)" + RSP_AS_REGISTER,  # lea
        rb"\x87(?<=[\x48-\x4d].)(?:%b|%b)" % (RSP_AS_REGISTER, RSP_AS_OPERAND),  # xchg
        rb"\x94(?<=\x48.)",  # xchg with RAX
    )
)
# Most of those take their value from RSP or RBP, and need no decoding.
FROM_OWN_FRAME = re.compile(rb"\x48(?:\x89\xec|[\x8b\x8d](?:[\x65\xa5]|[\x24\x64\xa4]\x24))")
# add rsp, r; add rbp, r. So greenlet and Stackless move to a stack whose bytes they then restore.
SHIFT_OF_FRAME = re.compile(rb"\x01(?<=[\x48\x4c].)[\xc4-\xfc][\x48\x4c]\x01[\xc5-\xfd]", re.DOTALL)
REX_SIZE = 1

STACK_POINTER, FRAME_POINTER = Register("rsp"), Register("rbp")
ARGUMENTS = tuple(map(Register, ("rdi", "rsi", "rdx", "rcx", "r8", "r9")))
KEPT_BY_CALLS = tuple(map(Register, ("rbx", "r12", "r13", "r14", "r15")))
ADJUSTMENTS = frozenset({"add", "sub", "and", "or", "inc", "dec"})
READ_ONLY = frozenset({"push", "cmp", "test", "bt", *BRANCHES})
# glibc's longjmp unscrambles the stack pointer with this word of the thread.
POINTER_GUARD = Memory("fs", None, None, 1, 0x30)
# musl's longjmp: the last register that it restores, then the stack pointer.
MUSL_LONGJMP = re.compile(rb"\x4c\x8b\x7f\x28(?:\x48\x8b\x67\x30|\x48\x8b\x57\x30\x48\x89\xd4)\Z")

# Without an unwind entry, a match counts only among such instructions: tables lie in code too.
USUAL = BRANCHES | TERMINATORS | ADJUSTMENTS | {"mov", "movabs", "movq", "lea", "push", "pop"}
USUAL |= {"xor", "cmp", "test", "xchg", "nop", "endbr64", "movups", "movaps", "movdqu", "movdqa"}
USUAL |= {"stmxcsr", "ldmxcsr", "fnstcw", "fldcw", "fnstenv", "fldenv", "wait", "pushfq", "popfq"}
USUAL_BEFORE, USUAL_AFTER = 4, 4
# How many instructions are followed back. A step to all of a value's setters counts for more.
DEPTH_LIMIT, DEPTH_STEP = 8, 2


def find_stack_switch(search: CodeSearch) -> int | None:
    for match in _matches(search, SHIFT_OF_FRAME):
        written = [it.operands[0] for it in match.code[match.position :][:2]]
        if written == [STACK_POINTER, FRAME_POINTER]:
            return match.code[match.position].address
    for pattern in WRITES_TO_RSP:
        for match in _matches(search, pattern):
            if _switches(match) and not _is_longjmp(match):
                return match.code[match.position].address
    return None


def _matches(search: CodeSearch, pattern: re.Pattern[bytes]) -> Iterator[Match]:
    for address in search.addresses_of(pattern):
        if FROM_OWN_FRAME.match(search.elf.read(address - REX_SIZE, LONGEST_INSTRUCTION)):
            continue
        match = search.instruction_at(address - REX_SIZE)
        if match and (match.is_function or _looks_like_code(match)):
            yield match


def _looks_like_code(match: Match) -> bool:
    before = match.code[max(match.position - USUAL_BEFORE, 0) : match.position]
    after = match.code[match.position :][: USUAL_AFTER + 1]
    ends = (index + 1 for index, each in enumerate(after) if each.mnemonic in TERMINATORS)
    count = next(ends, USUAL_AFTER + 1)
    near = (*before, *after[:count])
    is_whole = len(before) > 1 and count <= len(after)
    return is_whole and all(it.mnemonic in USUAL and it.code[0] != 0 for it in near)


def _switches(match: Match) -> bool:
    instruction = match.code[match.position]
    operands = instruction.operands
    # Without an unwind entry, what comes before a return or a jump may be another function.
    ends = [at for at in range(match.position) if match.code[at].mnemonic in TERMINATORS]
    start = ends[-1] + 1 if ends and not match.is_function else 0
    code, position = match.code[start:], match.position - start
    if instruction.mnemonic == "xchg":
        return any(_is_foreign(code, position, each, 0) for each in operands)
    return operands[0] == STACK_POINTER and _writes_foreign(code, position, 0)


def _is_longjmp(match: Match) -> bool:
    run_up = match.code[: match.position + 1]
    if MUSL_LONGJMP.search(b"".join(each.code for each in run_up[-3:])):
        return True
    return any(it.mnemonic == "xor" and POINTER_GUARD in it.operands for it in run_up)


def _writes_foreign(code: list[Instruction], position: int, depth: int) -> bool:
    """Whether the instruction's result is no address in the function's own stack."""
    name, operands = code[position].mnemonic, code[position].operands
    if depth > DEPTH_LIMIT:
        return False
    if name == "call":
        return code[position].branch_target is None  # a local helper may just leave RAX alone
    if name in ADJUSTMENTS:
        sources = [it for it in operands if isinstance(it, Register)]
    elif name == "lea" and isinstance(address := operands[1], Memory):
        sources = [Register(it) for it in (address.base, address.index_register) if it]
    elif name == "mov":
        return _is_foreign(code, position, operands[1], depth + 1)
    else:
        return False
    return all(_is_foreign(code, position, each, depth + 1) for each in sources)


def _is_foreign(code: list[Instruction], position: int, value: Operand, depth: int) -> bool:
    if isinstance(value, Immediate) or value == Register("rip"):
        return True
    if value in (STACK_POINTER, FRAME_POINTER):
        return False
    if isinstance(value, Memory) and value.base not in ("rsp", "rbp"):
        if not value.base:
            return True
        if code[position].operands[0] == STACK_POINTER:
            setters = _setters(code, Register(value.base))
            return all(code[it].operands[1] != STACK_POINTER for it in setters)
        return _is_foreign(code, position, Register(value.base), depth)
    if isinstance(value, Register) and value not in KEPT_BY_CALLS:
        for earlier in reversed(range(position)):
            if code[earlier].mnemonic in TERMINATORS:
                break
            if _changes(code[earlier], value):
                return _writes_foreign(code, earlier, depth)
        setters = _setters(code[:position], value) if value in ARGUMENTS else []
        are_foreign = (_writes_foreign(code, it, depth + DEPTH_STEP) for it in setters)
        return value in ARGUMENTS and all(are_foreign)
    if isinstance(value, Memory) and value.base == "rsp":
        return False
    # It may have been set on any path, or in the function of which this is a cold part.
    setters = _setters(code, value)
    return bool(setters) and all(_writes_foreign(code, it, depth + DEPTH_STEP) for it in setters)


def _setters(code: list[Instruction], place: Operand) -> list[int]:
    moves = (at for at, each in enumerate(code) if each.mnemonic in ("mov", "lea"))
    return [at for at in moves if code[at].operands[0] == place]


def _changes(instruction: Instruction, register: Register) -> bool:
    if instruction.mnemonic == "call":
        return register == Register("rax")
    if instruction.mnemonic in READ_ONLY or not instruction.operands:
        return False
    return register.is_changed_by(instruction.operands[0])
