"""What a server's split libraries add to the image of its observer."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from dataclasses import replace

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.procedures import AuditedLibrary, in_order, unauditable
from sgxrewrite.resolve.ld_cache import LD_CACHE_PATH, decode_ld_cache, encode_ld_cache
from sgxrewrite.resolve.tree import Entry, FileSet
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError, printable
from sgxrewrite.support.native_parts import read_native

SERVER_PATH = "/.sgxrewrite-procedure-server"
# The libraries share the observer's policy. The C library must not reach a name service for them,
# so that allows neither port 53, nor a Unix socket whose path is spelled in the usual way.
SOCKET_SPELLING = "/."
CONNECT = ("*:1-52", "*:54-65535", f"unix:{SOCKET_SPELLING}/*")


def with_libraries(
    libraries: list[AuditedLibrary], files: FileSet, manifest: Manifest
) -> tuple[FileSet, Manifest]:
    """The observer's files and manifest, with all that it needs to run the server's libraries."""
    if not libraries:
        return files, manifest
    program = read_native("procedure-server")
    reason = "serves a split library"
    entries = files.entries | {
        SERVER_PATH: Entry(stat.S_IFREG | 0o755, abi.ENTRY_CODE, content=program, reason=reason)
    }
    for library in libraries:
        if library.unauditable_keys:
            raise unauditable(library)
        for path, entry in _entries_for(library).items():
            entries[path] = _merged(entries.get(path, entry), entry, path, library.soname)
    absent = [*manifest.absent_files, *(path for it in libraries for path in it.absent_files)]
    manifest = replace(manifest, absent_files=tuple(dict.fromkeys(absent)), connect=CONNECT)
    return replace(files, entries=in_order(entries)), manifest


def _entries_for(library: AuditedLibrary) -> dict[str, Entry]:
    """companions/observer/libraries.c starts the library's server as these say."""

    def words(texts: Iterable[str]) -> Entry:
        content = b"".join(os.fsencode(text) + b"\0" for text in texts)
        reason = f"starts {library.soname}"
        return Entry(stat.S_IFREG | 0o644, abi.ENTRY_VISIBLE, content=content, reason=reason)

    folder, entries = f"{abi.PROCEDURES_FOLDER}/{library.soname}", dict(library.entries)
    own = {
        f"{folder}/interface": entries.pop(abi.LIBRARY_INTERFACE_PATH),
        f"{folder}/arguments": words(
            [SERVER_PATH, f"{folder}/interface", library.working_directory]
        ),
        f"{folder}/environment": words(map("=".join, library.environment.items())),
    }
    listed = Entry(stat.S_IFDIR | 0o755, abi.ENTRY_VISIBLE | abi.ENTRY_COMPLETE)
    return entries | own | {folder: listed, abi.PROCEDURES_FOLDER: listed}


def _merged(known: Entry, entry: Entry, path: str, soname: str) -> Entry:
    if path == LD_CACHE_PATH and known.content and entry.content:
        before, added = decode_ld_cache(known.content), decode_ld_cache(entry.content)
        if before | added == added | before:
            content = encode_ld_cache(before | added)
            return replace(known, content=content, flags=known.flags | entry.flags)
    if any(getattr(known, it) != getattr(entry, it) for it in ("mode", "content", "link_target")):
        cause = f"its {printable(path)} differs from one that the observer's image already has"
        remedy = "split all libraries on one system, and give their own files different paths"
        raise SgxRewriteError(soname, cause, remedy)
    return replace(known, flags=known.flags | entry.flags)
