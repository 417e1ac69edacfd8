"""What ties a file to its name and its directory."""

from __future__ import annotations

import hashlib

from sgxrewrite.encrypted.header import NAME_TAG_SIZE
from sgxrewrite.encrypted.pages import KEY_SIZE

RECORD = b".sgxrwenc"
SECRET_OF_TOP_RECORD = bytes(KEY_SIZE)


def is_reserved(name: bytes) -> bool:
    return name.startswith(RECORD)


def name_tag(directory_id: bytes, name: bytes) -> bytes:
    return hashlib.sha256(directory_id + name).digest()[:NAME_TAG_SIZE]


def voucher(tag: bytes, file_id: bytes) -> bytes:
    return RECORD + b"-" + hashlib.sha256(tag + file_id).digest()[:16].hex().encode()
