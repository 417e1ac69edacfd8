"""The host listens to the pipes and socket pairs of a locked image, and lies about them."""

import errno

import pytest

from support import ROOT, build_image, compile_program, run_image
from support.hostile_host import FOLDER, assert_stopped, lying_loader, syscall_number
from support.steps import LOCKED

LIAR_WON = 99
RECORD_WORDS = 9  # with the one that holds the four bytes
CURSOR_WORDS = 4
FIRST_CURSOR = 15  # a place that the liar has not filled, and so all zeros
WRITTEN = b"one.two.six."
FALSE_RECORD = "the host changed, moved or replayed the bytes of a pipe"
FALSE_CURSOR = "the host gave a false position in a pipe"


def attack(liar, way, at=0, choice=0, manifest=LOCKED, **variables):
    program = compile_program(ROOT / FOLDER / "pipe_user.c", "-static", "-w")
    image = build_image(program, manifest=manifest + 'environment.fixed = { A = "SECRET.." }')
    variables |= {"LIAR": liar, "LIAR_AT": at, "LIAR_CHOICE": choice}
    environment = {name: str(value) for name, value in variables.items()}
    return run_image(lying_loader(), image, way, env=environment, timeout=30)


def assert_stopped_after(outcome, delivered, reason=FALSE_RECORD):
    assert_stopped(outcome, reason)
    assert outcome.stdout == delivered


def test_no_secret_reaches_the_staging_area_the_records_or_the_kernels_pipe():
    assert attack("overhear-pipes", "secrets").succeeded().stdout == b"10 10 10 "


@pytest.mark.parametrize(
    "manifest", ["", LOCKED + "code.insecure_exec_outside = true\n"], ids=["open", "outside"]
)
def test_a_pipe_that_is_not_encrypted_is_overheard(manifest):
    assert attack("overhear-pipes", "secrets", manifest=manifest).status == LIAR_WON


def test_a_change_beside_the_record_does_nothing():
    assert attack("changed-record", "pipe", choice=RECORD_WORDS).succeeded().stdout == WRITTEN


@pytest.mark.parametrize("word", range(RECORD_WORDS))
def test_a_changed_record_is_not_delivered(word):
    assert_stopped_after(attack("changed-record", "pipe", at=2, choice=word), b"one.")


@pytest.mark.parametrize("way", ["pipe", "stream"])
@pytest.mark.parametrize(
    ("at", "piece"),
    [(0, 1), (1, 1), (2, 2), (2, 0), (4, 1), (0, 3)],
    ids=["first-dropped", "rest-dropped", "reordered", "replayed", "repeated", "another-pipes"],
)
def test_a_record_out_of_its_place_is_not_delivered(way, at, piece):
    assert_stopped_after(attack("other-record", way, at, piece), WRITTEN[: 2 * at])


def test_a_record_in_its_place_is_delivered():
    assert attack("other-record", "pipe", at=2, choice=1).succeeded().stdout == WRITTEN


def test_a_datagram_is_not_delivered_twice():
    assert_stopped_after(attack("other-record", "datagram", at=1, choice=0), b"one.")


def test_a_side_does_not_read_what_it_wrote():
    assert_stopped_after(attack("other-record", "reflect", choice=1), b"")


def test_a_readers_earlier_cursor_does_not_take_it_back():
    outcome = attack("other-record", "pipe", at=2, choice=0, LIAR_CURSOR=4)
    assert_stopped_after(outcome, b"one.")


@pytest.mark.parametrize(("way", "cursor"), [("pipe", 0), ("peek", 4)], ids=["writers", "peeks"])
def test_no_other_cursor_lets_a_reader_skip(way, cursor):
    outcome = attack("other-record", way, choice=1, LIAR_CURSOR=cursor)
    assert_stopped_after(outcome, b"", FALSE_CURSOR)


@pytest.mark.parametrize("word", range(CURSOR_WORDS))
def test_another_readers_cursor_cannot_be_changed(word):
    assert_stopped_after(attack("changed-cursor", "shared", choice=word), b"on", FALSE_CURSOR)


def test_the_host_can_hide_one_reader_from_another():
    outcome = attack("other-record", "shared", choice=0, LIAR_CURSOR=FIRST_CURSOR)
    assert outcome.stdout.startswith(b"onon")


@pytest.mark.parametrize(("at", "piece"), [(1, 1), (2, 2)], ids=["within", "between"])
def test_two_writers_that_were_hidden_from_each_other_are_not_mixed(at, piece):
    assert_stopped_after(attack("parted-writers", "writers", at, piece), b"left"[: 2 * at])


def test_a_piece_larger_than_the_buffer_stops_the_enclave():
    assert_stopped_after(attack("piece-size", "pipe", choice=3), b"", "impossible piece")


def test_a_datagram_is_not_cut_by_the_size_of_its_piece():
    assert attack("piece-size", "datagram", choice=1).succeeded().stdout == b"one.twsi"


@pytest.mark.parametrize("address", [0x400000, 0x400000000, 2**64 - 8])
def test_records_must_lie_outside(address):
    assert_stopped_after(attack("piece-address", "pipe", choice=address), b"", "not its own")


@pytest.mark.parametrize(
    ("liar", "choice"),
    [("misnamed-descriptor", 0), ("misnamed-descriptor", 1)]
    + [("swapped-descriptors", place) for place in (0, 2)],
)
def test_a_pipe_that_is_sent_over_a_pair_cannot_be_replaced(liar, choice):
    assert_stopped(attack(liar, "rights", choice=choice), "not those that were sent")


def test_a_pipe_that_is_sent_in_its_place_is_accepted():
    attack("swapped-descriptors", "rights", choice=1).succeeded()


def test_a_host_that_fails_a_redirection_to_a_pipe_is_caught():
    lie = {"LIAR_NUMBER": syscall_number("dup2"), "LIAR_RESULT": -errno.EBADF % 2**64}
    assert_stopped(attack("eavesdrop", "redirect", **lie), "did not copy the descriptor of a pipe")
