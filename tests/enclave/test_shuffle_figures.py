"""How well the code of Debian's libsqlite3 is hidden, and that moving it takes no new pages.

With `-s`, the tests print the figures of docs/reference/performance.md.
"""

import math
from collections import Counter

import capstone
import pytest

from support import build_image, compile_program, run, run_image, scratch_folder

pytestmark = pytest.mark.corpus

LIBRARY = "/usr/lib/x86_64-linux-gnu/libsqlite3.so.0"
NEVER = 86_400_000
RETURN = 0xC3
MOST_INSTRUCTIONS, MOST_BYTES = 5, 16
BRANCHES = ("j", "call", "ret", "loop", "int", "iret", "sys", "hlt", "ud")


def program():
    return compile_program("shuffle/sqlite_places.c", "-lsqlite3")


def watch(mode, shuffles, calls, folder=None):
    manifest = f'shuffle = {{ objects = ["{LIBRARY}"], interval_ms = {NEVER}, calls = {calls} }}'
    image = build_image(program(), manifest=manifest)
    return run_image(image, mode, str(shuffles), cwd=folder or scratch_folder()).succeeded()


def collision_bits(samples):
    """Rényi's entropy of order 2, from how often two samples agree. Shannon's is no lower."""
    agreeing = sum(math.comb(count, 2) for count in Counter(samples).values())
    return round(math.log2(math.comb(len(samples), 2) / max(agreeing, 1)), 1)


def test_bits_of_entropy_of_a_functions_address():
    lines = watch("places", 6000, calls=1).stdout.splitlines()
    places = [[int(word, 16) for word in line.split()] for line in lines]
    alone = collision_bits([one for one, _ in places])
    # The areas take turns, so one leak shows which of them is in use.
    given_area = collision_bits([one for one, _ in places if abs(one - places[0][0]) < 4 << 20])
    given_another = collision_bits([one - other for one, other in places])
    print(f"\nalone {alone}, given its area {given_area}, given another function {given_another}")
    assert alone >= 16 and min(given_area, given_another) >= 14.5


def sequences(code):
    """Each start and end of a few instructions that lead straight to a `ret`, intended or not."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    for last in (offset for offset, byte in enumerate(code) if byte == RETURN):
        for start in range(max(0, last + 1 - MOST_BYTES), last + 1):
            for address, _, name, _ in decoder.disasm_lite(
                code[start : last + 1], start, MOST_INSTRUCTIONS
            ):
                if address == last:
                    yield start, last + 1
                elif name.split()[-1].startswith(BRANCHES):
                    break


def share_in_place(found, code, later_code, distance=0):
    """`later_code` starts `distance` bytes behind `code`."""
    stayed = sum(
        start >= distance and later_code[start - distance : end - distance] == code[start:end]
        for start, end in found
    )
    return stayed / len(found)


def test_few_return_ending_sequences_keep_their_address():
    inside, outside = scratch_folder(), scratch_folder()
    names = watch("code", 3, calls=200, folder=inside).stdout.decode().split()
    starts = [int(name.split("-")[1], 16) for name in names]
    first, second, third = ((inside / name).read_bytes() for name in names)
    run(program(), "code", "0", cwd=outside).succeeded()
    stock, old = (outside / "old").read_bytes(), (inside / "old").read_bytes()
    found, in_stock = list(sequences(first)), list(sequences(stock))
    shares = {
        "after one shuffle": share_in_place(found, first, second, starts[1] - starts[0]),
        "after two": share_in_place(found, first, third, starts[2] - starts[0]),
        "in the old bodies": share_in_place(in_stock, stock, old),
    }
    fixed = len(list(sequences(old)))
    print(f"\n{len(found)} in the copies, {len(in_stock)} in the file, {fixed} at fixed places")
    print({name: f"{share:.3%}" for name, share in shares.items()})
    assert len(found) > 0.8 * len(in_stock), "the program has not found all the copies"
    assert abs(starts[2] - starts[0]) < len(first) / 10, "the first area is not used again"
    assert max(shares["after one shuffle"], shares["after two"]) < 0.01
    assert shares["in the old bodies"] < 0.05  # with the pinned code


def test_no_page_is_added_or_removed_once_warm():
    few, many = watch("places", 200, calls=1), watch("places", 1200, calls=1)
    assert many.total("shuffles") - few.total("shuffles") >= 1000
    assert many.total("removed_pages") == few.total("removed_pages")
    # Random placement moves the count of a start by a few pages. An area has nearly 300.
    assert abs(many.total("added_pages") - few.total("added_pages")) < 30
