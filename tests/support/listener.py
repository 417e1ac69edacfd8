"""Show that markers in a program's secrets and requests never reach the host.

    listener = Listener(b"hunter2-password", b"a-private-request")
    image = listener.copy_of(image)     # the same enclave and MRENCLAVE; run it in any way
    ...                                 # start the server, and send it the markers
    listener.assert_heard_nothing(data_folder)     # while it runs, and again once it has ended

The copy's loader searches the staging area before and after each request of each process, so it
sees all that goes to or comes from a host file, pipe, socket or fork channel. `places` adds the
files in the given folders and, for processes that still run, their open files and shared mappings.
Only the literal bytes are found, whole within one request: give an encoded form as a marker too.
"""

import contextlib
import errno
import functools
import os
import struct
from pathlib import Path

from buildsupport import native
from sgxrewrite import load_table
from support import scratch_folder, with_loader
from support.hostile_host import objects_of

# The notebook of listening_loader.c.
HEADER, MARKER = struct.Struct("<3Q"), struct.Struct("<Q64s3Q")
MARKER_LIMIT, PROCESS_LIMIT = 32, 4096
PROCESSES = HEADER.size + MARKER_LIMIT * MARKER.size
PATH_PLACE = b"the path of the notebook".ljust(256, b"\0")
SYSCALL_CODES = (1, 2)


@functools.cache
def listening_loader():
    loader = scratch_folder() / "listener"
    ours = objects_of(["tests/support/listening_loader.c"], native.LOADER.flags)
    parts = (*native.compile_objects(native.LOADER), *ours)
    native.run(*native.LOADER.link, "-Wl,--wrap=serve_ocall", *parts, "-o", loader)
    return loader.read_bytes()


def contents_of_folder(folder):
    assert Path(folder).is_dir(), folder
    for path in Path(folder).rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # a running server may remove it
            yield f"the name {path}", bytes(path.relative_to(folder))
            if path.is_symlink():
                yield f"the link {path}", bytes(path.readlink())
            elif path.is_file():
                yield f"the file {path}", path.read_bytes()


def without_holes(path):
    """The loader keeps some files that are far larger than memory, and almost empty."""
    parts, end = [], 0
    with path.open("rb", buffering=0) as file:
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO, error
                return b"\0".join(parts)
            end = file.seek(start, os.SEEK_HOLE)
            parts.append(os.pread(file.fileno(), end - start, start))


def contents_of_process(process):
    """The files that it has open for writing, and the memory that it shares and may write."""
    searched = set()
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if descriptor.is_file() and descriptor.lstat().st_mode & 0o200:
                yield f"the open file {descriptor.readlink()}", without_holes(descriptor)
                status = descriptor.stat()
                device = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}"
                searched.add((device, str(status.st_ino)))
    with (process / "mem").open("rb", buffering=0) as memory:
        for line in (process / "maps").read_text().splitlines():
            addresses, rights, _, device, inode, *_ = line.split()
            start, end = (int(address, 16) for address in addresses.split("-"))
            if rights[1] == "w" and rights[3] == "s" and (device, inode) not in searched:
                with contextlib.suppress(OSError):  # unmapped since, or past the end of its file
                    yield "shared memory", os.pread(memory.fileno(), end - start, start)


class Listener:
    def __init__(self, *markers):
        assert 0 < len(markers) <= MARKER_LIMIT
        assert all(8 <= len(marker) <= 64 for marker in markers), "a marker has 8 to 64 bytes"
        self.markers = markers
        self.notebook = scratch_folder() / "notebook"
        records = (MARKER.pack(len(it), bytes(~b & 0xFF for b in it), 0, 0, 0) for it in markers)
        content = HEADER.pack(0, 0, len(markers)) + b"".join(records)
        self.notebook.write_bytes(content.ljust(PROCESSES + 8 * PROCESS_LIMIT, b"\0"))
        self.notebook.chmod(0o666)

    def copy_of(self, image):
        assert listening_loader().count(PATH_PLACE) == 1
        path = bytes(self.notebook).ljust(len(PATH_PLACE), b"\0")
        loader = scratch_folder() / "listener"
        loader.write_bytes(listening_loader().replace(PATH_PLACE, path))
        return with_loader(image, loader)

    def processes(self):
        """The ids of all processes that have made a request."""
        numbers = struct.unpack_from(f"<{PROCESS_LIMIT}Q", self.notebook.read_bytes(), PROCESSES)
        return set(numbers) - {0}

    def places(self, *folders):
        """For each marker that reached the host, a list of where it was found."""
        notes = self.notebook.read_bytes()
        assert HEADER.unpack_from(notes)[0], "no image from `copy_of` has run"
        names = {call.number: call.name for call in load_table()}
        found = {marker: [] for marker in self.markers}
        for index, marker in enumerate(self.markers):
            *_, count, code, number = MARKER.unpack_from(notes, HEADER.size + index * MARKER.size)
            if count:
                request = names[number] if code in SYSCALL_CODES else f"OCALL {code}"
                found[marker].append(f"a staging area, first at {request}")
        for place, content in self._contents(folders):
            for marker in self.markers:
                if marker in content and place not in found[marker]:
                    found[marker].append(place)
        return {marker: places for marker, places in found.items() if places}

    def assert_heard_nothing(self, *folders):
        assert not (places := self.places(*folders)), places

    def _contents(self, folders):
        for folder in folders:
            yield from contents_of_folder(folder)
        for number in self.processes():
            process = Path(f"/proc/{number}")
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
                # Another program may have the id by now.
                if str(self.notebook) in (process / "maps").read_text():
                    yield from contents_of_process(process)
