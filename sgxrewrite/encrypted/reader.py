"""Opening a host file of any version."""

from __future__ import annotations

from sgxrewrite.encrypted import faults, pages, version1
from sgxrewrite.encrypted.header import SLOT_SIZE
from sgxrewrite.encrypted.version1 import Version1Tree
from sgxrewrite.encrypted.version2 import Version2Tree, open_version_2


def open_stored(descriptor: int, secret: bytes) -> Version1Tree | Version2Tree | None:
    """None stands for a file with two blank slots, which is empty under any name."""
    untrusted_slots = pages.read_untrusted(descriptor, 0, 2 * SLOT_SIZE)
    if not any(untrusted_slots):
        return None
    try:
        return open_version_2(descriptor, secret, untrusted_slots)
    except faults.Fault:
        # While a file is renewed, a header of version 2 may lie beside the old one.
        is_renewed = untrusted_slots.startswith(pages.MAGIC, SLOT_SIZE)
        if is_renewed or not untrusted_slots.startswith(version1.START):
            raise
    return Version1Tree(descriptor, secret)


def looks_encrypted(descriptor: int) -> bool:
    return pages.read_untrusted(descriptor, 0, len(pages.MAGIC)) == pages.MAGIC
