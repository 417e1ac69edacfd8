"""Which of the functions that are called keep their return address, and which never return.

A callee is named by its address, or by the slot through which it is reached.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache

from sgxrewrite.elf.relocations import Relocations
from sgxrewrite.passes.shuffle.pieces import Code, Piece
from sgxrewrite.passes.shuffle.return_slots import walk_without_rows
from sgxrewrite.passes.shuffle.stored_addresses import word_at
from sgxrewrite.passes.shuffle.stubs import pointer_of_stub
from sgxrewrite.passes.shuffle.symbols import Symbols

# They hide the return address from a search of the stacks, or compute with it.
KEEPERS = frozenset(
    {
        *("setjmp", "_setjmp", "__setjmp", "sigsetjmp", "__sigsetjmp", "savectx"),
        *("getcontext", "swapcontext", "vfork", "__vfork", "__libc_vfork", "__morestack"),
        *("mcount", "_mcount", "__fentry__", "_ITM_beginTransaction", "__sanitizer_cov_trace_pc"),
        *("_Ux86_64_getcontext", "unw_getcontext", "__unw_getcontext"),
    }
)
NEVER_RETURN = frozenset(
    {
        *("abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "__libc_start_main"),
        *("__stack_chk_fail", "__assert_fail", "__chk_fail", "err", "errx", "verr", "verrx"),
        *("longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "_Unwind_Resume", "OPENSSL_die"),
        *("__cxa_throw", "__cxa_rethrow", "__cxa_bad_cast", "__cxa_bad_typeid", "_ZSt9terminatev"),
        *("__cxa_call_unexpected", "__cxa_throw_bad_array_new_length", "__pthread_unwind_next"),
    }
)
THROWS = re.compile(r"_ZSt\d+__throw_")


class Callees:
    def __init__(self, code: Code, symbols: Symbols, pointers: dict[int, int]) -> None:
        self._code, self._pointers = code, pointers
        self._relocations = Relocations(code.elf)
        self._definitions = {each.name: each.address for each in symbols.dynamic if each.address}
        self._named_keepers = {each.address for each in symbols.all if each.name in KEEPERS} - {0}
        self._resolve = cache(self._resolve_anew)

    def callers_of_keepers(self) -> Iterable[Piece]:
        """Those whose own address a callee would see, through tail calls too."""
        functions = self._code.functions
        keepers: set[Hashable] = set(KEEPERS)
        keepers.update(each for each in functions if each.reads_return_address)
        keepers.update(map(self._resolve, self._named_keepers))
        jumpers: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for each in functions:
            targets = [*each.jumps, each.padded_end] if self._falls(each) else each.jumps
            for callee in (*map(self._resolve, targets), *self._held_by(each.jump_slots)):
                jumpers[callee].append(each)
        unexplained = {self._resolve(it) for each in functions for it in each.calls | each.jumps}
        for callee in unexplained:
            if isinstance(callee, int):
                reads, tail_calls = walk_without_rows(self._code.elf, callee)
                if reads:
                    keepers.add(callee)
                for target in tail_calls:
                    jumpers[self._resolve(target)].append(callee)
        keepers = _closure(keepers, jumpers)
        return [each for each in functions if not keepers.isdisjoint(self._used_by(each))]

    def runners_on(self) -> Iterable[Piece]:
        """Those that control may leave at their end: not by a call that never returns."""
        functions = self._code.functions
        returning: set[Hashable] = set()
        dependents: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for each in functions:
            if each.can_return or each.jumps_indirectly or not each.is_decoded or self._falls(each):
                returning.add(each)
            for target in filter(None, (*each.jumps, each.last_callee)):
                dependents[self._resolve(target)].append(each)
        returning.update(filter(_may_return_unseen, dependents))
        returning = _closure(returning, dependents)
        return [
            each
            for each in functions
            if self._falls(each)
            or (each.last_callee and self._resolve(each.last_callee) in returning)
        ]

    @staticmethod
    def _falls(function: Piece) -> bool:
        return function.runs_on and not function.last_callee

    def _used_by(self, function: Piece) -> Iterable[Hashable]:
        """It may also call what it takes the address of, or loads from a slot."""
        yield from map(self._resolve, function.calls)
        yield from (self._resolve(each) for each in function.taken if each in self._code.extent)
        yield from self._held_by(function.accessed - function.jump_slots)

    def _held_by(self, slots: Iterable[int]) -> Iterable[Hashable]:
        for slot in slots:
            if self._relocations.import_at(slot):
                yield self._resolve(slot)
            elif slot in self._pointers:
                yield self._resolve(self._pointers[slot])
            elif (
                self._code.is_fixed and (word := word_at(self._code.elf, slot)) in self._code.extent
            ):
                yield self._resolve(word)

    def _resolve_anew(self, address: int) -> Piece | str | int:
        """A decoded function, the name of an import, or else the address."""
        pointer = pointer_of_stub(self._code, address)
        if name := self._relocations.import_at(pointer or address).decode("latin-1"):
            definition = self._code.function_at(self._definitions.get(name, 0))
            is_special = name in KEEPERS or name in NEVER_RETURN
            is_stub = definition and definition.start <= address < definition.end
            return name if is_special or is_stub or definition is None else definition
        function = self._code.function_at(address)
        if function is None or pointer is not None:
            return address
        return function if function.is_decoded or function.reads_return_address else address


def _may_return_unseen(callee: Hashable) -> bool:
    if isinstance(callee, str):
        return callee not in NEVER_RETURN and not THROWS.match(callee)
    return isinstance(callee, int)


def _closure(first: set[Hashable], steps: dict[Hashable, list[Hashable]]) -> set[Hashable]:
    found, pending = set(first), list(first)
    while pending:
        new = set(steps.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
