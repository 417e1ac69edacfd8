"""The front of an advice file, which describes the start. loader/audit/advice.c has the rest."""

from __future__ import annotations

import json
import struct
from dataclasses import asdict, dataclass
from typing import BinaryIO

from sgxrewrite.operations.auditing.file_digests import Digests

MAGIC, VERSION = b"SGXRWADV", 1
HEADER = struct.Struct("<8sIIQ")
START_LIMIT = 1 << 30
PATH_LIMIT = 4096


@dataclass(frozen=True)
class Start:
    """It is the host's word. The runtime checks the first three against the manifest."""

    arguments: list[str]
    environment: dict[str, str]
    directory: str
    is_root: bool  # so permissions did not hold the server back
    files: Digests


def encode_front(start: Start) -> bytes:
    text = json.dumps(asdict(start)).encode()
    return HEADER.pack(MAGIC, VERSION, len(text), HEADER.size + len(text)) + text


def read_start(advice: BinaryIO) -> Start:
    """Raises ValueError, with the cause."""
    header = advice.read(HEADER.size)
    if len(header) < HEADER.size or not header.startswith(MAGIC):
        raise ValueError("the advice does not begin as advice does")
    _, version, size, _ = HEADER.unpack(header)
    if version != VERSION:
        raise ValueError(f"the advice has version {version}, and this release reads {VERSION}")
    try:
        start = Start(**json.loads(advice.read(min(size, START_LIMIT))))
        texts = [*start.arguments, start.directory]
        texts += [each for it in (start.environment, start.files) for each in (*it, *it.values())]
        is_valid = type(start.arguments) is list and all(map(_is_text, texts))
        is_valid &= type(start.is_root) is bool
        is_valid &= start.directory.startswith("/") and len(start.directory) < PATH_LIMIT
    except (ValueError, TypeError, AttributeError, RecursionError):
        is_valid = False
    if not is_valid or any("=" in name or not name for name in start.environment):
        raise ValueError("the advice's description of the start is damaged")
    return start


def _is_text(value: object) -> bool:
    return isinstance(value, str) and b"\0" not in value.encode("utf-8", "surrogateescape")
