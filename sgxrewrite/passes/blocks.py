"""Decodes blocks: instructions that all run if the first does. Whether that runs is left open."""

from __future__ import annotations

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.find_functions import CodeMap
from sgxrewrite.passes.instructions import (
    BRANCHES,
    IMPLAUSIBLE,
    TERMINATORS,
    Instruction,
    decode,
)

BLOCK_ENDS = BRANCHES | TERMINATORS | {"syscall", "sysenter", "int"}
BATCH_SIZE = 192
# Decoded code takes about a hundred times its size in memory.
REGION_LIMIT = 4 << 20

Block = tuple[Instruction, ...]


class Blocks:
    def __init__(self, elf: Elf, code_map: CodeMap) -> None:
        self._elf = elf
        self._code_map = code_map
        self._instructions: dict[int, Instruction] = {}
        self._blocks: dict[int, Block] = {}

    def at(self, start: int) -> Block:
        """Empty if the bytes turn into something that is not code before the block ends."""
        if start not in self._blocks:
            self._blocks[start] = self._read_block(start)
        return self._blocks[start]

    def instruction_at(self, address: int) -> Instruction | None:
        region = self._code_map.region_at(address)
        if region is None or region.end - region.start > REGION_LIMIT:
            return None
        if address not in self._instructions:
            for each in decode(self._elf.read(address, BATCH_SIZE), address):
                self._instructions.setdefault(each.address, each)
        found = self._instructions.get(address)
        if found is None or found.mnemonic in IMPLAUSIBLE or found.code == b"\0\0":
            return None
        return None if found.end > region.end and not self._is_code(found) else found

    def _is_code(self, instruction: Instruction) -> bool:
        return all(map(self._code_map.region_at, range(instruction.address, instruction.end)))

    def _read_block(self, address: int) -> Block:
        block = []
        while each := self.instruction_at(address):
            block.append(each)
            address = each.end
            if each.mnemonic in BLOCK_ENDS or self._code_map.ends_function(address):
                return tuple(block)
        return ()
