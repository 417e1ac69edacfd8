"""Finds the runs in a log. The host wrote all of it, names and kinds of files too."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import BinaryIO

from sgxrewrite.operations.auditing.report import bad_log
from sgxrewrite.operations.auditing.store import RUN_NAME, run_name
from sgxrewrite.support.errors import explain_os_errors

READ_REMEDY = "give --log the folder that `audit record` wrote, or a readable copy"
BUFFER_SIZE = 1 << 20


def runs_in(log: Path) -> list[int]:
    with explain_os_errors(log, "read it", READ_REMEDY):
        return sorted(int(name) for name in os.listdir(log) if RUN_NAME.fullmatch(name))


def open_part(log: Path, run: int, name: str) -> BinaryIO | None:
    """None if it is missing. No link is followed, and no device or pipe is opened."""
    folder = log / run_name(run)
    with explain_os_errors(folder / name, "read it", READ_REMEDY):
        try:
            parent = os.open(folder, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
            try:
                place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            finally:
                os.close(parent)
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise bad_log(run, f"{folder.name} is not a folder") from None
        try:
            if not stat.S_ISREG(os.fstat(place).st_mode):
                raise bad_log(run, f"{folder.name}/{name} is not a regular file")
            return open(f"/proc/self/fd/{place}", "rb", BUFFER_SIZE)
        finally:
            os.close(place)
