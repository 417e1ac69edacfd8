"""The stored form of a rewrite, as abi/rewrite.h defines it."""

from __future__ import annotations

from dataclasses import dataclass

from sgxrewrite.elf.reader import Elf, page_down
from sgxrewrite.passes.emit_trampolines import Edits, Patch
from sgxrewrite.support import abi


@dataclass(frozen=True)
class DecodedBlob:
    edits: Edits
    file_offsets: list[int]  # of each patch
    claims_gs: bool


def encode_blob(elf: Elf, edits: Edits, claims_gs: bool, switches_stacks: bool = False) -> bytes:
    flags = abi.REWRITE_CLAIMS_GS * claims_gs | abi.REWRITE_SWITCHES_STACKS * switches_stacks
    if not edits.patches and not flags:
        return b""
    base = elf.image_start
    header = abi.RewriteHeaderRecord(
        image_start=base,
        image_file_offset=page_down(elf.loads[0].offset),
        trampolines=edits.trampolines_address - base,
        trampolines_size=len(edits.trampolines),
        patch_count=len(edits.patches),
        map_count=len(edits.address_map),
        flags=flags,
    )
    parts = [abi.REWRITE_HEADER.pack(*header)]
    for patch in edits.patches:
        file_offset = elf.file_offset(patch.address)
        assert file_offset is not None
        record = abi.RewritePatchRecord(
            address=patch.address - base,
            file_offset=file_offset,
            stands_for=patch.stands_for - base,
            size=len(patch.code),
            bytes=patch.code,
        )
        parts.append(abi.REWRITE_PATCH.pack(*record))
    for copy, original in edits.address_map:
        entry = abi.RewriteMapRecord(trampoline=copy - base, original=original - base)
        parts.append(abi.REWRITE_MAP.pack(*entry))
    return b"".join(parts) + edits.trampolines


def decode_blob(blob: bytes) -> DecodedBlob:
    header = abi.RewriteHeaderRecord._make(abi.REWRITE_HEADER.unpack_from(blob))
    base = header.image_start
    map_start = abi.REWRITE_HEADER.size + header.patch_count * abi.REWRITE_PATCH.size
    code_start = map_start + header.map_count * abi.REWRITE_MAP.size
    trampolines = bytearray(blob[code_start : code_start + header.trampolines_size])
    edits = Edits(base + header.trampolines, trampolines)
    file_offsets = []
    patches = abi.REWRITE_PATCH.iter_unpack(blob[abi.REWRITE_HEADER.size : map_start])
    for patch in map(abi.RewritePatchRecord._make, patches):
        code = patch.bytes[: patch.size]
        edits.patches.append(Patch(base + patch.address, code, base + patch.stands_for))
        file_offsets.append(patch.file_offset)
    entries = abi.REWRITE_MAP.iter_unpack(blob[map_start:code_start])
    for entry in map(abi.RewriteMapRecord._make, entries):
        edits.address_map.append((base + entry.trampoline, base + entry.original))
    return DecodedBlob(edits, file_offsets, bool(header.flags & abi.REWRITE_CLAIMS_GS))
