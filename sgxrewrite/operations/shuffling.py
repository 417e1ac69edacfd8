"""What a build does for [shuffle]: it finds the named objects, and says how to treat all code."""

from __future__ import annotations

import os
import posixpath
from dataclasses import replace

from sgxrewrite.elf.reader import ELF_MAGIC
from sgxrewrite.image.blobs import pieces_of
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.policy_compiler import follow_links
from sgxrewrite.manifest.shuffle_rules import shuffle_faults
from sgxrewrite.manifest.values import quoted
from sgxrewrite.passes.result import Treatment
from sgxrewrite.resolve.tree import FileSet
from sgxrewrite.resolve.view import View
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError

KEY = "shuffle.objects"


def check_shuffle_rules(manifest: Manifest, sgx1: bool) -> None:
    """The parser's check again, for a manifest made in Python, and with the options."""
    for key, fault in shuffle_faults(manifest):
        raise SgxRewriteError(key, fault.cause, fault.remedy)
    if sgx1 and manifest.shuffled_objects:
        cause = "SGX1 cannot add pages or change their rights, which shuffling needs"
        raise SgxRewriteError("--sgx1", cause, "drop it, or remove [shuffle] from the manifest")


def with_treatments(files: FileSet, manifest: Manifest, view: View) -> FileSet:
    if not manifest.shuffled_objects:
        return files
    named = {_find_object(each, files, view) for each in manifest.shuffled_objects}
    treated = {
        path: replace(entry, treatment=Treatment.SHUFFLED if path in named else Treatment.HOOKED)
        for path, entry in files.entries.items()
        if entry.flags & abi.ENTRY_CODE
    }
    return replace(files, entries=files.entries | treated)


def shuffled_paths(files: FileSet) -> tuple[str, ...]:
    """Without links, so that each way to name an object gives the same measurement."""
    return tuple(path for path, it in files.entries.items() if it.treatment is Treatment.SHUFFLED)


def _find_object(name: str, files: FileSet, view: View) -> str:
    """The image holds only the links that its programs follow, and users know others too."""
    on_host = view.mounted_path(os.path.realpath(name))
    spellings = (follow_links(name, files.links), view.regular_file(name), on_host)
    path = next((each for each in spellings if each in files.entries), None)
    if path is None:
        raise SgxRewriteError(KEY, f"{quoted(name)} is not in the image", _remedy(name, files))
    entry = files.entries[path]
    content = entry.source or entry.content
    if content is None:
        raise SgxRewriteError(KEY, f"{quoted(name)} is a folder", "name each object in it")
    start = next(pieces_of(content, len(ELF_MAGIC)), b"")
    if start.startswith(b"#!"):
        raise SgxRewriteError(KEY, f"{quoted(name)} is a script", "name its interpreter")
    if not start.startswith(ELF_MAGIC) or not entry.flags & abi.ENTRY_CODE:
        remedy = "name a program or a library that the image may run"
        raise SgxRewriteError(KEY, f"{quoted(name)} is in the image only as data", remedy)
    return path


def _remedy(name: str, files: FileSet) -> str:
    wanted = posixpath.basename(name)
    for path, entry in files.entries.items():
        own = posixpath.basename(path)
        if entry.flags & abi.ENTRY_CODE and (own == wanted or own.startswith(f"{wanted}.")):
            return f"write {quoted(path)}, which is"
    return "check the path, and add it to code.include if the program loads it while it runs"
