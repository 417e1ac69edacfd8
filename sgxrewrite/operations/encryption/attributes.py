"""Giving a copy the owner, mode and times of its original."""

from __future__ import annotations

import errno
import os
import stat

SET_ID = stat.S_ISUID | stat.S_ISGID


def give_owner(parent: int, name: bytes, original: os.stat_result) -> bool:
    """As far as this user may, which is at most the group unless it is root. True if wholly."""
    for user in (original.st_uid, -1):
        try:
            os.chown(name, user, original.st_gid, dir_fd=parent, follow_symlinks=False)
            return user != -1
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
    return False


def give_mode_and_times(parent: int, name: bytes, mode: int, original: os.stat_result) -> None:
    if not stat.S_ISLNK(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
        os.chmod(name, stat.S_IMODE(mode), dir_fd=parent)
    times = (original.st_atime_ns, original.st_mtime_ns)
    os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
