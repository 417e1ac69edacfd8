"""Workloads as data: one TOML table each, under workloads/."""

from __future__ import annotations

import shutil
import subprocess
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

FOLDER = Path(__file__).resolve().parent
SYSTEM_PATH = "/usr/bin:/usr/sbin:/bin:/sbin"
TIERS = ("quick", "utilities", "applications")
KINDS = ("threaded program", "JIT runtime", "process tree", "server under load", "database")


@dataclass(frozen=True)
class Workload:
    """Scripts are bash. In `run` and `server`, the program's base name is what is under test."""

    name: str
    tier: str
    program: str  # a name on SYSTEM_PATH, an absolute path, or ./made-by-setup
    run: str
    kind: str = ""  # one of KINDS, for an application
    packages: Sequence[str] = ()  # Debian's
    setup: str = ""  # run once, natively
    include: Sequence[str] = ()  # for `build --include`; named as `program` is, or by a glob
    manifest: str = ""  # TOML, in which $HOME is the scratch folder and $PORT the port
    encrypted: str = ""  # a folder that the manifest encrypts, and in which `run` stores $MARKER
    server: str = ""  # one command that listens on $PORT while `run` runs
    stop_signal: str = "SIGTERM"
    terminal: Sequence[Sequence[str]] = ()  # pairs of text to await and text to type
    volatile: Sequence[str] = ()  # globs of files that differ between two native runs
    unprivileged: bool = False  # run as nobody when started by root
    most_traps: int | None = None
    time_limit: int = 120
    known_difference: str = ""  # why the image does not match
    learned_difference: str = ""  # why it does not under the manifest that `learn` writes
    pinned: Sequence[str] = ()  # as REGISTRY:NAME=VERSION; each is in the folder $PINNED/NAME
    shuffled: Sequence[str] = ()  # for `shuffle.objects`, in which $PROGRAM is the main program
    shuffle_interval_ms: int = 10
    least_shuffles: int = 0

    @property
    def command_name(self) -> str:
        return Path(self.program).name

    def is_in(self, tier: str) -> bool:
        """An application of the quick tier is among the applications too."""
        return tier == self.tier or (tier == "applications" and bool(self.kind))


def read_tables(path: Path) -> Iterator[dict[str, Any]]:
    """A file's top-level values are defaults for its tables, and a table's name for `program`."""
    document = tomllib.loads(path.read_text())
    defaults = {key: value for key, value in document.items() if not isinstance(value, dict)}
    for name in (name for name in document if name not in defaults):
        yield {"name": name, "program": name, **defaults, **document[name]}


def load_workloads() -> list[Workload]:
    workloads: dict[str, Workload] = {}
    for path in sorted((FOLDER / "workloads").glob("*.toml")):
        for table in read_tables(path):
            place = f"{path}: [{table['name']}]"
            try:
                workload = Workload(**table)
            except TypeError as error:
                raise click.ClickException(f"{place}: {error}") from None
            if workload.name in workloads or workload.tier not in TIERS:
                raise click.ClickException(f"{place} needs a new name and a known tier")
            if workload.is_in("applications") and workload.kind not in KINDS:
                raise click.ClickException(f"{place} needs a kind: {', '.join(KINDS)}")
            workloads[workload.name] = workload
    return list(workloads.values())


def locate(name: str, folder: Path) -> Path:
    if "/" in name:
        return folder / name
    return Path(shutil.which(name, path=SYSTEM_PATH) or f"/usr/bin/{name}")


def main_program(path: Path) -> Path:
    """The file itself, or the interpreter of a script."""
    with path.open("rb") as file:
        line = file.readline(256)
    if not line.startswith(b"#!"):
        return path
    words = [word for word in line[2:].decode().split() if not word.startswith("-")]
    return main_program(locate(words[1] if Path(words[0]).name == "env" else words[0], Path()))


def missing_packages(workloads: Iterable[Workload]) -> list[str]:
    wanted = {package for workload in workloads for package in workload.packages}
    if not shutil.which("dpkg-query"):
        return sorted(wanted)
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"]
    states = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    return sorted(package for package in wanted if f"installed {package}" not in states)
