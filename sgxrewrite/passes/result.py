"""What the rewriter makes of one object."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

# The tactics by which a site can reach the runtime.
OVERWRITE, PADDING, TRAP = "overwrite", "padding", "trap"


class Treatment(Enum):
    PLAIN = auto()
    HOOKED = auto()  # it stays in place, in an image that shuffles
    SHUFFLED = auto()


class SiteReport(NamedTuple):
    kind: str  # syscall, cpuid, rdtsc or rdtscp
    address: int
    tactic: str  # overwrite, padding or trap
    reason: str  # why it traps, always or on some paths

    @property
    def patched(self) -> bool:
        return self.tactic != TRAP


class PinnedCode(NamedTuple):
    address: int
    size: int
    name: str  # empty if no symbol tells
    reason: str


class ShuffleReport(NamedTuple):
    """The bytes are those of functions and of all else in code sections, but not of padding."""

    code_bytes: int
    moved_bytes: int
    moved_functions: int
    units: int
    pinned: tuple[PinnedCode, ...]


class Rewrite(NamedTuple):
    blob: bytes = b""  # see abi/rewrite.h
    sites: tuple[SiteReport, ...] = ()
    claims_gs: bool = False
    shuffle: ShuffleReport | None = None  # if the blob has a plan
    hooks: tuple[str, ...] = ()  # the functions that have one
    stack_switch: int | None = None  # where it switches stacks by itself
