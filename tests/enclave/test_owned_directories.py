"""Directories pass between an image and `encrypt` and `decrypt`, which share no code with it.

The same program works natively in `plain`, which is the oracle.
"""

import os
import shutil
import signal
from pathlib import Path

import pytest

import sgxrewrite
from sgxrewrite.encrypted.header import SLOT_SIZE, Flags, Header
from support import build_image, compile_program, run, run_image, scratch_folder
from support.released import HOST, released_host, unpack
from support.trees import PAGE, describe, make_varied_tree


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plain").mkdir()
    Path("vault").mkdir()
    Path("key").write_bytes(bytes(range(16)))


def inside(directory, *stages, secret="key", key="owner", backend="sim"):
    directory = Path(directory).absolute()
    manifest = f'files.encrypted = [{{ path = "{directory}/", key = "{key}" }}]'
    image = build_image(compile_program("files/owned_directory.c"), manifest=manifest)
    return run_image(image, secret, directory, *stages, backend=backend)


def natively(*stages):
    return run(compile_program("files/owned_directory.c"), "-", "plain", *stages)


def in_both(directory, *stages, status=0, **options):
    native, outcome = natively(*stages), inside(directory, *stages, **options)
    assert outcome.stderr.decode(errors="replace") == native.stderr.decode() == ""
    assert outcome.status == native.status == status
    assert outcome.stdout.splitlines() == native.stdout.splitlines()


def decrypted(directory, secret="key", **options):
    output = scratch_folder() / "out"
    report = sgxrewrite.decrypt(directory, output, secret=secret, **options)
    assert report.left_out == ()
    return output, report.warnings


def assert_decrypts_to_plain(directory, secret="key", **options):
    output, warnings = decrypted(directory, secret, **options)
    assert (describe(output, times=False), warnings) == (describe("plain", times=False), ())
    shutil.rmtree(output)


def test_decrypt_reads_what_an_image_wrote():
    in_both("vault", "create", "list")
    assert list(Path("vault").rglob(".sgxrwenc-*"))
    assert_decrypts_to_plain("vault")


def test_a_large_file_goes_both_ways():
    in_both("vault", "large")
    assert_decrypts_to_plain("vault")
    sgxrewrite.encrypt("plain", "ours", secret="key")
    in_both("ours", "list")


def test_an_image_reads_and_changes_what_encrypt_wrote(backend):
    make_varied_tree(Path("plain"))
    sgxrewrite.encrypt("plain", "vault", secret="key")
    in_both("vault", "list", "change", "create", "list", backend=backend)
    assert_decrypts_to_plain("vault")


def test_a_directory_works_after_a_move_a_copy_and_a_restore():
    make_varied_tree(Path("plain"))
    sgxrewrite.encrypt("plain", "vault", secret="key")
    in_both("vault", "create")
    journey = "mv vault a; cp -a a b; tar -cSf b.tar -C b .; mkdir there; tar -xpf b.tar -C there"
    run("sh", "-ec", journey).succeeded()
    assert_decrypts_to_plain("there")
    in_both("there", "list", "change", "list")
    assert_decrypts_to_plain("there")


def test_a_backup_without_hard_links_gives_separate_files():
    make_varied_tree(Path("plain"))
    os.link("plain/size-4097", "plain/twin")
    sgxrewrite.encrypt("plain", "vault", secret="key")
    for name in ("plain", "vault"):
        os.rename(name, f"{name}-before")
        run("cp", "-a", "--no-preserve=links", f"{name}-before", name).succeeded()
    in_both("vault", "list", "twins", "change", "list")
    assert_decrypts_to_plain("vault")


def test_after_a_change_of_key_only_the_new_one_opens_the_files():
    make_varied_tree(Path("plain"))
    sgxrewrite.encrypt("plain", "old", secret="key")
    in_both("old", "create")
    assert sgxrewrite.encrypt("old", "vault", old_secret="key", secret="new").left_out == ()
    assert inside("vault", "list").status == 1
    in_both("vault", "list", "change", "list", secret="new")
    assert_decrypts_to_plain("vault", "new")


def is_unsynced(path):
    stored, secret = Path(path).read_bytes(), Path("key").read_bytes()
    slots = filter(any, (stored[:SLOT_SIZE], stored[SLOT_SIZE : 2 * SLOT_SIZE]))
    headers = [Header.decrypt(secret, slot) for slot in slots]
    return Flags.UNSYNCED in max(headers, key=lambda header: header.generation).flags


def test_all_that_a_killed_writer_wrote_is_read():
    in_both("vault", "synced", "die", status=-signal.SIGKILL)
    assert is_unsynced("vault/synced-before") and is_unsynced("vault/never-synced")
    assert_decrypts_to_plain("vault")


@pytest.mark.parametrize("writer", ["encrypt", "image"])
def test_after_a_power_cut_both_readers_go_back_to_the_last_sync(writer):
    """The disk has the writer's last header, and none of the pages that came with it."""
    in_both("vault", "synced")
    if writer == "encrypt":
        shutil.rmtree("vault")
        sgxrewrite.encrypt("plain", "vault", secret="key")
    synced = Path("vault/synced-before").read_bytes()
    assert inside("vault", "die").status == -signal.SIGKILL
    for name, pages in (("synced-before", synced[PAGE:]), ("never-synced", b"")):
        Path("vault", name).write_bytes(Path("vault", name).read_bytes()[:PAGE] + pages)
    Path("plain/never-synced").touch(0o640)
    output, warnings = decrypted("vault")
    assert describe(output, times=False) == describe("plain", times=False)
    assert len(warnings) == 2 and all("as it was when last synced" in it for it in warnings)
    outcome = inside("vault", "list").succeeded()
    assert outcome.stdout == natively("list").stdout
    assert outcome.stderr.count(b"as it was at its last sync") == 2


def test_a_sealed_directory_is_told_from_a_wrong_secret():
    inside("vault", "create", key="signer").succeeded()
    with pytest.raises(sgxrewrite.SgxRewriteError, match="sealed to a processor"):
        sgxrewrite.decrypt("vault", "out", secret="key")


def test_released_files_are_read_after_renewals_and_renames_and_then_migrate():
    unpack(".")
    Path("key").write_bytes(b"sixteen byte key")
    names = ["top", "old/changed", "old/renamed", "old/inner/kept"]
    with released_host("host"):
        for top in (HOST / "named", Path("plain")):
            (top / "old/inner").mkdir(parents=True)
        (HOST / "named/file").unlink()
        steps = [word for name in names for word in ("put", HOST / "named" / name)]
        run_image("./ledger.sgx", "key", "/dev/attestation/keys/team", *steps).succeeded()
        for name in names:
            Path("plain", name).write_bytes(b"first\n".ljust(130 * PAGE, b"\0") + b"last\n")
            Path("plain", name).chmod((HOST / "named" / name).stat().st_mode)
        Path("plain").chmod((HOST / "named").stat().st_mode)
        in_both(HOST / "named", "renew", "list")
        assert_decrypts_to_plain(HOST / "named")
        shutil.copytree(HOST / "named", "copy")
    versions = [
        Path("copy", name).read_bytes()[8] for name in ("older/changed", "older/inner/kept")
    ]
    assert versions == [2, 1]
    assert_decrypts_to_plain("copy", seen_at=HOST / "named")
    sgxrewrite.encrypt("copy", "vault", secret="key", old_secret="key", seen_at=HOST / "named")
    in_both("vault", "list")
