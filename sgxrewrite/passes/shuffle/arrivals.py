"""Every address in a function at which control may arrive by its original address, and more."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from sgxrewrite.elf.relocations import DT_FINI, DT_INIT, records
from sgxrewrite.passes.shuffle.guesses import Guesses, guess_references
from sgxrewrite.passes.shuffle.pieces import Code
from sgxrewrite.passes.shuffle.stored_addresses import relocated_addresses, words_within
from sgxrewrite.passes.shuffle.symbols import Symbols
from sgxrewrite.support.abi import PAGE_SIZE

DISTANCE = struct.Struct("<i")
TABLE_CHUNK = 256
DT_TLSDESC_PLT = 0x6FFFFEF6


@dataclass
class Arrivals:
    """Direct branches from decoded functions are not here: those depend on what is pinned."""

    declared: set[int]  # symbols, landing pads and the object's own entry points
    pointers: dict[int, int]  # by their places in data
    numbers: set[int]  # words of a fixed-address program, which may be pointers
    cases: set[int]  # of tables of distances
    guesses: Guesses

    def entries(self, code: Code) -> set[int]:
        found = (self.declared, self.pointers.values(), self.numbers, self.cases)
        starts = (each.start for each in code.functions)
        taken = (each.taken for each in code.functions)
        others = chain(*found, self.guesses.targets, self.guesses.taken, *taken)
        return {*starts, *filter(code.starts_instruction, others)}


def find_arrivals(code: Code, symbols: Symbols) -> Arrivals:
    elf, tags, guesses = code.elf, dict(code.elf.dynamic_entries()), guess_references(code)
    declared = {elf.header.entry, *(tags.get(it, 0) for it in (DT_INIT, DT_FINI, DT_TLSDESC_PLT))}
    declared.update(each.address for each in symbols.dynamic)
    declared.update(*(each.landing_pads for each in code.functions))
    relocated = relocated_addresses(elf, symbols.dynamic)
    return Arrivals(
        declared,
        pointers={place: address for place, address in relocated if address in code.extent},
        numbers=words_within(elf, code.extent) if code.is_fixed else set(),
        cases=set(_cases(code, guesses)),
        guesses=guesses,
    )


def _cases(code: Code, guesses: Guesses) -> Iterator[int]:
    """Tries every address that code takes as a table, since its use may be far from its `lea`.

    A table has no end mark. It is read while it leads among the functions, up to the next address
    that is surely a table. Any other address may be an array's, less some offset.
    """
    used = set[int]().union(*(each.tables for each in code.functions))
    sure = sorted(each for each in used if _leads_to_code(code, each))
    # Where constants share the segment, any small number would lead into it.
    functions = range(code.functions[0].start - PAGE_SIZE, code.functions[-1].end + PAGE_SIZE)
    budget = len(code.elf.data)  # real tables take a small part of this, however they overlap
    for table in guesses.taken.union(*(each.taken for each in code.functions)):
        if table not in used and code.starts_instruction(table):
            continue
        index = bisect_right(sure, table)
        reach = (
            functions if table in code.extent else range(code.extent.start, code.extent.stop + 1)
        )
        for distance in _distances(code, table, sure[index] if index < len(sure) else 1 << 64):
            if distance == 0 or table + distance not in reach:
                break
            if (budget := budget - 1) < 0:
                raise TooManyTables
            yield table + distance


def _leads_to_code(code: Code, table: int) -> bool:
    first = _distances(code, table, table + DISTANCE.size)
    return any(code.starts_instruction(table + each) for each in first)


class TooManyTables(Exception):
    """Reading them all would take too long."""


def _distances(code: Code, start: int, end: int) -> Iterator[int]:
    for at in range(start, end, TABLE_CHUNK):
        if code.elf.load_at(at) is None:
            return
        chunk = range(at, min(at + TABLE_CHUNK, end))
        yield from (distance for [distance] in records(code.elf, chunk, DISTANCE))
