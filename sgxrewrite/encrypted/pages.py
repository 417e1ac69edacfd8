"""Pages, the links that describe them, and the cipher. Both versions of the format share these."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pyaegis import Aegis128L, DecryptionError

from sgxrewrite.encrypted import faults
from sgxrewrite.support.abi import PAGE_SIZE

LINKS_IN_NODE = 128
LEVELS = 4
SIZE_LIMIT = PAGE_SIZE * LINKS_IN_NODE**LEVELS
OFFSET_LIMIT = (1 << 63) - 1

KEY_SIZE, NONCE_SIZE, TAG_SIZE = 16, 12, 16
NONCE_PADDING = bytes(4)
CIPHER = Aegis128L(TAG_SIZE)

MAGIC = b"SGXRWENC"
# A header's associated data is followed by its nonce, its tag, and what is encrypted.
NONCE_AT, TAG_AT, BODY_AT = 52, 64, 80

LINK = struct.Struct("<12sHH16s")


class Link(NamedTuple):
    nonce: bytes
    flags: int
    size: int
    tag: bytes


class Run(NamedTuple):
    """Neighbouring blocks of a file's content. Only the file's last block may be short."""

    first_block: int
    data: bytes


def unpack_links(data: bytes) -> list[Link]:
    return list(map(Link._make, LINK.iter_unpack(data)))


def pack_links(links: Iterable[Link]) -> bytes:
    return b"".join(LINK.pack(*link) for link in links)


def blocks_in(size: int) -> int:
    return -(-size // PAGE_SIZE)


def blocks_under(level: int) -> int:
    """How many blocks a node of this level spans. Level -1 is a block."""
    return int(LINKS_IN_NODE ** (level + 1))


def first_block_under(level: int, start: int) -> int:
    """`start` is the first block that the node spans. A root leaves some to the lower roots."""
    return blocks_under(level - 1) if level and not start else start


def derive(secret: bytes, salt: bytes, info: bytes, size: int) -> bytes:
    return HKDF(SHA256(), size, salt, info).derive(secret)


def read_untrusted(descriptor: int, offset: int, size: int) -> bytes:
    """What lies past the end of the host's file counts as zeros."""
    if offset + size > OFFSET_LIMIT:
        return bytes(size)
    with faults.reading():
        return os.pread(descriptor, size, offset).ljust(size, b"\0")


def decrypt_page(key: bytes, link: Link, untrusted_page: bytes) -> bytes | None:
    if link.size > PAGE_SIZE:
        return None
    nonce = link.nonce + NONCE_PADDING
    try:
        plain = CIPHER.decrypt_detached(key, nonce, untrusted_page[: link.size], link.tag)
    except DecryptionError:
        return None
    return plain.ljust(PAGE_SIZE, b"\0")


def encrypt_pages(key: bytes, pages: bytearray, flags: int) -> bytes:
    """Encrypts whole pages in place, and returns their packed links."""
    count, view = len(pages) // PAGE_SIZE, memoryview(pages)
    nonces = os.urandom(count * NONCE_SIZE)
    links = []
    for index in range(count):
        nonce = nonces[index * NONCE_SIZE : (index + 1) * NONCE_SIZE]
        page = view[index * PAGE_SIZE : (index + 1) * PAGE_SIZE]
        tag = CIPHER.encrypt_inplace(key, nonce + NONCE_PADDING, page)
        links.append(LINK.pack(nonce, flags, PAGE_SIZE, tag))
    return b"".join(links)


def decrypt_header(key: bytes, untrusted_header: bytes) -> bytes | None:
    associated, nonce = untrusted_header[:NONCE_AT], untrusted_header[NONCE_AT:TAG_AT]
    tag, body = untrusted_header[TAG_AT:BODY_AT], untrusted_header[BODY_AT:]
    try:
        return CIPHER.decrypt_detached(key, nonce + NONCE_PADDING, body, tag, associated)
    except DecryptionError:
        return None


def encrypt_header(key: bytes, associated: bytes, body: bytes) -> bytes:
    nonce = os.urandom(NONCE_SIZE)
    encrypted, tag = CIPHER.encrypt_detached(key, nonce + NONCE_PADDING, body, associated)
    return associated + nonce + tag + encrypted
