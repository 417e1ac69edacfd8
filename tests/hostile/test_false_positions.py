"""The host lies about the position of an open file that processes share."""

import functools

import pytest

from support import ROOT, build_image, compile_program, run_image, scratch_folder
from support.hostile_host import FOLDER, assert_stopped, lying_loader

RECORD_WORDS = 7
REFUSAL = "the host gave a false or an older position"


@functools.cache
def image_and_folder():
    folder = scratch_folder()
    program = compile_program(ROOT / FOLDER / "position_sharer.c", "-static", "-w")
    return build_image(program, manifest=f'files.encrypted = ["{folder}/"]'), folder


def attack(liar, *words, **variables):
    image, folder = image_and_folder()
    (folder / "first").unlink(missing_ok=True)
    environment = {"LIAR": liar, **{name: str(value) for name, value in variables.items()}}
    return run_image(lying_loader(), image, *words, cwd=folder, env=environment, timeout=30)


def test_a_change_beside_the_record_does_nothing():
    outcome = attack("forged-position", LIAR_FLIP=RECORD_WORDS).succeeded()
    assert outcome.stdout == b"before child after\n"


@pytest.mark.parametrize("word", range(RECORD_WORDS))
def test_a_forged_record_stops_the_enclave(word):
    assert_stopped(attack("forged-position", LIAR_FLIP=word), REFUSAL)


def test_a_record_older_than_one_that_was_seen_stops_the_enclave():
    assert_stopped(attack("first-position", "seen", LIAR_SLOT=1), REFUSAL)


def test_another_files_record_of_the_same_version_stops_the_enclave():
    assert_stopped(attack("first-position", LIAR_SLOT=2), REFUSAL)


def test_the_host_can_withhold_a_move_but_not_go_behind_what_the_process_knows():
    assert attack("first-position", LIAR_SLOT=1).succeeded().stdout == b"before after \n"
