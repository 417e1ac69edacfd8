"""Sections and symbols, read by LIEF. They are hints: an object may lack them or lie in them."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sgxrewrite.elf.reader import SECTION, Elf

if TYPE_CHECKING:
    import lief

SHF_ALLOC_AND_EXECINSTR = 0x6
SHT_SYMTAB = 2
SECTION_TYPE = struct.Struct("<4xI56x")
INITIALISER_SECTIONS = (".preinit_array", ".init_array", ".fini_array")


@dataclass
class Tables:
    """Ranges of addresses."""

    code_sections: list[range] = field(default_factory=list)
    eh_frame: range | None = None
    initialiser_arrays: list[range] = field(default_factory=list)
    functions: list[range] = field(default_factory=list)  # empty where a symbol has no size
    objects: list[range] = field(default_factory=list)


def read_tables(elf: Elf) -> Tables:
    import lief  # takes longer than all the rest of a small build

    lief.logging.disable()
    config = lief.ELF.ParserConfig()
    config.parse_relocations = config.parse_symbol_versions = False
    config.parse_notes = config.parse_overlay = False
    config.count_mtd = lief.ELF.ParserConfig.DYNSYM_COUNT.SECTION
    config.parse_dyn_symbols = config.parse_symtab_symbols = _has_sections(elf)
    # Given bytes, LIEF holds three copies of them; given a file, one.
    with open(os.memfd_create("object"), "wb") as file:
        file.write(elf.data)
        file.flush()
        path = f"/proc/self/fd/{file.fileno()}"
        binary = lief.ELF.parse(path if os.path.exists(path) else bytes(elf.data), config)
    tables = Tables()
    if binary is not None:
        _read_sections(binary, tables)
        _read_symbols(binary, tables)
    return tables


def is_stripped(elf: Elf) -> bool:
    """Whether it has no symbols but the dynamic linker's. This needs no LIEF."""
    start = elf.header.sections_offset
    size = elf.header.section_count * SECTION.size if _has_sections(elf) else 0
    return (SHT_SYMTAB,) not in SECTION_TYPE.iter_unpack(elf.data[start : start + size])


def _has_sections(elf: Elf) -> bool:
    header = elf.header
    end = header.sections_offset + header.section_count * SECTION.size
    return header.section_count > 0 and end <= len(elf.data)


def _read_sections(binary: lief.ELF.Binary, tables: Tables) -> None:
    for section in binary.sections:
        extent = range(section.virtual_address, section.virtual_address + section.size)
        if section.flags & SHF_ALLOC_AND_EXECINSTR == SHF_ALLOC_AND_EXECINSTR:
            tables.code_sections.append(extent)
        elif section.name == ".eh_frame":
            tables.eh_frame = extent
        elif section.name in INITIALISER_SECTIONS:
            tables.initialiser_arrays.append(extent)


def _read_symbols(binary: lief.ELF.Binary, tables: Tables) -> None:
    stt_object, stt_func, stt_gnu_ifunc = 1, 2, 10
    kinds = {
        stt_object: tables.objects,
        stt_func: tables.functions,
        stt_gnu_ifunc: tables.functions,
    }
    for symbols in (binary.dynamic_symbols, binary.symtab_symbols):
        for symbol in symbols:
            if symbol.shndx and (ranges := kinds.get(symbol.information & 0xF)) is not None:
                ranges.append(range(symbol.value, symbol.value + symbol.size))
