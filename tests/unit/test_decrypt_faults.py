"""What `decrypt` makes of released files, of crashes, and of a directory that the host changed."""

import gzip
import os
import random
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import pytest

import sgxrewrite
from sgxrewrite.encrypted import names, pages, places
from sgxrewrite.encrypted.header import SLOT_SIZE, Flags, Header, Kind
from sgxrewrite.encrypted.pages import Run
from sgxrewrite.encrypted.writer import write_stored
from support import error_line, invoke
from support.released import SAMPLES, unpack
from support.trees import PAGE

SECRET = b"sixteen byte key"  # that of the samples
DECRYPT = ("decrypt", "vault", "-o", "out", "--secret", "key")
FILES = {"one": b"1" * 3 * PAGE, "two": b"22", "sub/three": b"333", "other/four": b"4444"}
RELEASED = b"first\n".ljust(130 * PAGE, b"\0") + b"last\n"
RELEASED_AT = "/tmp/sgxrewrite-released-sample/named"
ONE = Path("vault/one")


@pytest.fixture(autouse=True)
def vault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("key").write_bytes(SECRET)
    for name, content in FILES.items():
        Path("plain", name).parent.mkdir(exist_ok=True)
        Path("plain", name).write_bytes(content)
    sgxrewrite.encrypt("plain", "vault", secret="key")


def decrypted(directory="vault", **options):
    """The files that came out, the kinds of what did not, and the warnings."""
    shutil.rmtree("out", ignore_errors=True)
    report = sgxrewrite.decrypt(directory, "out", secret="key", **options)
    assert not any(word in it.remedy for it in report.left_out for word in ("remove", "delete"))
    paths = filter(Path.is_file, Path("out").rglob("*"))
    files = {str(path.relative_to("out")): path.read_bytes() for path in paths}
    lost = {os.path.relpath(it.path, directory): it.kind for it in report.left_out}
    return files, lost, report.warnings


def without(*lost):
    return {name: content for name, content in FILES.items() if name not in lost}


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, *offsets):
    for offset in offsets:
        patch(path, offset, bytes([Path(path).read_bytes()[offset] ^ 1]))


def both_slots(offset):
    return offset, SLOT_SIZE + offset


def header_of(path, secret=SECRET):
    return Header.decrypt(secret, Path(path).read_bytes()[SLOT_SIZE : 2 * SLOT_SIZE])


def forge(path, offset, data):
    """Change the encrypted part of both headers, as a writer with the key could."""
    header, slot = header_of(path), Path(path).read_bytes()[:SLOT_SIZE]
    body = bytearray(pages.decrypt_header(header.key, slot))
    body[offset - 80 : offset - 80 + len(data)] = data
    patch(path, 0, 2 * pages.encrypt_header(header.key, header.associated, bytes(body)))


def under_another_key(path):
    Path("other-key").write_bytes(bytes(range(16)))
    sgxrewrite.encrypt("plain", "theirs", secret="other-key")
    shutil.copy("theirs/one", path)


def as_sealed(path):
    under_another_key(path)
    for offset in both_slots(32):
        patch(path, offset, b"a processor's SVN")


def as_host_link(path):
    path.rename("elsewhere")
    path.symlink_to("../elsewhere")


FAULTS = {
    "another key": (under_another_key, "wrong-key", "encrypted under another secret"),
    "sealed": (as_sealed, "sealed", "sealed to a processor"),
    "a later version": (lambda it: patch(it, SLOT_SIZE + 8, b"\3"), "newer-format", "newer"),
    "a new kind": (lambda it: forge(it, 128, b"\3"), "newer-format", "newer"),
    "a new flag": (lambda it: forge(it, 132, b"\x0a"), "newer-format", "newer"),
    "a new field": (lambda it: forge(it, 159, b"\1"), "newer-format", "newer"),
    "plain": (lambda it: it.write_text("plain"), "plain", "it is not encrypted"),
    "replaced": (lambda it: shutil.copy("vault/two", it), "moved", "--ignore-names"),
    "a record": (lambda it: shutil.copy("vault/sub/.sgxrwenc", it), "moved", "record"),
    "headers": (lambda it: flip(it, *both_slots(100)), "damaged", "in its header"),
    "header and check": (lambda it: flip(it, 12, SLOT_SIZE + 100), "damaged", "in its header"),
    "a node": (lambda it: flip(it, PAGE), "damaged", "the node above the block at byte 0"),
    "a block": (lambda it: flip(it, 6 * PAGE), "damaged", "the block at byte 8192"),
    "cut short": (lambda it: os.truncate(it, 5 * PAGE), "damaged", "the block at byte 4096"),
    "vast size": (lambda it: forge(it, 80, struct.pack("<Q", 2**40 + 1)), "damaged", "size"),
    "vast base": (lambda it: forge(it, 112, b"\xff" * 8), "damaged", "does not decrypt"),
    "no width": (lambda it: forge(it, 120, bytes(8)), "damaged", "its width"),
    "vast page": (lambda it: forge(it, 174, b"\xff\xff"), "damaged", "does not decrypt"),
    "vast target": (lambda it: forge(it, 128, b"\1"), "damaged", "without a possible target"),
    "host link": (as_host_link, "unsupported", "made outside an enclave"),
    "pipe": (lambda it: (it.unlink(), os.mkfifo(it)), "unsupported", "a named pipe"),
}


@pytest.mark.parametrize(("change", "kind", "words"), FAULTS.values(), ids=FAULTS)
def test_a_bad_file_has_its_own_message_and_the_rest_comes_out(change, kind, words):
    change(ONE)
    outcome = invoke(*DECRYPT)
    [line] = outcome.stderr.decode().splitlines()
    assert outcome.status == 1 and line.startswith("sgxrewrite: vault/one: ") and words in line
    assert decrypted() == (without("one"), {"one": kind}, ())


def test_a_wrong_secret_gives_one_line_and_no_output():
    Path("key").write_bytes(bytes(range(16)))
    assert "another secret, and nothing else in" in error_line(invoke(*DECRYPT))
    assert sorted(os.listdir()) == ["key", "plain", "vault"]


def test_no_changed_byte_gives_other_content():
    dice, stored = random.Random(1), ONE.read_bytes()
    kinds = set()
    for offset in [*range(0, 96, 4), *dice.sample(range(len(stored)), 16)]:
        ONE.write_bytes(stored)
        flip(ONE, *(both_slots(offset) if offset < SLOT_SIZE else [offset]))
        files, lost, _ = decrypted()
        assert files == without(*lost)
        kinds.update(lost.values())
    assert kinds == {"plain", "newer-format", "wrong-key", "damaged"}


def exchange(first, second):
    for old, new in ((first, "aside"), (second, first), ("aside", second)):
        os.rename(old, new)


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda: exchange("vault/sub", "vault/other"), {"sub": "moved", "other": "moved"}),
        (lambda: os.rename("vault/sub/three", "vault/other/three"), {"other/three": "moved"}),
        (lambda: os.link("vault/two", "vault/sub/two"), {"sub/two": "moved"}),
        (lambda: os.unlink("vault/sub/.sgxrwenc"), {"sub/three": "no-record"}),
        (lambda: os.truncate("vault/sub/.sgxrwenc", 0), {"sub/three": "no-record"}),
        (lambda: flip("vault/sub/.sgxrwenc", *both_slots(99)), {"sub": "damaged"}),
        (lambda: shutil.copy("vault/two", "vault/sub/.sgxrwenc"), {"sub": "damaged"}),
        (lambda: as_host_link(Path("vault/sub/.sgxrwenc")), {"sub": "damaged"}),
    ],
)
def test_what_was_moved_or_lost_its_record_comes_back_only_on_request(change, lost):
    change()
    assert decrypted()[1] == lost
    files, lost, _ = decrypted(ignore_names=True)
    assert (set(files.values()), lost) == (set(FILES.values()), {})
    sgxrewrite.encrypt("vault", "mended", secret="key", old_secret="key", ignore_names=True)
    assert decrypted("mended") == (files, {}, ())


@pytest.mark.parametrize(
    ("change", "words"),
    [(os.unlink, "has no record"), (lambda it: flip(it, *both_slots(99)), "is damaged")],
)
def test_without_the_top_record_only_the_option_helps(change, words):
    change("vault/.sgxrwenc")
    line = error_line(invoke(*DECRYPT))
    assert words in line and "--ignore-names" in line
    assert decrypted(ignore_names=True) == (FILES, {}, ())


def test_a_subdirectory_does_not_pass_for_the_top_nor_a_top_for_a_subdirectory():
    assert "not the top" in error_line(invoke("decrypt", "vault/sub", *DECRYPT[2:]))
    assert decrypted("vault/sub", ignore_names=True)[0] == {"three": b"333"}
    sgxrewrite.encrypt("plain", "vault/inner", secret="key")
    assert b"vault/inner: it is the top of another" in invoke(*DECRYPT, "-o", "b").stderr


def test_a_voucher_holds_for_one_name_of_one_file():
    top = header_of("vault/.sgxrwenc", names.SECRET_OF_TOP_RECORD)
    voucher = names.voucher(names.name_tag(top.id, b"new"), header_of(ONE).id)
    Path("vault", voucher.decode()).touch()
    ONE.rename("vault/new")
    assert decrypted() == ({**without("one"), "new": FILES["one"]}, {}, ())
    os.rename("vault/new", "vault/newer")
    os.rename("vault/two", "vault/new")
    assert decrypted()[1] == {"new": "moved", "newer": "moved"}


def test_a_host_link_to_a_directory_is_not_entered():
    as_host_link(Path("vault/sub"))
    assert decrypted(ignore_names=True) == (without("sub/three"), {"sub": "unsupported"}, ())


@pytest.mark.parametrize("target", [b"", b"a\0b"])
def test_a_symbolic_link_needs_a_possible_target(target):
    header = Header.new(SECRET, Kind.SYMBOLIC_LINK, header_of(ONE).name_tags)
    with ONE.open("wb") as file:
        write_stored(file, header, len(target), [Run(0, target)])
    assert decrypted()[1] == {"one": "damaged"}


def test_blank_slots_are_an_empty_file_and_pages_behind_them_get_a_warning():
    Path("vault/new").touch()
    patch(ONE, 0, bytes(2 * SLOT_SIZE))
    files, lost, [warning] = decrypted()
    assert (files, lost) == ({**FILES, "one": b"", "new": b""}, {})
    assert warning.startswith("vault/one: it counts as empty")


def test_one_damaged_header_leaves_the_other_and_a_warning():
    flip(ONE, SLOT_SIZE + 100)
    files, _, [warning] = decrypted()
    assert files == FILES and "one of its two headers is damaged" in warning


# The first file has width 6, so these pages hold its root's and its second block's next places.
NEW_NODE, NEW_BLOCK = 2, 11
CHANGED = b"1" * PAGE + b"n" * PAGE + b"1" * PAGE


def overwrite_without_sync(flags=Flags.UNSYNCED | Flags.HAS_BEEN_SYNCED):
    header, fresh = header_of(ONE), 2 | 1 << 2
    node = bytearray(pages.decrypt_page(header.key, header.roots[0], ONE.read_bytes()[PAGE:]))
    block = bytearray(b"n" * PAGE)
    node[32:64] = pages.encrypt_pages(header.key, block, fresh)
    [header.roots[0]] = pages.unpack_links(pages.encrypt_pages(header.key, node, fresh))
    patch(ONE, NEW_BLOCK * PAGE, block)
    patch(ONE, NEW_NODE * PAGE, node)
    patch(ONE, SLOT_SIZE, replace(header, generation=3, flags=flags).encrypt())


def test_unsynced_changes_that_reached_the_disk_count():
    overwrite_without_sync()
    assert decrypted() == ({**FILES, "one": CHANGED}, {}, ())


@pytest.mark.parametrize("torn", [NEW_NODE, NEW_BLOCK])
def test_after_a_power_cut_the_last_sync_counts(torn):
    overwrite_without_sync()
    patch(ONE, torn * PAGE + 512, bytes(512))
    files, lost, [warning] = decrypted()
    assert (files, lost) == (FILES, {}) and "as it was when last synced" in warning
    patch(ONE, 0, bytes(SLOT_SIZE))
    assert decrypted()[1] == {"one": "damaged"}


def test_a_fresh_page_past_the_size_is_checked_too_as_the_runtime_does():
    overwrite_without_sync()
    patch(ONE, SLOT_SIZE, replace(header_of(ONE), size=10).encrypt())
    assert decrypted()[0]["one"] == b"1" * 10
    flip(ONE, NEW_BLOCK * PAGE)
    assert decrypted()[0] == FILES


def test_a_file_that_was_never_synced_is_empty_after_a_power_cut():
    overwrite_without_sync(Flags.UNSYNCED)
    patch(ONE, 0, bytes(SLOT_SIZE))
    flip(ONE, NEW_BLOCK * PAGE)
    assert decrypted()[:2] == ({**FILES, "one": b""}, {})


@pytest.mark.parametrize(
    ("flags", "page"), [(Flags.HAS_BEEN_SYNCED, NEW_BLOCK), (Flags.UNSYNCED, 4)]
)
def test_damage_to_what_was_synced_is_no_reason_to_go_back(flags, page):
    overwrite_without_sync(flags)
    flip(ONE, page * PAGE)
    assert decrypted() == (without("one"), {"one": "damaged"}, ())


def test_no_two_pages_share_a_place():
    """In the row of units as the format's page has it, which is then cut into stretches."""
    units = []
    for block in range(128**2 + 130):
        for level in (2, 1, 0):
            is_root = block == (128**level if level else 0)
            if is_root or (block and block % 128 ** (level + 1) == 0):
                start = 0 if is_root else block
                units += [places.unit_of_node(level, start, place) for place in (1, 2, 3)]
        units.append(places.unit_of_block(block))
    assert units == list(range(len(units)))
    stored = [places.page_of_unit(unit, lane, 1, 5) for unit in range(80) for lane in range(3)]
    assert sorted(stored) == list(range(1, 241))


def test_the_first_sample_of_format_1_opens_beside_files_of_format_2():
    Path("vault/sample").write_bytes(gzip.decompress((SAMPLES / "../encrypted-1.gz").read_bytes()))
    assert decrypted() == (FILES, {"sample": "moved"}, ())
    everything = ({**FILES, "sample": RELEASED}, {}, ())
    assert decrypted(seen_at="/tmp/sgxrewrite-format-sample/") == everything
    assert decrypted(ignore_names=True) == everything


def test_a_released_directory_opens_and_migrates():
    unpack(".")
    assert "--seen-at" in error_line(invoke("decrypt", "host/named", *DECRYPT[2:]))
    assert decrypted("host/named", seen_at=RELEASED_AT) == ({"file": RELEASED}, {}, ())
    migrate = ("encrypt", "host/named", "-o", "new", "--secret", "key")
    assert "encrypted already" in error_line(invoke(*migrate))
    invoke(*migrate, "--old-secret", "key", "--seen-at", RELEASED_AT).succeeded()
    assert header_of("new/file").size == len(RELEASED)
    assert decrypted("new") == ({"file": RELEASED}, {}, ())


def test_a_released_file_that_is_sealed_or_damaged_says_so():
    unpack(".")
    assert "if it is sealed" in error_line(invoke("decrypt", "host/signer", *DECRYPT[2:]))
    flip("host/named/file", 141 * PAGE)
    assert decrypted("host/named", seen_at=RELEASED_AT) == ({}, {"file": "damaged"}, ())
    patch("host/named/file", 12, b"\xff" * 4)
    assert decrypted("host/named", seen_at=RELEASED_AT) == ({}, {"file": "damaged"}, ())


def test_a_pending_block_of_format_1_is_new_if_it_was_written_and_else_old():
    """Blocks 129 and 130 are pending. The first lies in a hole, and only it was written."""
    path = unpack(Path()) / "host/named/file"
    stored = path.read_bytes()
    key = pages.derive(SECRET, b"sgxrewrite encrypted file", stored[16:32], 16)
    blocks = bytearray(b"n" * 2 * PAGE)
    links = pages.encrypt_pages(key, blocks, flags=1)
    body = pages.decrypt_header(key, stored[:288])[:-8] + struct.pack("<Q", 129) + links
    patch(path, 0, pages.encrypt_header(key, stored[:12] + b"\2" + stored[13:52], body))
    patch(path, 140 * PAGE, blocks[:PAGE])
    expected = RELEASED[: 129 * PAGE] + b"n" * PAGE + b"last\n"
    assert decrypted("host/named", seen_at=RELEASED_AT) == ({"file": expected}, {}, ())
