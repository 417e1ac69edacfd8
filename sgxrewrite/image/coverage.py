"""Checks that a file holds nothing but an image's parts, each of which has a check of its own."""

from __future__ import annotations

from collections.abc import Iterator

from sgxrewrite.image.blobs import HASH_SIZE
from sgxrewrite.image.reader import Image, damaged
from sgxrewrite.support import abi


def check_coverage(image: Image) -> None:
    """Each part must start where the one before it ends, after zeros up to its alignment."""
    end = image.trailer.loader_size
    for offset, size, alignment in _parts_after_the_loader(image):
        if offset != abi.round_up(end, alignment) or any(image.read(end, offset - end)):
            raise damaged(image.path, f"its parts do not account for the bytes at {end:#x}")
        end = offset + size


def _parts_after_the_loader(image: Image) -> Iterator[tuple[int, int, int]]:
    """The offset, size and alignment of each, in the order of the format."""
    trailer, word = image.trailer, abi.WORD.size
    yield from sorted((at, blob.stored_size, word) for blob, at in image.blob_offsets.items())
    for fields in abi.SEGMENT.iter_unpack(image.extent(trailer.segments)):
        segment = abi.SegmentRecord._make(fields)
        if segment.flags & abi.SEGMENT_IN_STORE:
            yield segment.file_offset, HASH_SIZE, word
        elif segment.file_offset:
            yield segment.file_offset, segment.size, abi.PAGE_SIZE
    for extent in (
        *(trailer.segments, trailer.enclu_sites, trailer.sigstruct),
        *(trailer.blob_table, trailer.store, trailer.description),
    ):
        offset, size = abi.EXTENT.unpack(extent)
        yield offset, size, word
    yield image.size - abi.TRAILER.size, abi.TRAILER.size, word
