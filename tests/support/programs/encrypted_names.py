"""encrypted_names.py FOLDER SCENARIO: prints what each operation on names gives."""

import ctypes
import errno
import fcntl
import mmap
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, AT_EMPTY_PATH, AT_SYMLINK_FOLLOW = -100, 0x1000, 0x400
NOREPLACE, EXCHANGE, PUNCH_HOLE, ZERO_RANGE = 1, 2, 3, 0x10
MAP_SHARED_VALIDATE, MAP_SYNC = 3, 0x80000


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


def call(name, *arguments):
    return 0 if getattr(LIBC, name)(*arguments) == 0 else errno.errorcode[ctypes.get_errno()]


def rename(old, new, flags):
    return call("renameat2", AT_FDCWD, old.encode(), AT_FDCWD, new.encode(), flags)


def make(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"SECRET of {path}")


def show():
    for path in sorted(Path().rglob("*")):
        status = path.lstat()
        if path.is_symlink():
            print(path, "->", path.readlink(), status.st_size, oct(status.st_mode))
        else:
            print(path, status.st_nlink, path.is_file() and attempt(path.read_bytes))


def in_child(function):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        function()
        sys.stdout.flush()
        os._exit(0)
    os.waitpid(child, 0)


def directories():
    make("a/b/c/file", "a/other", "full/file")
    os.mkdir("empty")
    for old, new in ("a/b", "b"), ("a", "b/c/a"), ("b", "full"), ("b", "b/c/d"), ("b", "empty"):
        print(attempt(os.rename, old, new))
    print(attempt(os.rename, "full/file", "empty"), attempt(os.rename, "empty", "full/file"))
    print([attempt(os.rmdir, name) for name in ("full", "full/.", "full/file", "full/file/")])
    print(attempt(os.unlink, "full"), attempt(os.rename, "full/file/", "x"))
    os.unlink("full/file")
    print(os.listdir("full"), attempt(os.rmdir, "full/"))
    show()


def exchanges():
    make("a", "b", "d/file", "e/inner/file")
    os.symlink("a", "link")
    for pair in ("a", "b"), ("d", "e/inner"), ("b", "e"), ("link", "d/file"), ("a", "missing"):
        print(rename(*pair, EXCHANGE))
    print(rename("a", "e", NOREPLACE), rename("a", "new", NOREPLACE))
    show()


def moved_under_our_feet():
    make("old/inner/file")
    top, inner = os.getcwd(), os.open("old/inner", os.O_RDONLY)
    os.chdir("old")
    in_child(lambda: (os.rename(f"{top}/old", f"{top}/new"), make(f"{top}/old/inner/file")))
    Path(f"{top}/old/inner/file").write_text("SECRET of the second")
    print(os.getcwd().removeprefix(top), Path("inner/file").read_text())
    os.close(os.open("made", os.O_CREAT | os.O_WRONLY, dir_fd=inner))
    os.symlink(f"{top}/new", "../absolute")
    print(os.readlink(f"/proc/self/fd/{inner}").removeprefix(top), os.listdir("../absolute"))
    os.unlink("../absolute")
    os.fchdir(inner)
    print(os.getcwd().removeprefix(top), sorted(os.listdir()))
    os.chdir(top)
    show()


def hard_links():
    make("a", "d/b")
    for number in range(40):  # more than a header holds
        os.link("a", f"d/{number}")
    os.rename("d/39", "last")
    os.rename("d/b", "d/38")
    print(attempt(os.link, "a", "last"), attempt(os.link, "d", "e"), os.rename("a", "last"))
    with open("last", "a") as file:
        file.write(", and more")
    for number in range(1, 37):
        os.unlink(f"d/{number}")
    os.unlink("a")
    os.rename("d", "moved")
    show()


def symbolic_links():
    make("d/file")
    links = {"rel": "d/file", "dir": "d", "d/up": "../dir/file", "loop": "loop", "dangling": "new"}
    for name, target in (links | {"long": "SECRET/" * 570}).items():
        os.symlink(target, name)
    print([attempt(Path(name).read_text) for name in links], attempt(os.symlink, "x", "rel"))
    print(attempt(os.open, "rel", os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW))
    print(attempt(os.open, "dangling", os.O_CREAT | os.O_EXCL), attempt(os.rmdir, "dir/"))
    Path("dangling").write_text("SECRET through a link")
    os.chmod("dir/up", 0o600)
    os.utime("rel", (1, 2), follow_symlinks=False)
    os.link("rel", "twin", follow_symlinks=False)
    os.rename("rel", "renamed")
    print(os.lstat("renamed").st_mtime, oct(os.stat("twin").st_mode), attempt(os.readlink, "d"))
    print(
        sorted(
            (each.name, each.is_symlink(), each.is_dir(follow_symlinks=False))
            for each in os.scandir()
        )
    )
    print(os.path.relpath(os.path.realpath("dir/up")))
    show()


def nameless_files():
    os.mkdir("d")
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600)
    os.write(fd, b"SECRET without a name")
    print(os.listdir(), os.fstat(fd).st_nlink, os.pread(fd, 99, 0))
    print(call("linkat", AT_FDCWD, b"/proc/self/fd/%d" % fd, AT_FDCWD, b"d/a", AT_SYMLINK_FOLLOW))
    print(call("linkat", fd, b"", AT_FDCWD, b"b", AT_EMPTY_PATH))
    os.write(fd, b", and then with two")
    show()


def holes():
    Path("a").write_bytes(b"SECRET" * 400_000)
    fd, long = os.open("a", os.O_RDWR), ctypes.c_long
    page = mmap.mmap(fd, 0)
    for mode, offset, size in (
        (PUNCH_HOLE, 5, 9),
        (PUNCH_HOLE, 4000, 2_000_000),
        (ZERO_RANGE, 2_399_000, 9000),
    ):
        print(call("fallocate", fd, mode, long(offset), long(size)), os.fstat(fd).st_size)
    content = Path("a").read_bytes()
    print(content.count(0), content[:20], content[3990:4010], content[:2_400_000] == page[:])
    page.close()
    os.close(fd)
    print(os.stat("a").st_blocks * 512 < 600_000)


def times_and_modes():
    fd = os.open("a", os.O_CREAT | os.O_WRONLY)
    for _ in range(2):
        os.pwrite(fd, b"SECRET", 0)
    os.fchmod(fd, 0o4755)
    os.utime(fd, (5, 6))
    os.fsync(fd)
    os.close(fd)
    os.link("a", "b")
    os.rename("a", "c")
    os.unlink("b")
    os.mkfifo("pipe")
    os.rename("pipe", "moved")
    print(os.stat("c").st_mtime, oct(os.stat("c").st_mode), stat.S_ISFIFO(os.stat("moved").st_mode))


def files_opened_to_read():
    made, _ = os.open("a", os.O_CREAT), os.mknod("blank")
    in_child(lambda: (os.rename("a", "b"), make("b"), os.link("blank", "twin"), make("twin")))
    print(os.read(made, 99), Path("blank").read_text())
    print(os.fstat(os.open("b", os.O_RDONLY | os.O_TRUNC)).st_size)
    both, appends = os.open("twin", os.O_RDWR), os.open("b", os.O_WRONLY | os.O_APPEND)
    for target, offset in (both, 2), (both, 4), (appends, None), (made, 0):
        print(attempt(os.copy_file_range, both, target, 4, 0, offset))
    show()


def locks_outlast_our_own_use():
    make("a")
    fd = os.open("a", os.O_RDONLY)
    fcntl.lockf(fd, fcntl.LOCK_SH)
    os.rename("a", "b")
    os.stat("b")
    os.fsync(fd)
    in_child(
        lambda: print(attempt(fcntl.lockf, os.open("b", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB))
    )
    os.close(fd)
    print(os.open("b", os.O_RDONLY) == fd, os.open("b", os.O_RDONLY) == fd + 1)


def growing_mappings():
    fd = os.open("a", os.O_RDWR | os.O_CREAT)
    os.write(fd, b"SECRET")
    LIBC.mmap.restype = ctypes.c_void_p
    size = ctypes.c_size_t(1 << 36)
    address = LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.pwrite(fd, b"own", 1 << 20)
    in_child(lambda: os.pwrite(fd, b"other's", 1 << 35))
    print([ctypes.string_at(address + at, 7) for at in (0, 1 << 19, 1 << 20, 1 << 35)])
    in_child(lambda: os.pwrite(fd, b"change", 0))
    fcntl.lockf(fd, fcntl.LOCK_SH)
    print(ctypes.string_at(address, 7))
    os.ftruncate(fd, 10)
    shared = mmap.mmap(fd, 10)
    shared[:2] = b"in"
    shared.resize(1 << 22)
    shared[-3:] = b"end"
    print(os.pread(fd, 10, 0), os.pread(fd, 10, (1 << 22) - 4))
    print(attempt(mmap.mmap, fd, 10, flags=MAP_SHARED_VALIDATE | MAP_SYNC))


def mappings_without_descriptors():
    make("a")
    fd = os.open("a", os.O_RDWR)
    LIBC.mmap.restype = ctypes.c_void_p
    address = LIBC.mmap(
        None, 10, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, ctypes.c_long(0)
    )
    os.closerange(3, 2000)
    subprocess.run([sys.executable, "-Sc", "import os; os.rename('a', 'b')"], check=True)
    ctypes.memmove(address + 7, b"in", 2)
    print(call("munmap", ctypes.c_void_p(address), 10), len(os.listdir("/proc/self/fd")))
    show()


def racing_names():
    """Whoever wins, every name that exists opens."""
    make("d/a")
    faults = []

    def churn(own):
        for _ in range(60):
            make(own)
            attempt(os.replace, own, "d/a")
            attempt(os.rename, "d/a", "d/b")
            attempt(os.link, "d/b", "d/a")
            attempt(os.unlink, "d/b")
            found = attempt(Path("d/a").read_text)
            if found != "ENOENT" and not found.startswith("SECRET"):
                faults.append(found)

    is_child = (child := os.fork()) == 0
    threads = [threading.Thread(target=churn, args=[f"{is_child}{i}"]) for i in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if is_child:
        os._exit(len(faults))
    print(faults, os.waitpid(child, 0)[1])


def another_users_files():
    make("shared/file", "shared/d/file")
    os.symlink("file", "shared/link")
    for path in ".", "shared":
        os.chmod(path, 0o777)
    if os.getuid() == 0:
        os.setuid(65534)
    for name in "file", "d", "link":
        os.rename(f"shared/{name}", f"shared/{name}2")
    os.rename("shared/file2", "file3")
    show()


def after_a_chroot():
    make("root/d/file")
    if attempt(os.chroot, "root") is None:
        os.chdir("/")
        make("/e/new")
        os.rename("/d", "/e/d")
        os.symlink("/e/d/file", "link")
        print(Path("link").read_text())
    show()


os.chdir(sys.argv[1])
globals()[sys.argv[2]]()
