"""`gdb`: what gdb needs to debug an image. commands/_gdb_extension.py reads it."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from sgxrewrite.elf.reader import PF_X, Elf, ElfError
from sgxrewrite.image.reader import open_image
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError

REGISTERS = (
    *("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"),
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip"),
)


def prepare_session(image: Path, folder: Path) -> Path:
    """Write the image's code and the extension's settings into `folder`; return the latter."""
    objects, path = folder / "objects", folder / "settings.json"
    settings = {
        "folder": str(objects),
        "code_segments": _extract_code(image, objects),
        "abi": {name: value for name, value in vars(abi).items() if type(value) is int},
        "register_offsets": {name: getattr(abi, f"GPR_{name.upper()}") for name in REGISTERS},
    }
    path.write_text(json.dumps(settings))
    return path


def _extract_code(image: Path, folder: Path) -> dict[str, list[tuple[int, int, int]]]:
    """gdb gets the image's own objects, as the host's may differ or be missing.

    Returns the file offset, size and address of each executable segment, by the file written.
    """
    segments = {}
    with open_image(image) as opened:
        if not opened.sigstruct.identity.debug:
            cause = "it is not a debug image, so it tells gdb nothing"
            raise SgxRewriteError(image, cause, "build it with --debug")
        if opened.settings.shuffled_objects:
            cause = "its code moves, so gdb could neither stop in it nor name it"
            raise SgxRewriteError(image, cause, "build it without [shuffle]")
        for name, entry in opened.entries.items():
            if entry.content and entry.flags & abi.ENTRY_CODE:
                path, data = folder / name.lstrip("/"), opened.read_blob(entry.content, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                with suppress(ElfError):  # a script
                    code = (load for load in Elf(data, name).loads if load.flags & PF_X)
                    segments[str(path)] = [(it.offset, it.file_size, it.address) for it in code]
    return segments
