"""What is known of programs that need a switch to run in an enclave, or cannot run as they are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from sgxrewrite.elf.reader import FileBytes, Linkage

HEAD_SIZE, TAIL_SIZE = 4096, 36


@dataclass(frozen=True, eq=False)
class Trait:
    """An object has it if any of the signs holds, unless it is the library that `needs` names."""

    needs: str | None = None  # a pattern for a library that it needs
    symbols: tuple[bytes, ...] = ()  # among its dynamic symbols
    head: bytes | None = None  # a pattern for the start of the file
    tail: bytes | None = None  # what the file's last TAIL_SIZE bytes start with
    program_text: bytes | None = None  # anywhere in a program, since it may have no symbols

    variables: Mapping[str, str] = field(default_factory=dict)  # for `environment.defaults`
    locked_variables: Mapping[str, str] = field(default_factory=dict)  # these too, if locked
    warning: str | None = None  # the cause, and the way round


def _sanitizer(name: str, short: str, option: str, message: bytes | None = None) -> Trait:
    """`message` is one that only its runtime prints."""
    return Trait(
        needs=rf"lib(clang_rt\.)?{short}(-x86_64)?\.so.*",
        symbols=(f"__{short}_init".encode(),),
        program_text=message,
        warning=f"it is built with {name}, whose memory lies at fixed addresses that an enclave "
        f"cannot have; build it without -fsanitize={option}",
    )


def _packer(name: str, remedy: str) -> str:
    return f"it is packed by {name}, so the code and libraries in it cannot be measured; {remedy}"


# The proxy of a split library.
PROXY = Trait(symbols=(b"proxy_additions",))

TRAITS = (
    PROXY,
    # .NET writes code through one view of a page and runs it through another. Its
    # runtime has this symbol as a library, and in a single-file program.
    Trait(
        symbols=(b"g_dacTable",),
        # A launcher looks for the runtime as it starts, so `learn` must know before its first run.
        program_text=b"hostfxr_main_startupinfo",
        variables={"DOTNET_EnableWriteXorExecute": "0"},
        # Its diagnostic socket and debugger's pipes would hand the process to the host.
        locked_variables={"DOTNET_EnableDiagnostics": "0"},
    ),
    _sanitizer("AddressSanitizer", "asan", "address", b"this is AddressSanitizer bug"),
    _sanitizer("ThreadSanitizer", "tsan", "thread", b"ThreadSanitizer: mmap at bad address"),
    _sanitizer("MemorySanitizer", "msan", "memory"),
    # Its symbols are in AddressSanitizer too.
    replace(_sanitizer("LeakSanitizer", "lsan", "leak"), symbols=()),
    Trait(
        head=rb"(?s)\x7fELF.{60,1024}UPX!",
        tail=b"UPX!",  # a library keeps its own headers
        warning=_packer("UPX", "unpack it with `upx -d` first"),
    ),
    Trait(
        head=rb"(?s)\x7fELF.{4}AI[\x01\x02]",
        warning=_packer("AppImage", "run it with --appimage-extract, and build from that folder"),
    ),
    Trait(
        program_text=b"Error, couldn't find attached data",
        warning=_packer("Nuitka's --onefile", "make it with --standalone, and include that folder"),
    ),
    Trait(
        head=rb"(?s)#!.{0,200}generated using Makeself",
        warning=_packer("Makeself", "run it with --noexec --target DIR, and build from there"),
    ),
)


def traits_of(data: FileBytes, linkage: Linkage) -> Iterator[Trait]:
    strings, head = data[linkage.strings.start : linkage.strings.stop], data[:HEAD_SIZE]
    for trait in TRAITS:
        if trait.needs and re.fullmatch(trait.needs, linkage.soname or ""):
            continue
        if (
            (trait.needs and any(re.fullmatch(trait.needs, it) for it in linkage.needed))
            or any(symbol + b"\0" in strings for symbol in trait.symbols)
            or (trait.tail and data[-TAIL_SIZE:].startswith(trait.tail))
            or (trait.head and re.match(trait.head, head))
            or (
                trait.program_text and not linkage.is_library and data.find(trait.program_text) >= 0
            )
        ):
            yield trait
