"""A workload's scratch folder, and one observed run in it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from corpus.images import build_image, learn_manifest, read_counters, simulator_settings
from corpus.pinned import missing_pins, pinned_folder
from corpus.processes import (
    Process,
    StalledError,
    await_listener,
    converse,
    free_port,
    session,
    wait,
)
from corpus.workload import FOLDER, SYSTEM_PATH, Workload, locate, main_program

NOBODY = 65534
BASH = ("bash", "-e", "-o", "pipefail", "-c")
SETUP_TIME_LIMIT = 600
MARKER = "Kittiwake-4417-owes"


class SetupError(Exception):
    pass


@dataclass
class Observation:
    status: int
    server_status: int | None
    stdout: bytes
    stderr: bytes
    files: dict[str, str]
    counters: Counter[str]
    marked_files: list[str]  # those of the encrypted folder in which the host can read MARKER


class Stage:
    """Every run starts from a copy of the same files, at the same path, with the same port."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        if missing := missing_pins([workload]):
            wanted = "--benchmarks" if workload.tier == "benchmarks" else workload.name
            remedy = f"python -m corpus packages --install {wanted}"
            raise SetupError(f"{missing[0]} is not installed; run `{remedy}`")
        self.workload = workload
        self.folder = folder
        self.work = folder / "work"
        self.program = self._locate(workload.program)
        self.port = free_port()
        self.as_nobody = workload.unprivileged and os.getuid() == 0
        folder.chmod(0o755)
        shutil.copytree(FOLDER / "inputs", self.work, symlinks=True)
        if workload.encrypted:
            (self.work / workload.encrypted).mkdir()
        self._set_up()
        subprocess.run(["cp", "-a", self.work, folder / "prepared"], check=True)

    def _locate(self, name: str) -> Path:
        return locate(name.replace("$PINNED", str(pinned_folder())), self.work)

    def _set_up(self) -> None:
        """With the caller's environment, which is where compilers and their caches are found."""
        sources = shutil.copytree(FOLDER / "sources", self.folder / "sources")
        environment = {**os.environ, "SOURCES": str(sources), "PORT": str(self.port)}
        environment |= {"PINNED": str(pinned_folder()), "PYTHON": sys.executable}
        environment |= {"CHECKOUT": str(FOLDER.parent)}
        if self.as_nobody:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", self.work], check=True)
        log = self.folder / "setup.log"
        with log.open("wb") as output:
            options = {**self._options(), "env": environment, "stdout": output, "stderr": output}
            with session([*BASH, self.workload.setup], **options) as process:
                if wait(process, SETUP_TIME_LIMIT) != 0:
                    raise SetupError(f"setup failed: {log.read_text(errors='replace')[-500:]}")

    def _options(self, **variables: str) -> dict[str, Any]:
        environment = {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.work),
            "TMPDIR": str(self.work),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "TZ": "UTC",
            "PORT": str(self.port),
            "SOURCE_DATE_EPOCH": "1700000000",
            "PYTHONDONTWRITEBYTECODE": "1",
            **({"MARKER": MARKER} if self.workload.encrypted else {}),
            **({"PINNED": str(pinned_folder())} if self.workload.pinned else {}),
            **simulator_settings(),
            **variables,
        }
        identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if self.as_nobody else {}
        return {"cwd": self.work, "env": environment, "umask": 0o022, **identity}

    def command(self, script: str, executable: Path, replace_shell: bool = False) -> list[str]:
        """A shell function stands for the program, so PATH and its children are not affected."""
        name = self.workload.command_name
        variable = f"PROGRAM={shlex.quote(str(executable))}"
        if replace_shell and script.split()[0] != name:
            return [*BASH, f"{variable}; exec {script}"]
        call = 'exec "$PROGRAM" "$@"' if replace_shell else '"$PROGRAM" "$@"'
        prelude = f"{variable}; function {name} {{ {call}; }}"
        return [*BASH, f"{prelude}\n{script}"]

    def reset(self, **variables: str) -> dict[str, Any]:
        """Restore the files and the counters. Returns the options with which to start a process."""
        subprocess.run(["chmod", "-R", "u+rwx", self.work], check=True)
        shutil.rmtree(self.work)
        subprocess.run(["cp", "-a", self.folder / "prepared", self.work], check=True)
        stats = self.folder / "stats"
        stats.write_text("")
        stats.chmod(0o666)
        return self._options(SGXREWRITE_STATS=str(stats), **variables)

    def build(self, *options: str) -> Path:
        """The workload's image, made on first use."""
        keys = self._shuffle_keys(self.workload.shuffle_interval_ms)
        return self._build("image.sgx", keys + self.workload.manifest, options)

    def build_with_interval(self, milliseconds: int) -> Path:
        """With 0, nothing is shuffled."""
        keys = self._shuffle_keys(milliseconds)
        return self._build(f"every-{milliseconds}.sgx", keys + self.workload.manifest, ())

    def _shuffle_keys(self, interval: int) -> str:
        if not self.workload.shuffled or not interval:
            return ""
        program = str(main_program(self.program))
        objects = json.dumps([each.replace("$PROGRAM", program) for each in self.workload.shuffled])
        return f"shuffle = {{ objects = {objects}, interval_ms = {interval} }}\n"

    def _build(self, name: str, text: str, options: tuple[str, ...]) -> Path:
        image = self.folder / name
        if not image.exists():
            include = [str(self._locate(each)) for each in self.workload.include]
            if text:
                manifest = self.folder / "manifest.toml"
                text = text.replace("$HOME", str(self.work))
                text = text.replace("$PINNED", str(pinned_folder()))
                manifest.write_text(text.replace("$PORT", str(self.port)))
                options += ("--manifest", str(manifest))
            build_image(self.program, image, include, options)
        return image

    def build_learned(self, *options: str) -> Path:
        """The image under a manifest that `learn` writes from the workload, made on first use."""
        image, manifest = self.folder / "image.sgx", self.folder / "manifest.toml"
        if not image.exists():
            learn_manifest(self.program, manifest, self.work, self._watched_run)
            build_image(self.program, image, options=[*options, "--manifest", str(manifest)])
        return image

    def _watched_run(self, image: Path) -> int:
        return self.observe(image, "sim").status

    def counters(self) -> Counter[str]:
        return read_counters(self.folder / "stats")

    def observe(self, executable: Path, backend: str) -> Observation:
        options = self.reset(SGXREWRITE_BACKEND=backend)
        with self.serving(executable, options) as server:
            status, stdout, stderr = self.run(executable, options)
        server_status = server.returncode if server else None
        findings = (self.files(), self.counters(), self.marked_files())
        return Observation(status, server_status, stdout, stderr, *findings)

    @contextlib.contextmanager
    def serving(self, executable: Path, options: dict[str, Any]) -> Iterator[Process | None]:
        if not self.workload.server:
            yield None
            return
        command = self.command(self.workload.server, executable, replace_shell=True)
        log = self.folder / "server.log"
        with (
            log.open("wb") as output,
            session(command, stdout=output, stderr=output, **options) as server,
        ):
            try:
                await_listener(server, self.port, self.workload.time_limit)
                yield server
                server.send_signal(signal.Signals[self.workload.stop_signal])
                wait(server, self.workload.time_limit)
            except StalledError as error:
                raise StalledError(f"{error}; its log ends {log.read_bytes()[-500:]!r}") from None

    def run(
        self, executable: Path, options: dict[str, Any], script: str = ""
    ) -> tuple[int, bytes, bytes]:
        """The workload's `run`, unless another script is given."""
        workload = self.workload
        command = self.command(
            script or workload.run, executable, replace_shell=bool(workload.terminal)
        )
        if workload.terminal:
            return (*converse(command, workload.terminal, workload.time_limit, **options), b"")
        stdout, stderr = self.folder / "stdout", self.folder / "stderr"
        with (
            stdout.open("wb") as output,
            stderr.open("wb") as errors,
            session(command, stdout=output, stderr=errors, **options) as process,
        ):
            return wait(process, workload.time_limit), stdout.read_bytes(), stderr.read_bytes()

    def files(self) -> dict[str, str]:
        """Without the encrypted ones, which only the program can read back."""
        paths = {str(path.relative_to(self.work)): path for path in self.work.rglob("*")}
        left_out = (*self.workload.volatile, f"{self.workload.encrypted}/*")
        return {
            name: _describe(path)
            for name, path in paths.items()
            if not any(fnmatch(name, pattern) for pattern in left_out)
        }

    def marked_files(self) -> list[str]:
        if not self.workload.encrypted:
            return []
        paths = (self.work / self.workload.encrypted).rglob("*")
        return sorted(str(path.relative_to(self.work)) for path in paths if _shows_marker(path))


def _shows_marker(path: Path) -> bool:
    if path.is_symlink():
        return MARKER in str(path.readlink())
    return path.is_file() and MARKER.encode() in path.read_bytes()


def _describe(path: Path) -> str:
    status = path.lstat()
    description = f"{stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid}"
    if stat.S_ISLNK(status.st_mode):
        return f"{description} to {path.readlink()}"
    if stat.S_ISREG(status.st_mode):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        return f"{description}, {status.st_nlink} links, {status.st_size} bytes, {digest}"
    return description
