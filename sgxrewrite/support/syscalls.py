"""The syscall table that the installed runtime was built from."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from typing import Literal

from sgxrewrite.support.native_parts import read_native


@dataclass(frozen=True)
class Syscall:
    """One x86-64 system call, and what an enclave does with it."""

    name: str
    number: int
    subsystem: str
    disposition: Literal["forwarded", "wrapped", "inside", "refused"]
    errno: str | None  # of a refused call, or of a variant that is not listed
    note: str
    variants: tuple[str, ...]
    locked: Literal["protected", "refused", "listed"] = "refused"
    # The group in `syscalls.allowed` of a refused call, or the subject that `inspect` lists.
    locked_as: str | None = None

    @property
    def works(self) -> bool:
        return self.disposition != "refused"


@functools.cache
def load_table() -> tuple[Syscall, ...]:
    """Every call, by ascending number."""
    entries = json.loads(read_native("syscalls.json"))
    return tuple(Syscall(**entry | {"variants": tuple(entry["variants"])}) for entry in entries)


@functools.cache
def syscall_numbers() -> dict[str, int]:
    return {syscall.name: syscall.number for syscall in load_table()}
