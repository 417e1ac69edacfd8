"""The stubs of the PLT, and those among them that lead back into their own object."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from sgxrewrite.elf.reader import PT_GNU_RELRO, page_down
from sgxrewrite.elf.relocations import Relocations
from sgxrewrite.passes.shuffle.pieces import Code
from sgxrewrite.passes.shuffle.symbols import Symbols
from sgxrewrite.support.abi import WORD

# As GNU ld, lld and mold write it.
STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
LONGEST_STUB = 17


class OwnStub(NamedTuple):
    address: int
    pointer: int
    definition: int  # what the pointer will hold, unless another object has the same symbol


def pointer_of_stub(code: Code, address: int) -> int | None:
    stub = STUB.match(code.elf.read(address, LONGEST_STUB))
    if stub is None or address not in code.extent:
        return None
    return address + stub.end() + int.from_bytes(stub[1], "little", signed=True)


def find_own_stubs(code: Code, symbols: Symbols) -> Iterator[OwnStub]:
    """Only those whose pointers become read-only. The runtime checks what these really hold."""
    if (relro := code.elf.segment_of_type(PT_GNU_RELRO)) is None:
        return
    fixed = range(relro.address, page_down(relro.address + relro.memory_size), WORD.size)
    relocations = Relocations(code.elf)
    definitions = {each.name: each.address for each in symbols.dynamic if each.address}
    for address in sorted({target for it in code.functions for _, target in it.far_branches}):
        home, pointer = code.function_at(address), pointer_of_stub(code, address)
        if home and home.is_stubs and pointer is not None and pointer in fixed:
            name = relocations.import_at(pointer).decode("latin-1")
            if name in definitions:
                yield OwnStub(address, pointer, definitions[name])
