"""Which instructions of an object have copies, and how control gets into and out of those."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sgxrewrite.elf.reader import page_down
from sgxrewrite.passes.find_candidates import SITE_KINDS
from sgxrewrite.passes.instructions import Instruction
from sgxrewrite.passes.place_jumps import Entrance


class Hook(NamedTuple):
    """A request to the shuffler (abi/shuffle.h) that comes before an instruction's copy."""

    number: int
    register: str
    offset: int | None = None  # from the register to the word; None if the register is the word


@dataclass
class Detours:
    """The tables go by original addresses."""

    copied: dict[int, Instruction] = field(default_factory=dict)
    entrances: dict[int, Entrance] = field(default_factory=dict)
    hooks: dict[int, Hook] = field(default_factory=dict)

    def branches_to_copy(self, branch: Instruction) -> bool:
        """Not in another page: the program may make that one writable, and change its code."""
        target = branch.branch_target
        if target is None or target not in self.copied:
            return False
        return page_down(target) == page_down(branch.address)

    def runs_on_in_copy(self, instruction: Instruction) -> bool:
        """Behind a site that costs a search, so there an entrance is left to lead back in."""
        if instruction.mnemonic == "jmp" or instruction.end not in self.copied:
            return False
        return instruction.mnemonic not in SITE_KINDS or instruction.end not in self.entrances

    def reached(self) -> dict[int, Entrance]:
        """Each copy that control can get to, with the nearest entrance that leads there."""
        found, pending = dict(self.entrances), list(self.entrances)
        for address in pending:
            for following in self._copies_after(self.copied[address]):
                if following not in found:
                    found[following] = found[address]
                    pending.append(following)
        return found

    def _copies_after(self, instruction: Instruction) -> Iterator[int]:
        if self.runs_on_in_copy(instruction):
            yield instruction.end
        if instruction.branch_target is not None and self.branches_to_copy(instruction):
            yield instruction.branch_target
