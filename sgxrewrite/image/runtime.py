"""The runtime that was compiled when this package was built, as the pages of an enclave."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from sgxrewrite.elf.reader import PF_R, PF_W, PF_X, Elf
from sgxrewrite.image.measurement import Segment, hash_of_hashed_pages
from sgxrewrite.support import abi
from sgxrewrite.support.native_parts import read_native

PF_HASHED = 0x100000  # see runtime-stub/runtime.ld
_RIGHTS = {PF_R: abi.SECINFO_R, PF_W: abi.SECINFO_W, PF_X: abi.SECINFO_X}


@dataclass(frozen=True)
class Runtime:
    segments: tuple[Segment, ...]
    entry: int
    enclu_sites: bytes


@functools.cache
def installed_runtime(shuffles: bool = False) -> Runtime:
    elf = Elf(read_native("runtime-shuffling" if shuffles else "runtime"), "the runtime")
    segments: list[Segment] = []
    for load in elf.loads:
        data = elf.read(load.address, load.file_size)
        if segments and segments[-1].is_hashed and not load.flags & PF_HASHED:
            digest = hash_of_hashed_pages(segments)
            data = digest + data[len(digest) :]
        segments += _segments_of(load.address, load.memory_size, load.flags, data)
    return Runtime(tuple(segments), elf.header.entry, elf.section_bytes(".enclu_sites"))


def _segments_of(address: int, size: int, elf_flags: int, data: bytes) -> list[Segment]:
    """The pages with content, then those that the runtime clears when it starts."""
    flags = abi.SECINFO_REG | sum(right for bit, right in _RIGHTS.items() if elf_flags & bit)
    data = abi.pad(data, abi.PAGE_SIZE)
    rest = abi.round_up(size, abi.PAGE_SIZE) - len(data)
    both = (
        Segment(address, len(data), flags, measured=not elf_flags & PF_HASHED, data=data),
        Segment(address + len(data), rest, flags, measured=False),
    )
    return [segment for segment in both if segment.size]
