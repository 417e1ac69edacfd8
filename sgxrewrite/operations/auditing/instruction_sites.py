"""Finds an image's instructions whose results differ from run to run, for the model to trap."""

from __future__ import annotations

import hashlib
import json
import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sgxrewrite.elf.reader import ELF_MAGIC, PF_X, Elf
from sgxrewrite.image.reader import Image, open_image
from sgxrewrite.passes.apply import apply_rewrite
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.cached import rewriter_identity
from sgxrewrite.passes.disassemble import Disassembly
from sgxrewrite.passes.find_candidates import Candidate
from sgxrewrite.passes.find_code import find_code
from sgxrewrite.passes.find_functions import find_functions
from sgxrewrite.passes.find_sites import find_sites
from sgxrewrite.passes.instructions import decode
from sgxrewrite.support import abi, cache
from sgxrewrite.support.abi import PAGE_SIZE
from sgxrewrite.support.errors import printable
from sgxrewrite.support.output import StrPath
from sgxrewrite.support.sources import hash_package_files

CACHE_TOPIC = "audit-sites"
# As `struct instruction_site` in loader/audit/processor/sites.h.
CONTEXT_LIMIT = 58
SITE = struct.Struct(f"<HHH{CONTEXT_LIMIT}s")
GATE_POINTERS_SIZE = 32
GENERATED_REMEDY = "remove code.generated if the server can do without"
UNPROVEN_REMEDY = "if it ever runs, give its function a symbol or an unwind entry"

# Each group has the name that Capstone gives the instruction. RDPID is RDSEED with a prefix.
PATTERN = re.compile(
    rb"\x0f(?:(?P<rdrand>\xc7[\xf0-\xf7])|(?P<rdseed>\xc7[\xf8-\xff])|(?P<xgetbv>\x01\xd0)"
    rb"|(?P<rdtscp>\x01\xf9)|(?P<rdtsc>\x31)|(?P<cpuid>\xa2)|(?P<lsl>\x03[\xc0-\xff]))"
)
RDPID_PREFIXES = re.compile(rb"\xf3[\x40-\x4f]?\Z")


@contextmanager
def open_site_table(image: StrPath) -> Iterator[IO[bytes]]:
    """A file with the image's sites, for the loader."""
    with tempfile.TemporaryFile() as file:
        with open_image(image) as opened:
            file.writelines(_cached_sites(*each)[0] for each in _objects(opened))
        file.flush()
        yield file


def unrecorded_instructions(image: StrPath) -> list[str]:
    """A warning for each part of the image in which such an instruction could run unseen."""
    risk = "is not recorded, so an honest run that depends on it fails its audit"
    warnings = []
    with open_image(image) as opened:
        if opened.settings.generated_code:
            warnings.append(f"rdtsc, rdrand or cpuid in generated code {risk}; {GENERATED_REMEDY}")
        for data, blob, path in _objects(opened):
            for kind, address in _cached_sites(data, blob, path)[1][:1]:
                site = f"{printable(path)}: the {kind} at {address:#x} is not proven to be code"
                warnings.append(f"{site} and {risk}; {UNPROVEN_REMEDY}")
    return warnings


def _objects(image: Image) -> Iterator[tuple[bytes, bytes, str]]:
    for path, entry in sorted(image.entries.items()):
        if entry.content is not None and entry.flags & abi.ENTRY_CODE:
            data = image.read_blob(entry.content, path)
            if data.startswith(ELF_MAGIC):
                yield data, image.read_blob(entry.rewrite, path) if entry.rewrite else b"", path


def _cached_sites(data: bytes, blob: bytes, name: str) -> tuple[bytes, list[tuple[str, int]]]:
    digest = hashlib.sha256(rewriter_identity())
    for part in (hash_package_files("operations/auditing/instruction_sites.py"), data, blob):
        digest.update(hashlib.sha256(part).digest())
    stored = cache.load(CACHE_TOPIC, digest.hexdigest())
    if stored is None:
        table, unproven = sites_of_object(data, blob, name)
        stored = json.dumps(unproven).encode() + b"\n" + table
        cache.store(CACHE_TOPIC, digest.hexdigest(), stored)
    report, _, table = stored.partition(b"\n")
    return table, [(kind, address) for kind, address in json.loads(report)]


def sites_of_object(data: bytes, blob: bytes, name: str) -> tuple[bytes, list[tuple[str, int]]]:
    """The table for one object with its rewrite, and the sites that are left out as unproven."""
    elf = Elf(data, name)
    candidates = list(_candidates(elf))
    if not candidates:
        return b"", []
    code_map, likely = find_functions(elf, candidates)
    by_end = {each.end: each for each in likely}
    sites = find_sites(find_code(elf, code_map, likely), Disassembly(elf, code_map), likely)
    rewritten = apply_rewrite(data, blob)
    table, unproven = [], []
    for site in sites:
        _, address, end = by_end[site.instruction.end]
        load = next(it for it in elf.loads if it.address <= address < it.address + it.file_size)
        code = memoryview(rewritten)[load.offset : load.offset + load.file_size]
        if not site.is_proven:
            unproven.append((site.kind, address))
        elif code[address - load.address : end - load.address] == elf.read(address, end - address):
            table.append(_describe(code, load.address, address))
    return b"".join((*table, *_copied_sites(blob))), unproven


def _candidates(elf: Elf) -> Iterator[Candidate]:
    for load in elf.loads:
        if load.flags & PF_X:
            bias = load.address - load.offset
            for match in PATTERN.finditer(elf.data, load.offset, load.offset + load.file_size):
                start, end = match.span()
                is_rdpid = match["rdseed"] and RDPID_PREFIXES.search(elf.data[start - 2 : start])
                yield Candidate(
                    "rdpid" if is_rdpid else match.lastgroup or "", start + bias, end + bias
                )


def _copied_sites(blob: bytes) -> Iterator[bytes]:
    """A trampoline may hold a copy of such an instruction. The runtime writes its first bytes."""
    if blob:
        edits = decode_blob(blob).edits
        code = bytes(edits.trampolines[GATE_POINTERS_SIZE:])
        start = edits.trampolines_address + GATE_POINTERS_SIZE
        for each in decode(code, start):
            match = PATTERN.search(each.code)
            if match and each.mnemonic in (*PATTERN.groupindex, "rdpid"):
                yield _describe(memoryview(code), start, each.address + match.start())


def _describe(code: memoryview, start: int, address: int) -> bytes:
    """The site at `address`, by as many bytes around it as lie both in its page and in `code`."""
    page = address - address % PAGE_SIZE
    lowest, highest = max(start, page), min(start + len(code), page + PAGE_SIZE)
    first = max(lowest, min(address - CONTEXT_LIMIT // 2, highest - CONTEXT_LIMIT))
    context = bytes(code[first - start : min(first + CONTEXT_LIMIT, highest) - start])
    return SITE.pack(address - page, first - page, len(context), context)
