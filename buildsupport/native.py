"""Compile the runtime and the loader: `python -m buildsupport.native [TARGET]...`."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ziglang

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path("build")
GENERATED = BUILD / "generated"
OUTPUT = Path("sgxrewrite/native")
ZIG_HOME = Path(ziglang.__file__).parent
ZIG = str(ZIG_HOME / "zig")
TARGET = ("-target", "x86_64-freestanding-none")

COMMON_FLAGS = (
    *("-std=gnu23", "-O2", "-g", "-Wall", "-Wextra", "-Werror"),
    *("-fPIE", "-fvisibility=hidden", "-ffreestanding", "-fbuiltin", "-fno-strict-aliasing"),
    *("-fno-stack-protector", "-fno-sanitize=all", "-fno-asynchronous-unwind-tables"),
    *("-mgeneral-regs-only", "-mno-red-zone", "-ffunction-sections", "-fdata-sections"),
    *("-I.", f"-I{GENERATED}"),
    *("-isystem", str(ZIG_HOME / "lib/libc/include/x86-linux-any")),
    *("-isystem", str(ZIG_HOME / "lib/libc/include/any-linux-any")),
)


@dataclass(frozen=True)
class Program:
    """One executable, made of every C, assembly and Zig file under a folder."""

    name: str
    folder: str
    link_flags: tuple[str, ...]
    generated_sources: tuple[str, ...] = ()

    @property
    def flags(self) -> tuple[str, ...]:
        return (*COMMON_FLAGS, f"-I{self.folder}")

    def sources(self) -> list[Path]:
        found = (path.relative_to(ROOT) for path in (ROOT / self.folder).rglob("*"))
        own = sorted(path for path in found if path.suffix in {".c", ".S", ".zig"})
        return [*own, *(GENERATED / name for name in self.generated_sources)]


PROGRAMS = (
    Program("runtime", "runtime-stub", ("-static", "-no-pie", "-T", "runtime-stub/runtime.ld")),
    Program("loader", "loader", ("-static", "-pie", "-Wl,-z,noexecstack")),
)

# Zig sources are built once for each processor level; older SGX processors lack SHA-NI.
ZIG_PROCESSORS = {
    "plain": "baseline+aes+pclmul+ssse3+sse4_1",
    "sha": "baseline+aes+pclmul+ssse3+sse4_1+sha+avx2",
}


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def compile_commands(program: Program, source: Path) -> list[list[str | Path]]:
    if source.suffix != ".zig":
        return [[ZIG, "cc", *TARGET, "-mcpu=baseline", *program.flags, "-c", source]]
    options = ("-OReleaseFast", "-fPIC", "-fstrip", "-mno-red-zone", "-ffunction-sections")
    return [
        [ZIG, "build-obj", *TARGET, f"-mcpu={cpu}", *options, source]
        for cpu in ZIG_PROCESSORS.values()
    ]


def compile_object(command: Sequence[str | Path], headers_digest: bytes) -> Path:
    """Run one compiler command, whose last word is the source, unless its result is at hand."""
    source = Path(command[-1])
    is_zig = source.suffix == ".zig"
    inputs = repr(command).encode() + (ROOT / source).read_bytes()
    key = hashlib.sha256(inputs + (b"" if is_zig else headers_digest)).hexdigest()[:16]
    output = BUILD / "objects" / f"{source.stem}-{key}.o"
    if not (ROOT / output).exists():
        partial = output.with_suffix(f".{os.getpid()}.o")
        run(*command, *([f"-femit-bin={partial}"] if is_zig else ["-o", partial]))
        (ROOT / partial).replace(ROOT / output)
    return output


def build(program: Program) -> None:
    """Write the stripped executable, and beside the objects one with symbols for debugging."""
    folders = ("abi", program.folder, GENERATED)
    headers = sorted(path for folder in folders for path in (ROOT / folder).rglob("*.h"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in headers)).digest()
    commands = [each for source in program.sources() for each in compile_commands(program, source)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda command: compile_object(command, digest), commands))
    link = (ZIG, "cc", *TARGET, "-nostdlib", "-Wl,--gc-sections", *program.link_flags, *objects)
    run(*link, "-o", BUILD / f"{program.name}.debug")
    run(*link, "-s", "-o", BUILD / program.name)
    (ROOT / BUILD / program.name).replace(ROOT / OUTPUT / program.name)


def main(names: Sequence[str] = ()) -> None:
    for folder in (BUILD / "objects", GENERATED, OUTPUT):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
    for program in PROGRAMS:
        if not names or program.name in names:
            build(program)


if __name__ == "__main__":
    main(sys.argv[1:])
