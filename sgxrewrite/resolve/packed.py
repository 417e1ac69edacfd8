"""Where the objects from archives go in an image, and which of their variants it needs."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Container

from sgxrewrite.resolve.archives import PackedObject

# No program opens these paths. The runtime finds the objects by their bytes.
PACKED_FOLDER = "/.sgxrewrite-packed"
NAME_LIMIT = 200  # bytes, which leaves room for a number
GLIBC, MUSL = re.compile(r"libc\.so\.6"), re.compile(r"libc\.(so|musl-x86_64\.so\.1)")
ANY_LIBC = re.compile(r"libc\.(so|musl).*")
# The owners of the notes with which other systems mark their objects, in the first page.
FOREIGN_NOTES = re.compile(rb"\0(Android|OpenBSD|NetBSD|DragonFly|FreeBSD)\0")


def suits(packed: PackedObject, is_musl: bool) -> bool:
    """Archives hold one build of a library for each system, and for each C library on Linux."""
    libcs = filter(ANY_LIBC.fullmatch, packed.linkage.needed)
    is_foreign = FOREIGN_NOTES.search(packed.content, 0, 4096)
    return not is_foreign and all(map((MUSL if is_musl else GLIBC).fullmatch, libcs))


def path_for(packed: PackedObject, taken: Container[str]) -> str:
    """It keeps the object's file name, in the first numbered folder that has no such name yet."""
    name = os.fsdecode(os.fsencode(posixpath.basename(packed.name))[-NAME_LIMIT:])
    name = name if name.strip(".") else "unnamed"
    number = 1
    while (path := f"{PACKED_FOLDER}/{number}/{name}") in taken:
        number += 1
    return path
