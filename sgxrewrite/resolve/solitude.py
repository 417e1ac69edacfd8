"""Finds programs that may run code from shared memory, and have no way to share it with anyone.

Memory that a child can share lies outside the enclave, and memory that can run as code inside. A
program often asks for the right to run only after it has mapped the memory, when it is too late to
move. So the build decides, from the names that the program and its libraries import.
"""

from __future__ import annotations

import re

from sgxrewrite.elf.reader import ELF_MAGIC, Elf, map_file
from sgxrewrite.manifest.policy_compiler import follow_links
from sgxrewrite.resolve.tree import FileSet
from sgxrewrite.support.abi import ENTRY_CODE

# Parts of the names that start a process, map pages twice, or reach code that might.
WAYS_TO_SHARE = re.compile(
    rb"fork|Fork|clone|daemon|exec|spawn|system|popen|wordexp|syscall|remap|dlm?open|dlv?sym"
)
C_LIBRARY = re.compile(r"libc\.so(\.\d+)?|libc\.musl-.*|ld-linux-.*")


def is_solitary(files: FileSet, program_path: str) -> bool:
    """Any doubt gives False, as does a program that cannot change the rights of its memory."""
    waiting, seen, changes_rights = [program_path], set[str](), False
    while waiting:
        entry = files.entries.get(follow_links(waiting.pop(), files.links))
        if entry is None or entry.source is None or not entry.flags & ENTRY_CODE:
            return False
        with map_file(entry.source) as data:
            if data[:4] != ELF_MAGIC:
                return False
            linkage = Elf(data, entry.source).linkage
            names = data[linkage.strings.start : linkage.strings.stop]
        if not linkage.needed or WAYS_TO_SHARE.search(names):
            return False
        changes_rights |= b"mprotect\0" in names
        for name in set(linkage.needed) - seen:
            seen.add(name)
            if not C_LIBRARY.fullmatch(name):
                waiting += [it for it in files.entries if it.endswith(f"/{name}")] or [name]
    return changes_rights
