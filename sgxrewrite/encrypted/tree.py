"""Reading a file's content from its tree of links. The versions differ only in where pages lie."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from sgxrewrite.encrypted import faults, pages
from sgxrewrite.encrypted.pages import Link, Run, blocks_under
from sgxrewrite.support.abi import PAGE_SIZE

BLOCK = -1  # the level below the lowest nodes


class Tree(ABC):
    """A page is known by its level and by `start`, the first block that it spans."""

    def __init__(self, descriptor: int, key: bytes, size: int, roots: Sequence[Link]) -> None:
        self._descriptor, self._key, self._roots = descriptor, key, roots
        self.size = size

    @abstractmethod
    def exists(self, level: int, start: int, link: Link) -> bool: ...

    @abstractmethod
    def page_number(self, level: int, start: int, link: Link) -> int: ...

    def decrypt(self, level: int, start: int, link: Link) -> bytes | None:
        offset = self.page_number(level, start, link) * PAGE_SIZE
        untrusted_page = pages.read_untrusted(self._descriptor, offset, PAGE_SIZE)
        return pages.decrypt_page(self._key, link, untrusted_page)

    def roots(self) -> Iterator[tuple[int, int, Link]]:
        return ((level, 0, it) for level, it in enumerate(self._roots) if self.exists(level, 0, it))

    def children(self, level: int, start: int, node: bytes) -> Iterator[tuple[int, int, Link]]:
        starts = itertools.count(start, blocks_under(level - 1))
        for child_start, link in zip(starts, pages.unpack_links(node), strict=False):
            is_a_lower_roots = level > 0 and child_start == 0
            if not is_a_lower_roots and self.exists(level - 1, child_start, link):
                yield level - 1, child_start, link

    def runs(self) -> Iterator[Run]:
        """The content in order, without its holes."""
        for root in self.roots():
            yield from self._runs_under(*root)

    def _runs_under(self, level: int, start: int, link: Link) -> Iterator[Run]:
        end = pages.blocks_in(self.size)
        if pages.first_block_under(level, start) >= end:
            return
        children = self.children(level, start, self._page(level, start, link))
        if level > 0:
            for child in children:
                yield from self._runs_under(*child)
            return
        first, blocks = start, list[bytes]()
        for _, block, block_link in children:
            if block >= end:
                break
            if block != first + len(blocks):
                yield from self._run(first, blocks)
                first, blocks = block, []
            blocks.append(self._page(BLOCK, block, block_link))
        yield from self._run(first, blocks)

    def _run(self, first: int, blocks: list[bytes]) -> Iterator[Run]:
        if blocks:
            yield Run(first, b"".join(blocks)[: self.size - first * PAGE_SIZE])

    def _page(self, level: int, start: int, link: Link) -> bytes:
        if (page := self.decrypt(level, start, link)) is None:
            part = "the block" if level == BLOCK else "the node above the block"
            raise faults.damaged(f"{part} at byte {start * PAGE_SIZE} does not decrypt")
        return page
