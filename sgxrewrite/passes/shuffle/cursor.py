"""Reads the numbers of unwind tables and exception tables."""

from __future__ import annotations

OMITTED, PC_RELATIVE, INDIRECT = 0xFF, 0x10, 0x80
UNSIGNED_LEB, SIGNED_LEB = 0x1, 0x9
SIZES = {0x0: 8, 0x2: 2, 0x3: 4, 0x4: 8, 0xA: 2, 0xB: 4, 0xC: 8}
LONGEST_LEB = 10
ADDRESS_LIMIT = 1 << 64  # a whole word is unsigned, even if it leads backwards


class UnreadableTable(Exception):
    """It ends early, or has a form that no x86-64 compiler uses."""


class Cursor:
    def __init__(self, data: bytes, address: int) -> None:
        self.data, self.address, self.position = data, address, 0

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.data)

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise UnreadableTable
        return self.data[start : self.position]

    def part(self, size: int) -> Cursor:
        address = self.address + self.position
        return Cursor(self.take(size), address)

    def byte(self) -> int:
        return self.take(1)[0]

    def leb(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 7 * LONGEST_LEB, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift if signed and byte & 0x40 else 0)
        raise UnreadableTable

    def encoded(self, encoding: int) -> int:
        """A number in one of the DW_EH_PE forms. Zero stays zero, as it does for unwinders."""
        place, form = self.address + self.position, encoding & 0xF
        if encoding & 0xF0 not in (0, PC_RELATIVE):
            raise UnreadableTable
        if form in (UNSIGNED_LEB, SIGNED_LEB):
            value = self.leb(signed=form == SIGNED_LEB)
        elif form in SIZES:
            value = int.from_bytes(self.take(SIZES[form]), "little", signed=form > 8)
        else:
            raise UnreadableTable
        return (value + place) % ADDRESS_LIMIT if value and encoding & PC_RELATIVE else value
