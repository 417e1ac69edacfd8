"""An encrypted file that several processes and threads map, write and lock."""

import pytest

from support import compile_program, run, run_image, scratch_folder
from support.vault import Vault


@pytest.fixture(scope="module")
def vault():
    return Vault()


@pytest.fixture
def folder(vault):
    return vault.enter_new_folder()


def program():
    return compile_program("encrypted_sharing.c", "-w")


@pytest.mark.parametrize(
    ("scenario", "build"),
    [
        ("idle_mapping", ()),
        ("spawned_reader", ()),
        ("store_then_grow", ()),
        ("store_then_grow", ("--sgx1",)),
        ("grow_under_writes", ()),
        ("replace_in_use", ()),
        ("refused_replacement", ()),
        ("close_gives_up_lock", ()),
        ("truncate_keeps_lock", ()),
        ("no_false_deadlock", ()),
    ],
)
def test_the_result_is_the_native_one(scenario, build, vault, folder):
    native = run(program(), scenario, cwd=scratch_folder()).succeeded()
    inside = run_image(vault.image(program(), build=build), scenario, cwd=folder).succeeded()
    assert (inside.stdout, inside.stderr) == (native.stdout, b"")


@pytest.mark.parametrize("build", [(), ("--sgx1",)])
def test_stores_of_two_processes_to_one_page_are_not_lost_silently(build, vault, folder):
    outcome = run_image(vault.image(program(), build=build), "both_store", cwd=folder).succeeded()
    assert b"in a page that both have changed" in outcome.stderr


def test_a_mapping_that_grows_over_damage_shows_no_zeros(vault, folder):
    image = vault.image(program())
    run_image(image, "fill", cwd=folder).succeeded()
    assert run_image(image, "grow", cwd=folder).stdout == b"%d\n" % ord(".")
    stored = bytearray((folder / "file").read_bytes())
    stored[len(stored) // 2] ^= 1
    (folder / "file").write_bytes(stored)
    outcome = run_image(image, "grow", cwd=folder)
    assert (outcome.status, outcome.stdout) == (125, b"")
    assert b"is damaged" in outcome.stderr
