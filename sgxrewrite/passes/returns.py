"""Whether control comes back from the call or the system call that ends a block."""

from __future__ import annotations

import re
from collections import deque
from enum import Enum, auto

from sgxrewrite.passes.blocks import Block, Blocks
from sgxrewrite.passes.find_functions import CodeMap
from sgxrewrite.passes.instructions import TERMINATORS, Instruction
from sgxrewrite.passes.operands import Immediate, Memory, Register

# rt_sigreturn, exit and exit_group.
FINAL_SYSTEM_CALLS = frozenset(map(Immediate, (15, 60, 231)))
# What the C and C++ standards, POSIX and the ABI say never returns.
FINAL_IMPORTS = re.compile(
    rb"abort|(_|quick_|pthread_|thrd_)?exit|_Exit|v?errx?|(_|__|sig)?longjmp(_chk)?"
    rb"|__assert(_perror)?_fail|__(stack_)?chk_fail|__libc_start_main|_Unwind_Resume"
    rb"|__cxa_(re)?throw|_ZSt9terminatev|_ZSt\d+__throw_.*"
)
ACCUMULATOR = frozenset(map(Register, ("rax", "eax")))
STACK_POINTER = Register("rsp")
DEPTH_LIMIT = 16
BLOCK_LIMIT = 256


class Comeback(Enum):
    SHOWN = auto()  # some path leads back
    UNKNOWN = auto()
    NEVER = auto()


class Returns:
    def __init__(self, code_map: CodeMap, blocks: Blocks) -> None:
        self._code_map = code_map
        self._blocks = blocks
        self._callees: dict[int, Comeback] = {}

    def after(self, block: Block, depth: int = 0) -> Comeback:
        """Whether control gets from the block's last instruction to the bytes behind it."""
        last = block[-1]
        if last.mnemonic in TERMINATORS:
            return Comeback.NEVER
        if last.mnemonic in ("int", "sysenter") or _may_end_the_thread(block):
            return Comeback.UNKNOWN
        if last.mnemonic not in ("call", "syscall"):
            return Comeback.SHOWN
        if self._code_map.ends_function(last.end):
            return Comeback.NEVER
        if last.mnemonic == "syscall" or last.branch_target == last.end:
            return Comeback.SHOWN
        if last.branch_target is None:
            # Go's assembler keeps tables out of functions.
            is_go = last.address in self._code_map.go_functions
            return Comeback.SHOWN if is_go else self._through_pointer(last)
        return self._from_callee(last.branch_target, depth)

    def _through_pointer(self, branch: Instruction) -> Comeback:
        name = self._code_map.relocations.import_at(branch.rip_target or 0)
        return Comeback.NEVER if FINAL_IMPORTS.fullmatch(name) else Comeback.UNKNOWN

    def _from_callee(self, start: int, depth: int) -> Comeback:
        if start not in self._callees:
            self._callees[start] = Comeback.UNKNOWN  # for a function that calls itself
            if _takes_its_return_address(self._blocks.at(start)):
                self._callees[start] = Comeback.NEVER
            elif depth < DEPTH_LIMIT:
                self._callees[start] = self._search_for_return(start, depth + 1)
        return self._callees[start]

    def _search_for_return(self, start: int, depth: int) -> Comeback:
        pending, seen = [start], set()
        waiting: deque[Block] = deque()  # paths through further calls cost more, so they go last
        result = Comeback.NEVER
        while pending or waiting:
            if not pending:
                block = waiting.popleft()
            elif (address := pending.pop()) in seen:
                continue
            else:
                seen.add(address)
                block = self._blocks.at(address)
                if not block or len(seen) > BLOCK_LIMIT:
                    return Comeback.UNKNOWN
                if block[-1].mnemonic == "call":
                    waiting.append(block)
                    continue
            last = block[-1]
            if last.mnemonic == "ret":
                return Comeback.SHOWN
            if last.branch_target is not None and last.mnemonic != "call":
                pending.append(last.branch_target)
            leaves = last.mnemonic == "jmp" and last.branch_target is None
            comeback = self._through_pointer(last) if leaves else self.after(block, depth)
            if comeback is Comeback.SHOWN:
                pending.append(last.end)
            elif comeback is Comeback.UNKNOWN or self._calls_a_thunk(last):
                result = Comeback.UNKNOWN
        return result

    def _calls_a_thunk(self, call: Instruction) -> bool:
        """A retpoline does: it goes on to some other function, by way of its return address."""
        target = call.branch_target if call.mnemonic == "call" else None
        return target is not None and _takes_its_return_address(self._blocks.at(target))


def _may_end_the_thread(block: Block) -> bool:
    if block[-1].mnemonic != "syscall":
        return False
    for index in reversed(range(len(block) - 1)):
        each = block[index]
        if each.mnemonic in ("mov", "movabs", "pop") and each.operands[0] in ACCUMULATOR:
            source = block[index - 1] if each.mnemonic == "pop" else each
            return not FINAL_SYSTEM_CALLS.isdisjoint(source.operands)
    return False


def _takes_its_return_address(block: Block) -> bool:
    """Such a callee may find its arguments behind the call, and go on behind those."""
    for each in block:
        if each.mnemonic == "pop":
            return True
        if each.mnemonic == "push" or each.mnemonic in TERMINATORS:
            break
        if each.mnemonic in ("mov", "xchg", "add", "sub", "lea"):
            if each.operands[0] == STACK_POINTER:
                break
            if Memory(None, "rsp", None, 1, 0) in each.operands:
                return True
    return False
