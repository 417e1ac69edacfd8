"""Pins the functions that other code, or data, gives reason to doubt."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from sgxrewrite.passes.shuffle import reasons
from sgxrewrite.passes.shuffle.arrivals import Arrivals
from sgxrewrite.passes.shuffle.pieces import Code, Piece
from sgxrewrite.passes.shuffle.symbols import STT_OBJECT, Symbols


def pin_patched(code: Code, patches: Iterable[range]) -> None:
    for patch in patches:
        for address in patch:
            if function := code.function_at(address):
                function.pin_for(reasons.PATCHED)
            else:
                _reserve_padding(code, address)


def pin_data(code: Code, symbols: Symbols, arrivals: Arrivals) -> None:
    """Code that is read must stay, and so must code whose inner addresses are computed with."""
    functions, guesses = code.functions, arrivals.guesses
    objects = (each.address for each in symbols.all if each.type == STT_OBJECT and each.address)
    for address in chain(objects, guesses.accessed, *(each.accessed for each in functions)):
        if function := code.function_at(address):
            function.pin_for(reasons.READ_AS_DATA)
        else:
            _reserve_padding(code, address)
    for address in chain(guesses.taken, *(each.taken for each in functions)):
        if (function := code.function_at(address)) is None:
            _reserve_padding(code, address)
        elif address != function.start and not (
            function.is_stubs and code.starts_instruction(address)
        ):
            function.pin_for(reasons.LABEL_TAKEN)


def pin_strange_arrivals(code: Code, arrivals: Arrivals) -> None:
    branch_targets = set[int]().union(*(each.calls | each.jumps for each in code.functions))
    pointers, dispatchers = set(arrivals.pointers.values()), _dispatchers(code)
    for address in branch_targets | arrivals.declared | pointers:
        if (function := code.function_at(address)) is None:
            _reserve_padding(code, address)
        elif not code.starts_instruction(address):
            function.pin_for(reasons.SPLIT_INSTRUCTION)
    for address in arrivals.guesses.targets:
        _reserve_padding(code, address)
    for address in pointers - arrivals.declared:
        function = code.function_at(address)
        if function and address != function.start and function not in dispatchers:
            function.pin_for(reasons.LABEL_STORED)

    reached, labels = (
        branch_targets | arrivals.declared | arrivals.cases,
        pointers | arrivals.numbers,
    )
    for function in code.functions:
        for orphan in () if function.is_stubs else function.orphans:
            is_label = function in dispatchers and not labels.isdisjoint(orphan)
            if not is_label and reached.isdisjoint(orphan):
                function.pin_for(reasons.UNREACHED)


def _dispatchers(code: Code) -> set[Piece]:
    """A pointer to a function's middle is a label's only if some part of it can jump there."""
    found = {each for each in code.functions if each.jumps_indirectly}
    for function in code.functions:
        parts = [it for it in map(code.function_at, function.jumps) if it and not it.is_stubs]
        if function.jumps_indirectly:
            found.update(parts)
        elif any(each.jumps_indirectly for each in parts):
            found.add(function)
    return found


def pin_computed_targets(code: Code) -> None:
    """A computed address may lie in a cold part, or in any function whose address went into it."""
    computing = {each for each in code.functions if each.computes_targets}
    for function in computing:
        function.pin_for(reasons.COMPUTED_JUMP)
    for function in code.functions:
        if function in computing:
            for other in filter(None, map(code.function_at, function.taken | function.jumps)):
                if not other.is_stubs:
                    other.pin_for(reasons.COMPUTED_TARGET)
        for target in function.jumps if computing else ():
            if (home := code.function_at(target)) and home in computing and target != home.start:
                function.pin_for(reasons.COMPUTED_TARGET)


def _reserve_padding(code: Code, address: int) -> None:
    """Keeps units out of the padding that holds the address, if any does."""
    if address in code.extent and (index := code.index_at(address)) >= 0:
        piece = code.pieces[index]
        if piece.end <= address < piece.padded_end:
            piece.padded_end = piece.end
