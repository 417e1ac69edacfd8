"""A script: covers directories with copies in memory, enters any container, and executes a command.

    python -I -S mount_stand_ins.py PLAN FAILURE COMMAND...

It runs before the package is on the path, so it imports only Python's library. See stand_ins.py.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import signal
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000

libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> None:
    if getattr(libc, name)(*arguments) != 0:
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")


def enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    # Root does without a user namespace, in which a server could not drop its privileges.
    if libc.unshare(CLONE_NEWNS) != 0:
        call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    call("mount", None, b"/", None, ctypes.c_ulong(MS_REC | MS_SLAVE), None)


def copy(source: Path, target: Path, opens: Mapping[str, bool], is_wanted: bool) -> None:
    """Links are followed, so that none leads from the copy to the real files."""
    is_wanted = opens.get(str(target), is_wanted)
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            copy(child, target / child.name, opens, is_wanted)
    elif is_wanted and source.is_file():
        shutil.copyfile(source, target)
    else:
        return
    status = source.stat()
    with suppress(OSError):  # only root can give a file away
        os.chown(target, status.st_uid, status.st_gid)
    target.chmod(stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def cover(directory: str, opens: Mapping[str, bool]) -> None:
    real = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    call("mount", b"stand-in", os.fsencode(directory), b"tmpfs", ctypes.c_ulong(0), None)
    copy(Path(f"/proc/self/fd/{real}"), Path(directory), opens, is_wanted=False)
    os.close(real)


def main(plan_path: str, failure_path: str, *command: str) -> None:
    plan = json.loads(Path(plan_path).read_text())
    try:
        enter_namespace()
        for directory in plan["directories"]:
            cover(directory, plan["opens"])
        if plan["root"] != "/":
            for source, target in plan["mounts"].items():
                paths = os.fsencode(source), os.fsencode(target)
                call("mount", *paths, None, ctypes.c_ulong(MS_BIND | MS_REC), None)
            os.chroot(plan["root"])
        os.chdir(plan["working_directory"])  # it may be one that is now covered
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        os.execve(command[0], command, plan["variables"])
    except OSError as error:
        Path(failure_path).write_text(ascii(str(error))[1:-1])


if __name__ == "__main__":
    main(*sys.argv[1:])
