"""The decoder with which a replay checks and moves instructions agrees with objdump."""

import functools
import re
from pathlib import Path

import pytest

from buildsupport import native
from support import run, scratch_folder

pytestmark = pytest.mark.corpus

LINE = re.compile(r"^ *([0-9a-f]+):\t((?:[0-9a-f]{2} )+) *\t(.*)$", re.MULTILINE)


@functools.cache
def harness():
    source = Path("tests/support/harnesses/instruction_lengths.c")
    [command] = native.compile_commands(native.LOADER, source)
    program = scratch_folder() / source.stem
    run("gcc", "-z", "noexecstack", native.compile_object(command), "-o", program).succeeded()
    return program


@pytest.mark.parametrize("library", ["libc.so.6", "libm.so.6", "libmvec.so.1", "libstdc++.so.6"])
def test_sizes_and_distances(library):
    text = scratch_folder() / "text"
    path = f"/lib/x86_64-linux-gnu/{library}"
    run("objcopy", "-O", "binary", "-j", ".text", path, text).succeeded()
    options = ("-D", "-b", "binary", "-m", "i386:x86-64", "--insn-width=15")
    listing = LINE.findall(run("objdump", *options, text).stdout.decode())
    found = run(harness(), stdin=text.read_bytes()).succeeded().stdout
    wrong = []
    for address, code, words in listing:
        # objdump joins FWAIT to what follows.
        if not code.startswith("9b "):
            size, distance = found[2 * int(address, 16) : 2 * int(address, 16) + 2]
            if (size, distance > 0) != (len(code.split()), "(%rip)" in words):
                wrong.append((code, words))
    assert len(listing) > 10000
    assert wrong[:10] == []
