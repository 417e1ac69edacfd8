"""Run every linter on the files it applies to: `python -m buildsupport.lint [PATH]...`."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from buildsupport import native
from buildsupport.native import ROOT, Command, hook_flags


def project_files(paths: Sequence[str]) -> list[Path]:
    """What git tracks or would track under the paths, relative to the checkout."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    listing = subprocess.check_output([*command, *map(os.path.abspath, paths)], cwd=ROOT)
    names = {Path(os.fsdecode(name)) for name in listing.split(b"\0")}
    return sorted(name for name in names if (ROOT / name).is_file())


def python_checks(files: list[Path]) -> Iterator[Command]:
    python = [path for path in files if path.suffix == ".py"]
    source = [path for path in python if "tests" not in path.parts]
    if source:
        yield ("mypy", "--strict", "--no-error-summary", *source)
    if python:
        yield ("ruff", "check", "--quiet", "--output-format=concise", *python)
        yield ("ruff", "format", "--quiet", "--diff", *python)


def c_checks(files: list[Path]) -> Iterator[Command]:
    if formatted := [path for path in files if path.suffix in {".c", ".h", ".cpp"}]:
        yield ("clang-format", "--dry-run", "--Werror", *formatted)
    for program in (native.SHUFFLING_RUNTIME, native.LOADER):
        flags = ("--target=x86_64-unknown-none-elf", *program.flags)
        for path in files:
            if path.suffix == ".c" and path.parts[0] == program.folder:
                yield ("clang-tidy", "--quiet", path, "--", *flags, *hook_flags(program, path))
    for path in files:
        if path.suffix == ".c" and path.parts[0] == "companions":
            yield ("clang-tidy", "--quiet", path, "--", *native.HOSTED_FLAGS)


def zig_checks(files: list[Path]) -> Iterator[Command]:
    if formatted := [path for path in files if path.suffix == ".zig"]:
        yield (native.ZIG, "fmt", "--check", *formatted)


def passes(command: Command) -> bool:
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode:
        sys.stdout.buffer.write(f"--- {command[0]}\n".encode() + result.stdout)
    return result.returncode == 0


def main(paths: Sequence[str]) -> bool:
    files = project_files(paths)
    if not files:
        sys.exit(f"lint: none of the project's files is at {' '.join(paths)}")
    native.generate_table()
    checks = [*python_checks(files), *c_checks(files), *zig_checks(files)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(passes, checks)))


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
