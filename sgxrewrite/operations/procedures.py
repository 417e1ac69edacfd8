"""Split libraries in a server's image, which carries all that its observer needs to run them.

Each has a folder there, with its description and the files of its own image as plain data. That
image's signature and runtime are left out, so the server's identity does not depend on them.
"""

from __future__ import annotations

import json
import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sgxrewrite.edl.table import MAGIC
from sgxrewrite.elf.reader import Elf, map_file
from sgxrewrite.image.contents import encode_json
from sgxrewrite.image.reader import Image, open_image
from sgxrewrite.manifest.manifest import LOCKED, Manifest
from sgxrewrite.manifest.parser import KEYS
from sgxrewrite.resolve.traits import PROXY
from sgxrewrite.resolve.tree import Entry, FileSet
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors, printable

VERSION = 1
SONAME_LIMIT = 107 - len(abi.PROCEDURES_ADDRESS_PREFIX)  # of a Unix address
# What a library's manifest may set. The sizes give way to the observer's, and the rest is measured.
AUDITABLE_KEYS = (
    *("application.", "arguments.fixed", "code.include", "working_directory"),
    *("files.trusted", "files.absent", "environment.fixed", "environment.defaults"),
    *("memory.limit", "memory.address_space", "threads.", "sgx1."),
)


@dataclass(frozen=True)
class AuditedLibrary:
    soname: str
    entries: dict[str, Entry]  # of its image, but for the server
    environment: dict[str, str]
    working_directory: str
    absent_files: tuple[str, ...]
    unauditable_keys: tuple[str, ...]


def is_proxy(path: str) -> bool:
    with explain_os_errors(path, "read it", "check its permissions"), map_file(path) as data:
        return data.find(MAGIC) >= 0 and data.find(b"\0proxy_additions\0") >= 0


def with_split_libraries(files: FileSet, manifest: Manifest) -> tuple[FileSet, Manifest]:
    """Add what belongs to each proxy among the code, and let the program reach the observer."""
    if PROXY not in files.traits or manifest.profile != "locked":
        return files, manifest
    from sgxrewrite.operations.splitting.warnings import warnings_of_split  # it loads LIEF

    code = (it.source for it in files.entries.values() if it.flags & abi.ENTRY_CODE and it.source)
    proxies = [*filter(is_proxy, code)]
    libraries: dict[str, AuditedLibrary] = {}
    warnings = list(files.warnings)
    for proxy in proxies:
        library = _read_beside(proxy)
        if libraries.setdefault(library.soname, library) != library:
            cause = f"the image has another split of {library.soname} too"
            raise SgxRewriteError(proxy, cause, "keep one of them")
        warnings += warnings_of_split(f"{proxy}.sgx", library.soname)
    entries = dict(files.entries)
    for library in libraries.values():
        entries |= _with_parents(dict(_stored(library)))
        if library.unauditable_keys:
            warnings.append(str(unauditable(library)))
    if manifest.connect is not True:
        addresses = (f"unix:@{abi.PROCEDURES_ADDRESS_PREFIX}{name}" for name in sorted(libraries))
        manifest = replace(manifest, connect=(*manifest.connect, *addresses))
    inputs = [*files.inputs, *(f"{proxy}.sgx" for proxy in proxies)]
    warnings = list(dict.fromkeys(warnings))
    return replace(files, entries=in_order(entries), inputs=inputs, warnings=warnings), manifest


def unauditable(library: AuditedLibrary) -> SgxRewriteError:
    keys = ", ".join(library.unauditable_keys)
    cause = f"it cannot be audited, since it was split with {keys}"
    remedy = (
        "under audit a library gets only its arguments, fixed variables and trusted files, "
        "so split it without that, or build the server with the real library"
    )
    return SgxRewriteError(library.soname, cause, remedy)


def _with_parents(entries: dict[str, Entry]) -> dict[str, Entry]:
    """And the folders that lead to them, but for the root."""
    folders = {}
    for path in entries:
        while (path := posixpath.dirname(path)) != "/":
            folders[path] = Entry(stat.S_IFDIR | 0o755)
    return folders | entries


def in_order(entries: dict[str, Entry]) -> dict[str, Entry]:
    return {path: entries[path] for path in sorted(entries, key=os.fsencode)}


def _read_beside(proxy: str) -> AuditedLibrary:
    path, remedy = f"{proxy}.sgx", "keep the two files of one split together"
    if not os.path.exists(path):
        raise SgxRewriteError(proxy, "it is a split library's proxy, without its image", remedy)
    with open_image(path) as image, map_file(proxy) as data:
        entries = {
            name: Entry(
                it.mode,
                it.flags,
                content=it.content and image.read_blob(it.content, printable(name)),
                link_target=it.link_target,
            )
            for name, it in image.entries.items()
            if name != image.program_path
        }
        interface = entries.get(abi.LIBRARY_INTERFACE_PATH)
        if not interface or not interface.content or data.find(interface.content) < 0:
            raise SgxRewriteError(path, "it has another interface than its proxy", remedy)
        soname, settings = Elf(data, proxy).linkage.soname or "", image.settings
    if not 0 < len(os.fsencode(soname)) <= SONAME_LIMIT or {"\n", "*"} & {*soname}:
        cause = f"its SONAME has more than {SONAME_LIMIT} bytes, a line break or a *"
        raise SgxRewriteError(proxy, cause, "link the library with another, and split it again")
    return AuditedLibrary(
        soname,
        entries,
        settings.default_environment | settings.fixed_environment,
        settings.working_directory or "/",
        settings.absent_files,
        tuple(_unauditable_keys(settings)),
    )


def _unauditable_keys(settings: Manifest) -> Iterator[str]:
    """Those that give an input past the trace, or a rule that the observer's image cannot keep."""
    if settings.profile != "locked":
        yield f'profile = "{settings.profile}"'
        return
    if settings.working_directory is None:
        yield 'working_directory = "."'
    for key, (field, _) in KEYS.items():
        if not key.startswith(AUDITABLE_KEYS) and getattr(settings, field) != getattr(
            LOCKED, field
        ):
            yield key


def _folder(soname: str) -> str:
    return f"{abi.PROCEDURES_FOLDER}/{soname}"


def _stored(library: AuditedLibrary) -> Iterator[tuple[str, Entry]]:
    def data(content: bytes) -> Entry:
        reason = f"for the observer, to run {library.soname}"
        return Entry(stat.S_IFREG | 0o644, content=content, reason=reason)

    listing = {path: (it.mode, it.flags, it.link_target) for path, it in library.entries.items()}
    description = vars(library) | {"version": VERSION, "entries": listing}
    yield f"{_folder(library.soname)}/description", data(encode_json(description))
    for path, entry in library.entries.items():
        if entry.content is not None:
            yield f"{_folder(library.soname)}/files{path}", data(entry.content)


def sonames_in(image: Image) -> list[str]:
    """Of the split libraries that a server's image calls."""
    paths = (path.rpartition("/") for path in sorted(image.entries))
    found = [name for folder, _, name in paths if folder == abi.PROCEDURES_FOLDER]
    return [name for name in found if f"{_folder(name)}/description" in image.entries]


def read_file(image: Image, soname: str, path: str) -> bytes:
    """A file of the library's own image."""
    return _read(image, f"{_folder(soname)}/files{path}")


def _read(image: Image, path: str) -> bytes:
    blob = image.entries[path].content
    return image.read_blob(blob, printable(path)) if blob else b""


def read_library(image: Image, soname: str) -> AuditedLibrary:
    with image.decoding():
        described = json.loads(_read(image, f"{_folder(soname)}/description"))
        if described["version"] != VERSION:
            cause = f"it describes {soname} in a later format"
            raise SgxRewriteError(image.path, cause, "upgrade sgxrewrite")
        entries = {
            path: Entry(
                mode,
                flags,
                content=read_file(image, soname, path) if stat.S_ISREG(mode) else None,
                link_target=link_target,
                reason=f"for {soname}",
            )
            for path, (mode, flags, link_target) in described["entries"].items()
        }
        return AuditedLibrary(
            soname,
            entries,
            described["environment"],
            described["working_directory"],
            tuple(described["absent_files"]),
            tuple(described["unauditable_keys"]),
        )
