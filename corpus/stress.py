"""One run of one of stress-ng's stressors, and whether it passed."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from corpus.confinement import confined, memory_of_tree
from corpus.processes import Process, StalledError, session, wait

STRESS_NG = Path("/usr/bin/stress-ng")
TIME_LIMIT = 60
MEMORY_LIMIT = 4 << 30
LIMITS = ("prlimit", "--core=0", "--nofile=1024", "--nproc=2048", f"--fsize={1 << 30}")
# With --oomable a worker that dies is not started again.
OPTIONS = ("--verify", "--verbose", "--metrics-brief", "--oomable", "--no-oom-adjust")


def run_stressor(
    executable: Path,
    name: str,
    options: Sequence[str],
    scratch: Path,
    environment: Mapping[str, str],
) -> tuple[str, str]:
    """The verdict and the output of one worker that runs for a second."""
    command = [str(executable), f"--{name}", "1", "--timeout", "1", *OPTIONS, *options]
    log = scratch.with_name("log")
    with (
        log.open("wb") as output,
        session(
            confined([*LIMITS, *command], alone=True),
            cwd=scratch,
            env=environment,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        excess = _await_within_limits(process)
    text = log.read_text(errors="replace")
    return (
        ("DIED", f"{excess}\n{text}") if excess else (judge(name, process.returncode, text), text)
    )


def _await_within_limits(process: Process) -> str:
    deadline = time.monotonic() + TIME_LIMIT
    while time.monotonic() < deadline:
        with contextlib.suppress(StalledError):
            wait(process, 0.25)
            return ""
        if memory_of_tree(process.pid) > MEMORY_LIMIT:
            return f"it used more than {MEMORY_LIMIT >> 30} GiB"
    return f"still running after {TIME_LIMIT} s"


def judge(name: str, status: int, output: str) -> str:
    """stress-ng also exits with 0 after it has skipped a stressor, or done no work."""
    if status not in {0, 3, 4} or re.search(r"^stress-ng: (fail|error):", output, re.MULTILINE):
        return "FAIL"
    operations = re.search(rf"metrc: \[\d+\] {re.escape(name)} +(\d+) ", output)
    skipped = re.search(r"skipping stressor|will be skipped", output)
    return "PASS" if status == 0 and operations and int(operations[1]) and not skipped else "SKIP"
