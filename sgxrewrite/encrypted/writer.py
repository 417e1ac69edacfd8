"""Writing a new file of version 2 from front to back, with one node of each level in memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from sgxrewrite.encrypted import pages, places
from sgxrewrite.encrypted.header import Header, Kind
from sgxrewrite.encrypted.pages import LEVELS, LINK, LINKS_IN_NODE, Run, blocks_under
from sgxrewrite.support.abi import PAGE_SIZE

FIRST_PLACE = 1


def write_stored(file: BinaryIO, header: Header, size: int, runs: Iterable[Run]) -> None:
    """`header` is new, and learns the file's size, width and roots."""
    tree = _GrowingTree(file, header)
    for block, data in runs:
        at = 0
        while at < len(data):
            room = LINKS_IN_NODE - block % LINKS_IN_NODE
            tree.add_blocks(block, data[at : at + room * PAGE_SIZE])
            block, at = block + room, at + room * PAGE_SIZE
    for level in range(LEVELS):
        tree.finish_node(level)
    header.size = size
    write_headers(file, header)
    if header.kind == Kind.SYMBOLIC_LINK:
        file.truncate((header.base + header.width) * PAGE_SIZE + 1)


def write_headers(file: BinaryIO, header: Header) -> None:
    """Both slots: the next change rewrites one, and the other must keep the synced tree."""
    file.seek(0)
    for _ in range(2):
        header.generation += 1
        file.write(header.encrypt())


class _GrowingTree:
    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self._header = file, header
        self._open_nodes: dict[int, tuple[int, bytearray]] = {}  # by level: its start, its links

    def add_blocks(self, first: int, data: bytes) -> None:
        """They hang under one node. The last is padded, to hide the file's exact size."""
        blocks = bytearray(data.ljust(pages.blocks_in(len(data)) * PAGE_SIZE, b"\0"))
        self._hang(0, first, self._store(places.unit_of_block(first), blocks))

    def finish_node(self, level: int) -> None:
        if level not in self._open_nodes:
            return
        start, node = self._open_nodes.pop(level)
        link = self._store(places.unit_of_node(level, start, FIRST_PLACE), node)
        if start:
            self._hang(level + 1, start, link)
        else:
            [self._header.roots[level]] = pages.unpack_links(link)

    def _hang(self, level: int, block: int, links: bytes) -> None:
        start = block - block % blocks_under(level)
        if level not in self._open_nodes or self._open_nodes[level][0] != start:
            self.finish_node(level)
            self._open_nodes[level] = (start, bytearray(PAGE_SIZE))
        at = (block - start) // blocks_under(level - 1) * LINK.size
        self._open_nodes[level][1][at : at + len(links)] = links

    def _store(self, unit: int, plain: bytearray) -> bytes:
        """The width covers every unit, so all lie in the first lane of the first stretch."""
        header = self._header
        links = pages.encrypt_pages(header.key, plain, places.settled_flags(FIRST_PLACE))
        self._file.seek((header.base + unit) * PAGE_SIZE)
        self._file.write(plain)
        header.width = max(header.width, unit + len(plain) // PAGE_SIZE)
        return links
