"""Which page of the host's file holds a block or a node, in version 2."""

from __future__ import annotations

from sgxrewrite.encrypted.pages import LEVELS, Link, blocks_under, first_block_under

PLACES = 3
SPANS = [blocks_under(level) for level in range(LEVELS)]


def place_of(link: Link) -> int:
    return link.flags & 3


def kept_place_of(link: Link) -> int:
    return link.flags >> 2 & 3


def settled_flags(place: int) -> int:
    """Those of a link that is not fresh."""
    return place | place << 2


def unit_of_block(block: int) -> int:
    nodes = 1
    for span in SPANS:
        # Past the first span, the next level's root is there too.
        nodes += block // span + (block >= span)
    return block + PLACES * nodes


def unit_of_node(level: int, start: int, place: int) -> int:
    return unit_of_block(first_block_under(level, start)) - PLACES * (level + 1) + place - 1


def page_of_unit(unit: int, lane: int, base: int, width: int) -> int:
    start = 0 if unit < width else width << (unit // width).bit_length() - 1
    return base + PLACES * start + lane * (start or width) + unit - start
