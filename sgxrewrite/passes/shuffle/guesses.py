"""What bytes that were not decoded may refer to, read as code from every offset."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from sgxrewrite.passes.references import FAR_BRANCH, LEA, LOADS
from sgxrewrite.passes.shuffle.pieces import Code

SHORT_BRANCH = rb"[\x70-\x7f\xe0-\xe3\xeb]"
SHORT_REACH = 130
ABSOLUTE = struct.Struct("<I")


@dataclass
class Guesses:
    """Most are chance matches."""

    targets: set[int] = field(default_factory=set)
    taken: set[int] = field(default_factory=set)
    accessed: set[int] = field(default_factory=set)


def guess_references(code: Code) -> Guesses:
    guesses = Guesses()
    extents = [range(each.start, each.end) for each in code.pieces if not each.is_decoded]
    for extent in (*extents, *code.other_segments()):
        start, data = extent.start, code.elf.read(extent.start, len(extent))
        guesses.targets.update(_relative(FAR_BRANCH + rb"|\xc7\xf8", 4, data, start))
        guesses.targets.update(_relative(SHORT_BRANCH, 1, data[:SHORT_REACH], start))
        tail = data[-SHORT_REACH:]
        guesses.targets.update(_relative(SHORT_BRANCH, 1, tail, extent.stop - len(tail)))
        guesses.taken.update(_relative(LEA, 4, data, start))
        guesses.accessed.update(_relative(b"|".join(LOADS), 4, data, start))
        if code.is_fixed:
            guesses.targets.update(_absolute(data, code.extent))
    return guesses


def _relative(opcode: bytes, size: int, data: bytes, start: int) -> Iterator[int]:
    for match in re.finditer(rb"(?=(?:%b)(.{%d}))" % (opcode, size), data, re.DOTALL):
        yield start + match.end(1) + int.from_bytes(match[1], "little", signed=True)


def _absolute(data: bytes, extent: range) -> Iterator[int]:
    for skipped in range(ABSOLUTE.size):
        count = max(len(data) - skipped, 0) // ABSOLUTE.size
        words = ABSOLUTE.iter_unpack(data[skipped : skipped + count * ABSOLUTE.size])
        yield from (word for [word] in words if word in extent)
