"""A whole image, kept small by stand-ins for the loader and the runtime. It cannot run.

`python tests/support/image_sample.py` writes it in the newest format. A committed one stays as it
is for as long as its format version is read.
"""

import dataclasses
import hashlib
import stat
from pathlib import Path
from unittest import mock

from sgxrewrite.image import writer as image_writer
from sgxrewrite.image.contents import StoredFile, store_catalog
from sgxrewrite.image.enclave import EnclaveSettings
from sgxrewrite.image.keys import load_key
from sgxrewrite.image.measurement import Segment
from sgxrewrite.image.runtime import Runtime
from sgxrewrite.manifest.parser import parse_manifest
from sgxrewrite.resolve.tree import Entry
from sgxrewrite.support import abi

SAMPLE = Path(__file__).with_name("samples") / "image-format-1.sgx"
SAMPLE_2 = SAMPLE.with_name("image-format-2.sgx")
CODE = b"#!/bin/sh\n"
DATA = bytes(range(256)) * 17
MANIFEST = """
profile = "locked"
working_directory = "."
application = { product_id = 5, version = 2 }
files = { allowed = ["/var/log/"], encrypted = ["/var/lib/app/"] }
network = { listen = ["127.0.0.1:8080"] }
"""


def runtime_pages():
    core, hashed = abi.pad(b"\x0f\x01\xd7", 4096), abi.pad(b"hashed", 4096)
    yield Segment(abi.RUNTIME_BASE, 4096, 0x205, data=core)
    if abi.IMAGE_VERSION > abi.IMAGE_VERSION_ALL_MEASURED:
        digest = abi.pad(hashlib.sha256(hashed).digest(), 4096)
        yield Segment(abi.RUNTIME_BASE + 0x1000, 4096, 0x205, measured=False, data=hashed)
        yield Segment(abi.RUNTIME_BASE + 0x2000, 4096, 0x201, data=digest)


def write_sample(path):
    runtime = Runtime(tuple(runtime_pages()), abi.RUNTIME_BASE, abi.WORD.pack(abi.RUNTIME_BASE))
    entries = {
        "/": Entry(stat.S_IFDIR | 0o755),
        "/program": Entry(stat.S_IFREG | 0o755, abi.ENTRY_CODE, reason="program"),
        "/data": Entry(stat.S_IFREG | 0o644, abi.ENTRY_VISIBLE, reason="trusted"),
        "/link": Entry(stat.S_IFLNK | 0o777, link_target="data"),
    }
    manifest = dataclasses.replace(parse_manifest(MANIFEST), address_space=16 << 40)
    settings = EnclaveSettings.create("/program", manifest, {"/link": "data"})
    stand_ins = {"installed_runtime": lambda _: runtime, "read_native": lambda _: b"no loader\n"}
    with mock.patch.multiple(image_writer, **stand_ins), image_writer.ImageWriter(path) as writer:
        sites = (("syscall", 0x1000, "padding", ""), ("cpuid", 0x1010, "trap", "no room"))
        stored = {
            "/program": StoredFile(writer.add(CODE), writer.add(b"no patches"), sites),
            "/data": StoredFile(writer.add(DATA)),
        }
        writer.finish(store_catalog(entries, stored, writer), settings, load_key())


if __name__ == "__main__":
    with mock.patch.object(abi, "MANIFEST_VERSION", 1):
        write_sample(SAMPLE_2)
    SAMPLE_2.chmod(0o644)
