"""Reading a file of version 1, as docs/reference/encrypted-format-1.md has it."""

from __future__ import annotations

import hashlib
import struct

from sgxrewrite.encrypted import faults, pages
from sgxrewrite.encrypted.pages import BODY_AT, KEY_SIZE, LEVELS, LINK, Link
from sgxrewrite.encrypted.tree import BLOCK, Tree
from sgxrewrite.support.abi import PAGE_SIZE

START = pages.MAGIC + (1).to_bytes(4, "little")
SALT = b"sgxrewrite encrypted file"
PENDING_LIMIT = 64
EXISTS, IN_SECOND_PLACE = 1, 2

# Count of pending links, id.
ASSOCIATED = struct.Struct("<12xI16s")
# Size, two hashes of paths, roots, first pending block.
BODY = struct.Struct("<Q32s32s128sQ")


class Version1Tree(Tree):
    def __init__(self, descriptor: int, secret: bytes) -> None:
        untrusted_page = pages.read_untrusted(descriptor, 0, PAGE_SIZE)
        count, file_id = ASSOCIATED.unpack_from(untrusted_page)
        if count > PENDING_LIMIT:
            raise faults.damaged("in its header")
        key = pages.derive(secret, SALT, file_id, KEY_SIZE)
        body = pages.decrypt_header(key, untrusted_page[: BODY_AT + BODY.size + count * LINK.size])
        if body is None:
            raise faults.wrong_key_of_version_1()
        size, *self._path_hashes, roots, first_pending = BODY.unpack_from(body)
        if size > pages.SIZE_LIMIT:
            raise faults.damaged("its size is impossible")
        super().__init__(descriptor, key, size, pages.unpack_links(roots))
        self._written: dict[int, bytes] = {}
        for block, link in enumerate(pages.unpack_links(body[BODY.size :]), first_pending):
            if link.flags & EXISTS and (page := super().decrypt(BLOCK, block, link)):
                self._written[block] = page

    def is_bound_to(self, path: bytes) -> bool:
        return hashlib.sha256(path).digest() in self._path_hashes

    def exists(self, level: int, start: int, link: Link) -> bool:
        """A pending block may lie where the tree has nothing yet."""
        end = start + pages.blocks_under(level)
        return bool(link.flags & EXISTS) or any(start <= block < end for block in self._written)

    def decrypt(self, level: int, start: int, link: Link) -> bytes | None:
        if level == BLOCK and start in self._written:
            return self._written[start]
        return super().decrypt(level, start, link) if link.flags & EXISTS else bytes(PAGE_SIZE)

    def page_number(self, level: int, start: int, link: Link) -> int:
        nodes = sum(start // pages.blocks_under(each) + 1 for each in range(LEVELS))
        page = 1 + start + 2 * nodes
        if level == BLOCK:
            return page
        return page - 2 * level - (1 if link.flags & IN_SECOND_PLACE else 2)
