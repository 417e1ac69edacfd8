"""A program that leads a recording's process group, and holds its private folder.

It prints the folder. If its stdin ends, the recorder has been killed, and it cleans up instead.
"""

import os
import shutil
import signal
import sys
import tempfile
import time

# The folder holds Unix sockets, whose paths have at most 107 bytes.
PARENT_LIMIT = 64
REMOVAL_ATTEMPTS = 50


def main() -> None:
    is_short = len(os.fsencode(tempfile.gettempdir())) <= PARENT_LIMIT
    folder = tempfile.mkdtemp(prefix="sgxrewrite-audit-", dir=None if is_short else "/tmp")
    # A group that loses its parent while a member is stopped gets this signal.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        os.write(1, os.fsencode(folder))
        os.close(1)
        sys.stdin.buffer.read()
    finally:
        if not os.fork():
            clean_up(folder)


def clean_up(folder: str) -> None:
    group = os.getpgrp()
    os.setsid()
    try:
        os.killpg(group, signal.SIGKILL)
    finally:
        for _ in range(REMOVAL_ATTEMPTS):
            shutil.rmtree(folder, ignore_errors=True)
            if not os.path.exists(folder):
                break
            time.sleep(0.1)
        os._exit(0)


if __name__ == "__main__":
    main()
