"""Gives the prebuilt proxy a library's name, symbols and versions.

All that is new goes into one more segment, so none of the proxy's own bytes move. LIEF cannot
define versions, which is why the tables are written here.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping, Sequence

import lief

from sgxrewrite.operations.splitting.exports import VERSION_IS_HIDDEN, Exports
from sgxrewrite.support.abi import PAGE_SIZE, round_up
from sgxrewrite.support.native_parts import NATIVE_FOLDER, read_native

SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
DYNAMIC_ENTRY = struct.Struct("<QQ")
VERSION_DEFINITION = struct.Struct("<HHHHIIIII")  # with its one name
SECTION_TABLE_FIELD, SECTION_COUNT_FIELD = 0x28, 0x3C
PT_LOAD, PT_NOTE, READ_AND_EXECUTE = 1, 4, 5
SHT_PROGBITS, ALLOCATED_CODE = 1, 6
GLOBAL_OBJECT, GLOBAL_FUNCTION = 0x11, 0x12
CONSTANT_ALIGNMENT = 64
STUB_SIZE = 16
MOV_R11D, LEA_RDI, JMP, INT3 = b"\x41\xbb", b"\x48\x8d\x3d", b"\xe9", b"\xcc"
TAG = lief.ELF.DynamicEntry.TAG


def make_proxy(
    soname: str, exports: Exports, listed: Sequence[str], table: bytes, provided: Mapping[str, str]
) -> bytes:
    """`provided` has the functions that the proxy answers itself, with its own names for them."""
    proxy = _Proxy()
    defaults = exports.defaults()
    # An older version of a function is served only if it is the same code.
    served = {(name, defaults[name].address): index for index, name in enumerate(listed)}
    served |= {(name, defaults[name].address): at for at, name in enumerate(provided, len(listed))}
    unlisted = [each for each in exports.functions if (each.name, each.address) not in served]
    shown = [each.name if each.is_default else f"{each.name}@{each.version}" for each in unlisted]

    interface = proxy.append(table)
    own_name = proxy.append(os.fsencode(soname) + b"\0", alignment=1)
    names = [proxy.append(os.fsencode(name) + b"\0", alignment=1) for name in shown]
    stubs = [
        proxy.add_stub(MOV_R11D + struct.pack("<I", index), "proxy_entry")
        for index in range(len(listed))
    ]
    stubs += [proxy.add_stub(b"", target) for target in provided.values()]
    refusals = {}
    for export, name in zip(unlisted, names, strict=True):
        distance = name - (proxy.next_address() + len(LEA_RDI) + 4)
        refusals[export] = proxy.add_stub(LEA_RDI + struct.pack("<i", distance), "proxy_unlisted")
    proxy.set_additions(interface, stubs[0], own_name)

    constants = {each: proxy.add_constant(it) for each, it in exports.constants.items()}
    numbers = proxy.define_versions(soname, exports.versions)
    for each, address in constants.items():
        version = numbers[each.version] if each.version else 1
        version |= 0 if each.is_default else VERSION_IS_HIDDEN
        proxy.export(each.name, address, version, GLOBAL_OBJECT, len(exports.constants[each]))
    for each in exports.functions:
        version = numbers[each.version] if each.version else 1
        address = refusals.get(each) or stubs[served[each.name, each.address]]
        proxy.export(each.name, address, version | (0 if each.is_default else VERSION_IS_HIDDEN))
    return proxy.finish(stubs[0], STUB_SIZE * (len(stubs) + len(refusals)))


def elf_hash(name: str) -> int:
    value = 0
    for byte in os.fsencode(name):
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


class _Proxy:
    def __init__(self) -> None:
        self._file = bytearray(read_native("library-proxy"))
        elf = lief.ELF.parse(NATIVE_FOLDER / "library-proxy")
        assert elf is not None
        self._elf = elf
        self._own = {each.name: each.value for each in elf.dynamic_symbols}
        end = max(each.virtual_address + each.virtual_size for each in elf.segments)
        # The new segment's addresses equal its offsets.
        self._start = round_up(max(end, len(self._file)), PAGE_SIZE)
        self._file += bytes(self._start - len(self._file))
        self._strings = self._content(".dynstr")
        self._symbols = self._content(".dynsym")
        self._versions = self._content(".gnu.version")
        self._hashes: dict[int, int] = {}  # by a symbol's index; the proxy's own are not found
        self._section_count = len(elf.sections)
        self._constants_end = 0

    def next_address(self, alignment: int = STUB_SIZE) -> int:
        return round_up(len(self._file), alignment)

    def append(self, data: bytes | bytearray, alignment: int = STUB_SIZE) -> int:
        address = self.next_address(alignment)
        self._file += bytes(address - len(self._file)) + data
        return address

    def add_stub(self, first_instruction: bytes, target: str) -> int:
        end = self.next_address() + len(first_instruction) + len(JMP) + 4
        code = first_instruction + JMP + struct.pack("<i", self._own[target] - end)
        return self.append(code.ljust(STUB_SIZE, INT3))

    def add_constant(self, content: bytes) -> int:
        """Call it straight after the stubs, whose section it shares."""
        address = self.append(content, CONSTANT_ALIGNMENT)
        self._constants_end = len(self._file)
        return address

    def set_additions(self, interface: int, stubs: int, soname: int) -> None:
        address = self._own["proxy_additions"]
        offset = self._elf.virtual_address_to_offset(address)
        assert isinstance(offset, int)
        distances = (each - address for each in (interface, stubs, soname))
        struct.pack_into("<qqq", self._file, offset, *distances)

    def define_versions(self, soname: str, versions: Sequence[str]) -> dict[str, int]:
        """Their numbers follow those of the versions that the proxy itself needs."""
        first = max(number for (number,) in struct.iter_unpack("<H", self._versions)) + 1
        numbers = {name: number for number, name in enumerate(versions, first)}
        rows = [(soname, 1), *numbers.items()]
        data = bytearray()
        for count, (name, number) in enumerate(rows, 1):
            step = VERSION_DEFINITION.size if count < len(rows) else 0
            fields = (1, number == 1, number, 1, elf_hash(name), VERSION_DEFINITION.size - 8, step)
            data += VERSION_DEFINITION.pack(*fields, self._string(name), 0)
        self._replace(".gnu.version_d", TAG.VERDEF, data, info=len(rows))
        self._set(TAG.VERDEFNUM, len(rows))
        self._set(TAG.SONAME, self._string(soname))
        # The proxy's own symbols lose their placeholder version.
        for index, symbol in enumerate(self._elf.dynamic_symbols):
            if symbol.shndx:
                struct.pack_into("<H", self._versions, 2 * index, 0)
        return numbers

    def export(
        self,
        name: str,
        address: int,
        version: int,
        kind: int = GLOBAL_FUNCTION,
        size: int = STUB_SIZE,
    ) -> None:
        self._hashes[len(self._symbols) // SYMBOL.size] = elf_hash(name)
        fields = (self._string(name), kind, 0, self._section_count, address, size)
        self._symbols += SYMBOL.pack(*fields)
        self._versions += struct.pack("<H", version)

    def finish(self, stubs: int, stubs_size: int) -> bytes:
        count = len(self._symbols) // SYMBOL.size
        buckets, chains = [0] * count, [0] * count
        for index, value in self._hashes.items():
            chains[index], buckets[value % count] = buckets[value % count], index
        hashes = struct.pack(f"<{2 + 2 * count}I", count, count, *buckets, *chains)
        self._replace(".hash", TAG.HASH, hashes)
        self._replace(".dynsym", TAG.SYMTAB, self._symbols)
        self._replace(".gnu.version", TAG.VERSYM, self._versions)
        self._replace(".dynstr", TAG.STRTAB, self._strings)
        self._set(TAG.STRSZ, len(self._strings))
        self._add_segment()
        self._add_section(stubs, max(stubs_size, self._constants_end - stubs))
        return bytes(self._file)

    def _add_segment(self) -> None:
        """In place of the note's, which is linked in only to leave room for this."""
        start, count = self._elf.header.program_header_offset, len(self._elf.segments)
        span = slice(start, start + count * SEGMENT.size)
        rows = [row for row in SEGMENT.iter_unpack(self._file[span]) if row[0] != PT_NOTE]
        assert len(rows) == count - 1
        size = len(self._file) - self._start
        last_load = max(index for index, row in enumerate(rows) if row[0] == PT_LOAD)
        added = (PT_LOAD, READ_AND_EXECUTE, *[self._start] * 3, size, size, PAGE_SIZE)
        rows.insert(last_load + 1, added)
        self._file[span] = b"".join(SEGMENT.pack(*row) for row in rows)

    def _add_section(self, address: int, size: int) -> None:
        """For the stubs, since a static linker wants a section for each symbol."""
        start = self._elf.header.section_header_offset
        rows = self._file[start : start + self._section_count * SECTION.size]
        name = SECTION.unpack_from(self._file, self._section_row(".text"))[0]
        rows += SECTION.pack(
            name, SHT_PROGBITS, ALLOCATED_CODE, address, address, size, 0, 0, 16, 0
        )
        struct.pack_into("<Q", self._file, SECTION_TABLE_FIELD, self.append(rows))
        struct.pack_into("<H", self._file, SECTION_COUNT_FIELD, self._section_count + 1)

    def _section_row(self, name: str) -> int:
        index = [each.name for each in self._elf.sections].index(name)
        return self._elf.header.section_header_offset + index * SECTION.size

    def _content(self, name: str) -> bytearray:
        offset, size = SECTION.unpack_from(self._file, self._section_row(name))[4:6]
        return self._file[offset : offset + size]

    def _string(self, text: str) -> int:
        offset = len(self._strings)
        self._strings += os.fsencode(text) + b"\0"
        return offset

    def _replace(self, name: str, tag: TAG, data: bytes | bytearray, info: int = 0) -> None:
        address = self.append(data)
        row = list(SECTION.unpack_from(self._file, self._section_row(name)))
        row[3:6], row[7] = (address, address, len(data)), info or row[7]
        SECTION.pack_into(self._file, self._section_row(name), *row)
        self._set(tag, address)

    def _set(self, tag: TAG, value: int) -> None:
        start = SECTION.unpack_from(self._file, self._section_row(".dynamic"))[4]
        tags = [number for number, _ in DYNAMIC_ENTRY.iter_unpack(self._content(".dynamic"))]
        place = start + tags.index(tag.value) * DYNAMIC_ENTRY.size
        DYNAMIC_ENTRY.pack_into(self._file, place, tag.value, value)
