"""Becomes a replay, in namespaces that hold nothing but its files. replay.py runs this module.

A request may exploit the server, and the model protects nothing. So the replay has no network, sees
no other process, and has the scratch folder for its root.
"""

from __future__ import annotations

import ctypes
import errno
import os
import pickle
import resource
import signal
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass

from sgxrewrite.operations.auditing.advice import Start
from sgxrewrite.operations.auditing.doubt import settle
from sgxrewrite.operations.auditing.file_digests import (
    DIRECTORY,
    digest_files,
    first_difference,
    ways_to,
)

# `struct verdict` in loader/audit/verdict.h.
VERDICT = struct.Struct("<5Q512sQ128s2Q")
# The loader and the image are mounted here, read-only.
PARTS = ".sgxrewrite-audit"
LOADER_FAILURE = 125

NEW_NAMESPACES = 0x7C020000  # mount, host name, IPC, user, process ids and network
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_RELATIME = 0x1, 0x20, 0x1000, 0x200000
PR_SET_PDEATHSIG, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 24, 38
CAPABILITIES = range(64)
OVERRIDING_PERMISSIONS = (1, 2, 3)  # CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH and CAP_FOWNER

LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Order:
    root: str
    parts: dict[str, str]  # the paths of "loader" and "image"
    environment: dict[str, str]
    start: Start
    allowed: list[str]
    doubt: str | None
    verdict: int  # a descriptor


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> None:
    LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _enter_namespaces() -> None:
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    _checked(LIBC.unshare(NEW_NAMESPACES))
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _change_root(order: Order) -> None:
    folder = os.path.join(order.root, PARTS)
    _checked(LIBC.mount(b"none", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), None))
    for name, source in order.parts.items():
        target = os.fsencode(os.path.join(folder, name))
        os.mknod(target)
        _checked(LIBC.mount(os.fsencode(source), target, None, ctypes.c_ulong(MS_BIND), None))
        # A mount's other flags cannot be changed from here. Only this one has two numbers.
        flags = os.statvfs(target).f_flag
        flags = flags & ~os.ST_RELATIME | (MS_RELATIME if flags & os.ST_RELATIME else 0)
        flags |= MS_REMOUNT | MS_BIND | MS_RDONLY
        _checked(LIBC.mount(None, target, None, ctypes.c_ulong(flags), None))
    os.chroot(order.root)
    os.chdir("/")


def _is_among(allowed: list[str], path: str) -> bool:
    """Links may lead there. The top of an allowed directory is not among its files."""
    real = os.path.realpath(path)
    return any(
        real.startswith(f"{os.path.realpath(it)}/")
        or (real == os.path.realpath(it) and not it.endswith("/"))
        for it in allowed
    )


def _difference_in_files(order: Order) -> str | None:
    start = order.start
    for way in ways_to(order.allowed, start.directory):
        # The host's word is enough for an empty way to the files, but for nothing among them.
        if start.files.get(way) == DIRECTORY and not _is_among(order.allowed, way):
            with suppress(OSError):
                os.mkdir(way)
    difference = first_difference(start.files, digest_files(order.allowed, start.directory))
    if difference and order.doubt:
        settle(order.doubt, start.files)
        if not first_difference(start.files, digest_files(order.allowed, start.directory)):
            return None
    return difference


def _become_replay(order: Order) -> None:
    _change_root(order)
    if difference := _difference_in_files(order):
        return _raise_alarm(order, difference)
    with suppress(OSError):  # the runtime judges the working directory
        os.chdir(order.start.directory)
    kept = OVERRIDING_PERMISSIONS if order.start.is_root else ()
    for capability in set(CAPABILITIES).difference(kept):
        _prctl(PR_CAPBSET_DROP, capability)
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    raise_descriptor_limit()
    command = [f"/{PARTS}/loader", f"/{PARTS}/image", *order.start.arguments]
    try:
        os.execve(command[0], command, order.environment)
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
    return _raise_alarm(order, "the advice has more arguments or variables than Linux takes")


def _raise_alarm(order: Order, cause: str) -> None:
    os.write(order.verdict, VERDICT.pack(0, 0, 0, 0, 0, os.fsencode(cause), 0, b"", 0, 0))


def raise_descriptor_limit() -> None:
    """The loader keeps the server's own limits, so the real one must never be in its way."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def main() -> int:
    order = pickle.load(sys.stdin.buffer)
    try:
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        _enter_namespaces()
        # The child is the first process of its namespace, so nothing there outlives it.
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        _become_replay(order)
    except OSError as error:
        print(f"no sandbox could be made: {error}; allow user namespaces", file=sys.stderr)
        return LOADER_FAILURE
    return 0
