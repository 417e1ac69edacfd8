"""Namespaces and limits for outside tests, so that they can harm nothing."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from corpus.stage import NOBODY


def confined(command: Sequence[str], alone: bool = False) -> list[str]:
    """Without privileges, on a loopback network of its own.

    If `alone`, it also sees no other process, has its own /dev/shm, and leaves no process behind.
    """
    namespaces = ["unshare", "--net", "--ipc", "--uts"]
    preparation = "ip link set lo up"
    if alone:
        namespaces += ["--pid", "--kill-child", "--mount-proc"]
        preparation += " && mount -t tmpfs -o size=256M tmpfs /dev/shm"
    drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    if os.getuid() == 0:
        drop += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    else:
        namespaces += ["--map-current-user", "--keep-caps"]
    # The shell stays as session leader, or a case that opens a terminal would get its hang-up.
    return [*namespaces, "sh", "-c", f'{preparation} && "$@"; exit', "sh", *drop, *command]


def memory_of_tree(pid: int) -> int:
    """Bytes in use by a process and its descendants. RLIMIT_AS would count an enclave's range."""
    total = 0
    with contextlib.suppress(OSError):  # it may end meanwhile
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(memory_of_tree(int(it)) for it in (task / "children").read_text().split())
        if share := re.search(r"Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()):
            total += int(share[1]) << 10
    return total
