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

DISTANCE = struct.Struct("<i")
TABLE_CHUNK = 256


@dataclass
class Arrivals:
    """Direct branches from decoded functions are not here: those depend on what is pinned."""

    declared: set[int]  # symbols, landing pads and the object's own entry points
    relocated: set[int]  # pointers in data
    numbers: set[int]  # words of a fixed-address program, which may be pointers
    cases: set[int]  # of tables of distances
    guesses: Guesses

    def entries(self, code: Code) -> set[int]:
        found = (self.declared, self.relocated, self.numbers, self.cases, self.guesses.targets)
        starts = (each.start for each in code.functions)
        taken = (each.taken for each in code.functions)
        others = chain(*found, self.guesses.taken, *taken)
        return {*starts, *filter(code.starts_instruction, others)}


def find_arrivals(code: Code, symbols: Symbols) -> Arrivals:
    elf, tags, guesses = code.elf, dict(code.elf.dynamic_entries()), guess_references(code)
    declared = {elf.header.entry, tags.get(DT_INIT, 0), tags.get(DT_FINI, 0)}
    declared.update(each.address for each in symbols.dynamic)
    declared.update(*(each.landing_pads for each in code.functions))
    return Arrivals(
        declared,
        relocated={it for it in relocated_addresses(elf, symbols.dynamic) if it in code.extent},
        numbers=words_within(elf, code.extent) if code.is_fixed else set(),
        cases=set(_cases(code, guesses)),
        guesses=guesses,
    )


def _cases(code: Code, guesses: Guesses) -> Iterator[int]:
    """Tries every address that code takes as a table, since its use may be far from its `lea`.

    A table has no end mark. It is read while it leads among the functions, up to the next address
    that is surely a table. Any other address may be an array's, less some offset.
    """
    sure = sorted({table for each in code.functions for table in each.tables})
    low, high = code.functions[0].start, code.functions[-1].end
    budget = len(code.elf.data)  # real tables take a small part of this, however they overlap
    for table in sorted(guesses.taken.union(*(each.taken for each in code.functions))):
        index = bisect_right(sure, table)
        end = sure[index] if index < len(sure) else 1 << 64
        if (
            code.function_at(table)
            and code.starts_instruction(table)
            and sure[index - 1 : index] != [table]
        ):
            continue
        for distance in _distances(code, table, end):
            if not low <= table + distance <= high or distance == 0:
                break
            if (budget := budget - 1) < 0:
                raise TooManyTables
            yield table + distance


class TooManyTables(Exception):
    """Reading them all would take too long."""


def _distances(code: Code, start: int, end: int) -> Iterator[int]:
    for at in range(start, end, TABLE_CHUNK):
        if code.elf.load_at(at) is None:
            return
        chunk = range(at, min(at + TABLE_CHUNK, end))
        yield from (distance for [distance] in records(code.elf, chunk, DISTANCE))
