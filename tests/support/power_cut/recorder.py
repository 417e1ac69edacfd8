"""`recorder.py FOLDER SAID LOG COMMAND...` records what a command and its children do to a folder.

It traces them itself, since strace can neither give a descriptor's inode nor make calls take turns.
The command's output is appended to SAID. LOG gets a pickled list of these events:

    ("new", inode, mode, target)             ("write", inode, offset, data)
    ("mode", inode, mode)                    ("resize", inode, size)
    ("names", {(directory, name): inode})    ("punch", inode, offset, size)
    ("sync", inode), ("sync_all",)           ("sync_last_write", inode)
    ("said", line)                           ("unknown", call)

The line `doom N` in SAID has the process killed that is about to make the Nth call from then on.
"""

import collections
import contextlib
import ctypes
import errno
import functools
import mmap
import os
import pickle
import re
import resource
import signal
import stat
import struct
import sys

with open("/usr/include/x86_64-linux-gnu/asm/unistd_64.h") as header:
    CALLS = {int(number): name for name, number in re.findall(r"__NR_(\w+) (\d+)", header.read())}

# These change no content or name, and make none durable. The model has no owners or times.
HARMLESS = re.compile(
    r"""(rt_|sched_|clock_|timer|epoll_|pkey_|get|set(?!ns|xattr)|recv|send(?!file)|futex).*
    |p?read(v2?|64)?|readlink(at)?|readahead|(l|f|newf)?stat(at|x|fs)?|f?access(at2?)?|lseek|fadvise64
    |close(_range)?|dup[23]?|fcntl|flock|f?chdir|umask|[fl]?chown(at)?|utime(s|nsat)?|sync_file_range
    |brk|munmap|mremap|mprotect|madvise|msync|mincore|m(un)?lock(all)?|membarrier|memfd_create
    |clone3?|v?fork|execve(at)?|exit(_group)?|wait(4|id)|(t|tg)?kill|pidfd_(open|send_signal)
    |(arch_)?prctl|prlimit64|rseq|seccomp|personality|uname|sysinfo|times?|sigaltstack|restart_syscall
    |pipe2?|eventfd2?|signalfd4?|p?poll|p?select6?|nanosleep|pause|alarm|capget
    |socket(pair)?|bind|listen|accept4?|connect|shutdown""",
    re.VERBOSE,
)
# Where a call has the paths whose entries it changes: (directory descriptor, path).
NAMING = {
    **dict.fromkeys(("mkdir", "rmdir", "unlink", "mknod"), ((None, 0),)),
    **dict.fromkeys(("mkdirat", "unlinkat", "mknodat"), ((0, 1),)),
    **dict.fromkeys(("link", "symlink"), ((None, 1),)),
    **dict.fromkeys(("renameat", "renameat2"), ((0, 1), (2, 3))),
    "rename": ((None, 0), (None, 1)),
    "linkat": ((2, 3),),
    "symlinkat": ((1, 2),),
}
ON_PATH = {"truncate": (None, 0), "chmod": (None, 0), "fchmodat": (0, 1)}
WRITING = {"write", "writev", "pwrite64", "pwritev", "pwritev2"}
ON_DESCRIPTOR = WRITING | {"ftruncate", "fallocate", "fchmod", "fsync", "fdatasync"}
# These are unknown only if that argument is a descriptor in the folder.
UNMODELLED = {"sendfile": 0, "splice": 2, "copy_file_range": 2, "ioctl": 0, "mmap": 4}

AT_FDCWD, TCGETS, KEEP_SIZE, PUNCH_HOLE, WAIT_ALL = -100, 0x5401, 1, 2, 0x40000000
TRACEME, POKEUSER, SYSCALL, SETOPTIONS, GET_SYSCALL_INFO = 0, 6, 24, 0x4200, 0x420E
CALL_NUMBER_REGISTER, SCHED_YIELD = 15 * 8, 24
# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC and EXITKILL
OPTIONS = 0x10001F
ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


@functools.cache
def is_harmless(name):
    return bool(HARMLESS.fullmatch(name))


class Call:
    """A system call, at whose entry a thread has stopped."""

    def __init__(self, thread, number, *arguments):
        self.thread, self.name, self.arguments = thread, CALLS.get(number, str(number)), arguments

    def memory(self, index, size):
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, self.arguments[index])

    def descriptor(self, index):
        fd = AT_FDCWD if index is None else ctypes.c_int(self.arguments[index]).value
        return f"/proc/{self.thread}/" + ("cwd" if fd == AT_FDCWD else f"fd/{fd}")

    def path(self, directory, index):
        path = os.fsdecode(self.memory(index, 4096).partition(b"\0")[0])
        path = re.sub(r"^/proc/(thread-)?self/", f"/proc/{self.thread}/", path)
        return os.path.join(self.descriptor(directory), path).rstrip("/")

    def position_and_flags(self, index):
        with open(self.descriptor(index).replace("/fd/", "/fdinfo/")) as info:
            words = info.read().split()
        return int(words[1]), int(words[3], 8)


class Folder:
    """Turns calls into events. It holds each inode open, so that no number is used twice."""

    def __init__(self, top):
        self.device, self.held, self.events = os.stat(top).st_dev, {}, []
        self.scan(os.fspath(top))
        self.events.append(("sync_all",))

    def close(self):
        for fd in self.held.values():
            os.close(fd)

    def scan(self, path):
        known = os.lstat(path).st_ino in self.held
        inode = self.adopt(path)
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(os.listdir(path)):
                self.events.append(("names", {(inode, name): self.scan(f"{path}/{name}")}))
        elif stat.S_ISREG(status.st_mode) and status.st_size and not known:
            self.events.append(("resize", inode, status.st_size))
            self.scan_content(inode)
        return inode

    def scan_content(self, inode):
        end = 0
        try:
            with open(self.held_path(inode), "rb", buffering=0) as file:
                while True:
                    start = file.seek(end, os.SEEK_DATA)
                    end = file.seek(start, os.SEEK_HOLE)
                    self.note_content(inode, start, end - start)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise

    def held_path(self, inode):
        return f"/proc/self/fd/{self.held[inode]}"

    def note_content(self, inode, offset, size):
        with open(self.held_path(inode), "rb", buffering=0) as file:
            self.events.append(("write", inode, offset, os.pread(file.fileno(), size, offset)))

    def adopt(self, path, follow=False):
        status = os.stat(path, follow_symlinks=follow)
        if status.st_ino not in self.held:
            self.held[status.st_ino] = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
            target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            self.events.append(("new", status.st_ino, status.st_mode, target))
        return status.st_ino

    def inode(self, path):
        """None for what is not in the folder."""
        try:
            status = os.stat(path)
        except OSError:
            return None
        return (
            status.st_ino if status.st_dev == self.device and status.st_ino in self.held else None
        )

    def entry(self, path):
        parent, name = os.path.split(path)
        return self.inode(parent), name

    def watch(self, call):
        """What to do with the call's result, or None if the call is of no concern."""
        name = call.name
        if name in NAMING:
            entries = [self.entry(call.path(*place)) for place in NAMING[name]]
            if any(directory for directory, _ in entries):
                return lambda _: self.named(call, entries)
        elif name in {"open", "openat", "openat2"}:
            return self.watch_open(call)
        elif name in ON_DESCRIPTOR or name in ON_PATH:
            path = call.path(*ON_PATH[name]) if name in ON_PATH else call.descriptor(0)
            if inode := self.inode(path):
                return lambda result: self.changed(call, inode, result)
        elif name == "sync" or name == "syncfs":
            if name == "sync" or os.stat(call.descriptor(0)).st_dev == self.device:
                return lambda _: self.events.append(("sync_all",))
        elif self.is_unknown(call):
            self.events.append(("unknown", name))
        return None

    def is_unknown(self, call):
        if call.name not in UNMODELLED:
            return True
        if not self.inode(call.descriptor(UNMODELLED[call.name])):
            return False
        if call.name == "mmap":
            shares = call.arguments[3] & (mmap.MAP_SHARED | mmap.MAP_ANONYMOUS) == mmap.MAP_SHARED
            return shares and call.position_and_flags(4)[1] & os.O_RDWR
        return call.name != "ioctl" or call.arguments[1] != TCGETS

    def watch_open(self, call):
        place = (None, 0) if call.name == "open" else (0, 1)
        flags = call.arguments[place[1] + 1]
        if call.name == "openat2":
            flags = int.from_bytes(call.memory(2, 8), "little")
        nameless = flags & os.O_TMPFILE == os.O_TMPFILE
        if not nameless and not flags & (os.O_CREAT | os.O_TRUNC):
            return None
        path = call.path(*place)
        existing, entry = self.inode(path), self.entry(path)
        if existing and nameless:
            return lambda fd: self.adopt(f"/proc/{call.thread}/fd/{fd}", follow=True)
        if existing and flags & os.O_TRUNC:
            return lambda _: self.events.append(("resize", existing, 0))
        if entry[0] and not existing:
            return lambda _: self.named(call, [entry])
        return None

    def named(self, call, entries):
        if not all(directory for directory, _ in entries):
            self.events.append(("unknown", f"{call.name} into or out of the folder"))
            return
        names = {}
        for directory, name in entries:
            path = f"{self.held_path(directory)}/{name}"
            names[directory, name] = self.adopt(path) if os.path.lexists(path) else None
        self.events.append(("names", names))

    def changed(self, call, inode, result):
        status = os.fstat(self.held[inode])
        if call.name in WRITING:
            self.wrote(call, inode, result, status.st_size)
        elif "sync" in call.name:
            self.events.append(("sync", inode))
        elif "chmod" in call.name:
            self.events.append(("mode", inode, status.st_mode))
        elif "truncate" in call.name or call.arguments[1] in {0, KEEP_SIZE}:
            self.events.append(("resize", inode, status.st_size))
        elif call.arguments[1] == PUNCH_HOLE | KEEP_SIZE:
            self.events.append(("punch", inode, *call.arguments[2:4]))
        else:
            self.events.append(("unknown", f"fallocate with mode {call.arguments[1]}"))

    def wrote(self, call, inode, count, size):
        position, flags = call.position_and_flags(0)
        options = call.arguments[5] if call.name == "pwritev2" else 0
        if flags & os.O_APPEND or options & os.RWF_APPEND:
            offset = size - count
        elif call.name.startswith("p") and call.arguments[3] != 2**64 - 1:
            offset = call.arguments[3]
        else:
            offset = position - count
        self.note_content(inode, offset, count)
        if flags & os.O_DSYNC or options & (os.RWF_DSYNC | os.RWF_SYNC):
            self.events.append(("sync_last_write", inode))


class Tracer:
    """Lets one call on the folder run at a time, so that the log has their true order."""

    def __init__(self, folder, said):
        self.folder, self.said, self.unfinished_line = folder, said, ""
        self.waiting = collections.deque()
        self.running = self.finish = None
        self.calls_to_doom = 0

    def listen(self):
        *lines, self.unfinished_line = (self.unfinished_line + self.said.read()).split("\n")
        for line in lines:
            if line.startswith("doom "):
                self.calls_to_doom = int(line.split()[1])
            else:
                self.folder.events.append(("said", line))

    def admit(self, call):
        finish = None
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has been killed
            finish = self.folder.watch(call)
        if self.running and (finish or call.name.startswith("open")):
            self.waiting.append(call)  # what it concerns is decided when its turn comes
            return
        if finish:
            self.listen()
            self.calls_to_doom -= 1
            if self.calls_to_doom == 0:
                os.kill(call.thread, signal.SIGKILL)
                return
            self.running, self.finish = call.thread, finish
            if call.name in {"sync", "syncfs"}:  # the real one would wait for the whole machine
                ptrace(POKEUSER, call.thread, CALL_NUMBER_REGISTER, SCHED_YIELD)
        ptrace(SYSCALL, call.thread, 0, 0)

    def admit_waiting(self):
        self.running = None
        while self.waiting and not self.running:
            self.admit(self.waiting.popleft())

    def at_call(self, thread):
        info = ctypes.create_string_buffer(88)
        ptrace(GET_SYSCALL_INFO, thread, len(info), info)
        if info.raw[0] == 1:
            call = Call(thread, *struct.unpack_from("7Q", info, 24))
            if not is_harmless(call.name):
                self.admit(call)
                return
        elif thread == self.running:
            (result,) = struct.unpack_from("q", info, 24)
            if result >= 0:
                self.finish(result)
            self.admit_waiting()
        ptrace(SYSCALL, thread, 0, 0)

    def follow(self, first):
        """Until the last descendant has gone. Returns the first one's status."""
        os.waitpid(first, 0)
        ptrace(SETOPTIONS, first, 0, OPTIONS)
        ptrace(SYSCALL, first, 0, 0)
        with contextlib.suppress(ChildProcessError):
            while True:
                thread, status = os.waitpid(-1, WAIT_ALL)
                if not os.WIFSTOPPED(status):
                    if thread == first:
                        outcome = os.waitstatus_to_exitcode(status)
                    if thread == self.running:
                        self.admit_waiting()
                elif (number := os.WSTOPSIG(status)) == signal.SIGTRAP | 0x80:
                    self.at_call(thread)
                else:
                    is_the_tracers = status >> 16 or number == signal.SIGSTOP
                    ptrace(SYSCALL, thread, 0, 0 if is_the_tracers else number)
        self.listen()
        return outcome


def main(top, said, log, *command):
    first = os.fork()
    if first == 0:
        os.dup2(os.open(said, os.O_WRONLY | os.O_APPEND), 1)
        ptrace(TRACEME, 0, 0, 0)
        os.execv(command[0], command)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    folder = Folder(top)
    before, folder.events = folder.events, []
    with open(said) as lines:
        status = Tracer(folder, lines).follow(first)
    with open(log, "wb") as file:
        pickle.dump((before, folder.events), file)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
