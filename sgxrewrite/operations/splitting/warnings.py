"""The warnings of `split`, found again in its image for one who builds a server with it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator

from sgxrewrite.edl.table import describe_table
from sgxrewrite.elf.reader import ELF_MAGIC, Elf
from sgxrewrite.image.reader import Image, open_image
from sgxrewrite.manifest.policy_compiler import follow_links
from sgxrewrite.operations.splitting.exports import read_exports, variable_warnings
from sgxrewrite.resolve.traits import traits_of
from sgxrewrite.support import abi
from sgxrewrite.support.errors import printable


def warnings_of_split(path: str, soname: str) -> Iterator[str]:
    """Those on its code. Any key that lets the host choose code also rules out an audit."""
    with open_image(path) as image, image.decoding():
        for name, entry in sorted(image.entries.items()):
            if entry.flags & abi.ENTRY_CODE and (data := _read(image, name)).startswith(ELF_MAGIC):
                traits = traits_of(data, Elf(data, name).linkage)
                yield from (f"{printable(name)}: {it.warning}" for it in traits if it.warning)
        links = {name: it.link_target for name, it in image.entries.items() if it.link_target}
        library = describe_table(_read(image, abi.LIBRARY_INTERFACE_PATH))[0]
        with tempfile.NamedTemporaryFile() as file:
            file.write(_read(image, follow_links(library, links)))
            file.flush()
            yield from variable_warnings(read_exports(file.name, soname), soname)


def _read(image: Image, path: str) -> bytes:
    blob = image.entries[path].content
    return image.read_blob(blob, printable(path)) if blob else b""
