"""Trees of plain files with all that a copy could lose, and a way to compare two."""

import hashlib
import os
import random
import stat
from collections import defaultdict
from pathlib import Path

PAGE = 4096
SIZES = [0, 1, PAGE - 1, PAGE, PAGE + 1, 128 * PAGE, 128 * PAGE + 1, 300 * PAGE + 7]
# Both sides of where each root ends, and of where a node of each level does.
EDGES = [edge + step for edge in (128, 256, 128**2, 2 * 128**2, 128**3) for step in (-1, 0)]
ODD_NAMES = [b"caf\xe9", b"two\nlines", b"-", b" ", b"n" * 255, b".sgxrwen"]


def write_blocks(path, blocks, size=None):
    with open(path, "wb") as file:
        for block in blocks:
            file.seek(block * PAGE)
            file.write(random.Random(block).randbytes(PAGE))
        file.truncate(size)


def make_varied_tree(top):
    (top / "a/b/empty").mkdir(parents=True)
    for size in SIZES:
        (top / f"size-{size}").write_bytes(random.Random(size).randbytes(size))
    for name in map(os.fsdecode, ODD_NAMES):
        (top / "a" / name).mkdir()
        (top / "a" / name / name).write_bytes(os.fsencode(name))
    write_blocks(top / "sparse", EDGES, size=(128**3 + 500) * PAGE + 3)
    write_blocks(top / "only-a-hole", [], size=5 * PAGE + 1)
    write_blocks(top / "across-nodes", range(120, 270))
    (top / "zeros").write_bytes(bytes(3 * PAGE))
    (top / "a/b/shared").write_bytes(b"one file, many names")
    (top / "a/b/shared").chmod(0o444)
    for number in range(20):
        (top / ("a" if number % 2 else "") / f"name-{number}").hardlink_to(top / "a/b/shared")
    (top / "a/up").symlink_to("../size-1")
    (top / "to-directory").symlink_to("a/b")
    (top / "dangling").symlink_to(os.fsdecode(b"/nowhere/\xff" + b"/x" * 2000))
    os.link(top / "a/up", top / "a/up-too", follow_symlinks=False)
    (top / "size-1").chmod(0o751)
    (top / "a/b").chmod(0o555)
    (top / "a").chmod(0o1770)
    for number, path in enumerate([top, *sorted(top.rglob("*"))]):
        os.utime(path, ns=(0, 10**18 + number), follow_symlinks=False)
    return top


def content_of(path):
    """Its size, and a hash of the blocks that are not zeros. It skips holes, which may be vast."""
    digest, at, size = hashlib.sha256(), 0, path.stat().st_size
    with open(path, "rb", buffering=0) as file:
        while at < size:
            try:
                at = file.seek(at, os.SEEK_DATA) // PAGE * PAGE
            except OSError:
                break
            if (block := os.pread(file.fileno(), PAGE, at)).strip(b"\0"):
                digest.update(b"%d:%s" % (at, block))
            at += PAGE
    return size, digest.hexdigest()


def describe(top, *, times=True):
    """For each path: its mode, owner, content or target, all its names, and its time."""
    paths = {path.relative_to(top): path for path in [Path(top), *Path(top).rglob("*")]}
    names = defaultdict(set)
    for name, path in paths.items():
        names[path.lstat().st_ino].add(name)
    found = {}
    for name, path in paths.items():
        status = path.lstat()
        read = {stat.S_IFREG: content_of, stat.S_IFLNK: os.readlink}.get(
            stat.S_IFMT(status.st_mode)
        )
        found[str(name)] = (
            stat.filemode(status.st_mode),
            (status.st_uid, status.st_gid),
            read and read(path),
            names[status.st_ino],
            times and status.st_mtime_ns,
        )
    return found
