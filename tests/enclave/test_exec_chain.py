"""A process that executes again and again stays the size that it was."""

import os
import re
import subprocess
import threading
from pathlib import Path

import pytest

from support import TIME_LIMIT, build_image
from support.differential import runtime_program

WARM_UP, STEP = 100, 60  # the host's upper page tables grow until they cover the range
CYCLE = 15  # spares pile up for several execs, and are then removed together
LOCKED = 'profile = "locked"\narguments.allowed = ["*", "/**"]\nfiles.encrypted = ["{folder}/"]'
# Where a program lies is random, and decides these few. A leak of a page in each exec is 240 kB.
NOISE = {"RssAnon": 160, "RssShmem": 160, "VmPTE": 64, "mappings": 8}


def counts_of(pid):
    """The sizes are in kB."""
    process = Path(f"/proc/{pid}")
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", (process / "status").read_text()))
    return {
        **{name: int(sizes[name]) for name in NOISE if name in sizes},
        "mappings": len((process / "maps").read_text().splitlines()),
        "descriptors": len(os.listdir(process / "fd")),
    }


def least_of(counts):
    return {name: min(each[name] for each in counts) for name in counts[0]}


@pytest.mark.parametrize("is_busy", [False, True], ids=["plain", "locked_with_threads_and_files"])
def test_a_chain_of_execs_leaks_nothing(is_busy, backend, tmp_path):
    manifest = LOCKED.format(folder=tmp_path) if is_busy else None
    image = build_image(runtime_program("exec_chain.c"), manifest=manifest)
    command = [image, str(WARM_UP + STEP), *([tmp_path / "file"] if is_busy else [])]
    environment = {**os.environ, "SGXREWRITE_BACKEND": backend}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    counts = []
    with subprocess.Popen(command, env=environment, **pipes) as process:
        watchdog = threading.Timer(TIME_LIMIT, process.kill)
        watchdog.daemon = True
        watchdog.start()
        for _ in range(WARM_UP + STEP + 1):
            assert process.stdout.read(1) == b"\n"
            counts.append(counts_of(process.pid))
            process.stdin.write(b"\n")
    watchdog.cancel()
    assert process.returncode == 0
    before, after = (least_of(counts[end - CYCLE : end]) for end in (WARM_UP, WARM_UP + STEP))
    grown = [name for name in before if after[name] > before[name] + NOISE.get(name, 0)]
    assert not grown, (before, after)
