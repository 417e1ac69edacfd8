"""The header of version 2, and its two slots."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag

from sgxrewrite.encrypted import faults, pages
from sgxrewrite.encrypted.pages import KEY_SIZE, LEVELS, LINK, MAGIC, Link

VERSION = 2
SLOT_SIZE = 512
SALT = b"sgxrewrite encrypted file 2"
ID_SIZE = 16
NAME_TAG_SIZE, NAME_TAG_LIMIT = 16, 14

# Magic, version, key check, key id, security versions.
ASSOCIATED = struct.Struct("<8sI4s16s20s")
# Size, generation, id, base, width, kind, flags, time of change, zeros, roots, name tags.
BODY = struct.Struct("<QQ16sQQIIQ16s128s224s")


class Kind(IntEnum):
    FILE = 0
    SYMBOLIC_LINK = 1
    RECORD = 2


class Flags(IntFlag):
    UNSYNCED = 1
    HAS_BEEN_SYNCED = 2
    WIDTH_IS_FIXED = 4


KNOWN_FLAGS = sum(Flags)


@dataclass
class Header:
    key: bytes = field(repr=False)
    associated: bytes
    id: bytes
    kind: Kind
    name_tags: list[bytes]
    size: int = 0
    generation: int = 0
    base: int = 1
    width: int = 1
    flags: Flags = Flags.HAS_BEEN_SYNCED
    roots: list[Link] = field(default_factory=lambda: pages.unpack_links(bytes(LEVELS * LINK.size)))

    @classmethod
    def new(cls, secret: bytes, kind: Kind, name_tags: list[bytes]) -> Header:
        key_id = os.urandom(ID_SIZE)
        key, check = _key_and_check(secret, key_id)
        associated = ASSOCIATED.pack(MAGIC, VERSION, check, key_id, b"")
        return cls(key, associated, os.urandom(ID_SIZE), kind, name_tags)

    @classmethod
    def decrypt(cls, secret: bytes, untrusted_slot: bytes) -> Header:
        """Raises the fault that best explains a slot which starts with the magic."""
        _, version, check, key_id, security_versions = ASSOCIATED.unpack_from(untrusted_slot)
        if version != VERSION:
            raise faults.newer_format() if version > VERSION else faults.damaged("in its header")
        key, expected_check = _key_and_check(secret, key_id)
        if check != expected_check:
            raise faults.sealed() if any(security_versions) else faults.wrong_key()
        if (body := pages.decrypt_header(key, untrusted_slot)) is None:
            raise faults.damaged("in its header")
        size, generation, id, base, width, kind, flags, _, zeros, roots, names = BODY.unpack(body)
        if any(zeros) or kind > max(Kind) or flags & ~KNOWN_FLAGS:
            raise faults.newer_format()
        if size > pages.SIZE_LIMIT or not width:
            raise faults.damaged("its size or its width is impossible")
        tags = [names[at : at + NAME_TAG_SIZE] for at in range(0, len(names), NAME_TAG_SIZE)]
        identity = (key, untrusted_slot[: ASSOCIATED.size], id, Kind(kind), list(filter(any, tags)))
        return cls(
            *identity, size, generation, base, width, Flags(flags), pages.unpack_links(roots)
        )

    def encrypt(self) -> bytes:
        numbers = (
            self.size,
            self.generation,
            self.id,
            self.base,
            self.width,
            self.kind,
            self.flags,
        )
        body = BODY.pack(*numbers, 0, b"", pages.pack_links(self.roots), b"".join(self.name_tags))
        return pages.encrypt_header(self.key, self.associated, body)


def _key_and_check(secret: bytes, key_id: bytes) -> tuple[bytes, bytes]:
    derived = pages.derive(secret, SALT, key_id, KEY_SIZE + 4)
    return derived[:KEY_SIZE], derived[KEY_SIZE:]
