"""Compile small programs, build their images, run both, and compare."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "tests" / "programs"
TIME_LIMIT = 120


@dataclass
class Outcome:
    status: int  # negative for a fatal signal
    stdout: bytes
    stderr: bytes
    stats: list[dict] = field(default_factory=list)  # one for each process

    def total(self, counter):
        assert self.stats, "the run wrote no counters"
        return sum(process[counter] for process in self.stats)

    def succeeded(self):
        assert self.status == 0, self.stderr.decode(errors="replace")
        return self


def scratch_folder():
    """A new folder that lasts until the session ends."""
    folder = Path(tempfile.mkdtemp(dir=os.environ["TEST_SESSION_FOLDER"]))
    folder.chmod(0o755)
    return folder


def run(*command, stdin=b"", env=None, cwd=None, timeout=TIME_LIMIT, **options):
    """Run in a session of its own, which ends with it. `env` adds variables; None removes one."""
    merged = {**os.environ, **(env or {})}
    environment = {name: value for name, value in merged.items() if value is not None}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command, env=environment, cwd=cwd, start_new_session=True, **pipes, **options
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return Outcome(process.returncode, stdout, stderr)


def cli(*arguments, env=None, **options):
    """Run the `sgxrewrite` command of this checkout."""
    environment = {"PYTHONPATH": str(ROOT), **(env or {})}
    return run(sys.executable, "-m", "sgxrewrite", *arguments, env=environment, **options)


@functools.cache
def compile_program(source, *flags, compiler=None):
    """Compile a .c, .S or .cpp file, absolute or under tests/programs/, once in a session."""
    source = PROGRAMS / source
    compiler = compiler or ("g++" if source.suffix in {".cpp", ".cc"} else "gcc")
    program = scratch_folder() / source.stem
    run(compiler, "-O1", f"-I{ROOT}", source, "-o", program, *flags).succeeded()
    return program


@functools.cache
def compile_text(text, *flags, suffix=".c", compiler=None):
    source = scratch_folder() / f"program{suffix}"
    source.write_text(text)
    return compile_program(source, *flags, compiler=compiler)


@functools.cache
def build_image(program, *options, manifest=None):
    """Build once in a session. `options` are those of `build`; `manifest` is TOML text."""
    from click.testing import CliRunner

    from sgxrewrite.cli import sgxrewrite

    folder = scratch_folder()
    image = folder / f"{Path(program).name}.sgx"
    if manifest is not None:
        (folder / "manifest.toml").write_text(manifest)
        options = (*options, "--manifest", folder / "manifest.toml")
    arguments = [os.fspath(each) for each in ("build", program, "-o", image, *options)]
    result = CliRunner().invoke(sgxrewrite, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return image


def run_image(image, *arguments, backend="sim", env=None, **options):
    """Run an image, and collect its counters."""
    stats = scratch_folder() / "stats"
    stats.touch()
    stats.chmod(0o666)
    environment = {"SGXREWRITE_BACKEND": backend, "SGXREWRITE_STATS": str(stats), **(env or {})}
    outcome = run(image, *arguments, env=environment, **options)
    outcome.stats = [json.loads(line) for line in stats.read_text().splitlines()]
    return outcome


def assert_same_as_native(program, *arguments, backend, build=(), manifest=None, **options):
    """Compare output and status, and return the image's outcome.

    Unless `cwd` is given, each run gets an empty folder.
    """
    image = build_image(program, *build, manifest=manifest)
    native = run(program, *arguments, **{"cwd": scratch_folder(), **options})
    inside = run_image(image, *arguments, backend=backend, **{"cwd": scratch_folder(), **options})
    assert inside.stderr.decode(errors="replace") == native.stderr.decode(errors="replace")
    assert inside.stdout.splitlines(keepends=True) == native.stdout.splitlines(keepends=True)
    assert inside.status == native.status
    return inside
