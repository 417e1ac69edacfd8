"""Finds instructions by their bytes, and decodes only the code around a match."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sgxrewrite.elf.reader import PF_X, Elf
from sgxrewrite.passes.find_functions import QUICK_DECODING_LIMIT, Ranges
from sgxrewrite.passes.instructions import Instruction, decode
from sgxrewrite.passes.unwind_tables import (
    eh_frame_from_header,
    eh_frame_from_search,
    read_eh_frame,
)

# How many bytes are decoded on each side of a match that no unwind entry covers.
REACH = 160


class Match(NamedTuple):
    code: list[Instruction]  # in the order of addresses
    position: int  # of the instruction that matched
    is_function: bool  # the code is all that an unwind entry covers


class CodeSearch:
    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        self._latest: tuple[range, list[Instruction]] = (range(0), [])

    def addresses_of(self, pattern: re.Pattern[bytes]) -> Iterator[int]:
        for load in self.elf.loads:
            if load.flags & PF_X and load.file_size:
                found = pattern.finditer(self.elf.data, load.offset, load.offset + load.file_size)
                yield from [each.start() - load.offset + load.address for each in found]

    def instruction_at(self, address: int) -> Match | None:
        """None if the address lies within another instruction."""
        extent, is_function = self._functions.around(address)
        if is_function and len(extent) <= QUICK_DECODING_LIMIT:
            if self._latest[0] != extent:
                self._latest = extent, self._decode(extent.start, extent.stop)
            code = self._latest[1]
            if code and code[-1].end > address:
                return _match(code, address, is_function=True)
        # A decoder that starts anywhere in code soon falls into step.
        start, end = max(extent.start, address - REACH), min(extent.stop, address + REACH)
        while start <= address:
            code = self._decode(start, end)
            if code and code[-1].end > address:
                return _match(code, address, is_function=False)
            start = (code[-1].end if code else start) + 1
        return None

    def _decode(self, start: int, end: int) -> list[Instruction]:
        return list(decode(self.elf.read(start, end - start), start))

    @cached_property
    def _functions(self) -> Ranges:
        table = eh_frame_from_header(self.elf) or eh_frame_from_search(self.elf)
        return Ranges(read_eh_frame(self.elf, table).functions)


def _match(code: list[Instruction], address: int, is_function: bool) -> Match | None:
    positions = (index for index, each in enumerate(code) if each.address == address)
    return next((Match(code, each, is_function) for each in positions), None)
