"""What a program means for an encrypted file or a memfd does not reach a host that listens."""

import errno
import importlib
import sys

import pytest

from support import ROOT, build_image, compile_program, run_image
from support.hostile_host import FOLDER, assert_stopped, lying_loader, syscall_number
from support.steps import LOCKED, files

sys.path.append(str(ROOT / "syscall-table"))
reader = importlib.import_module("reader")

LIAR_WON = 99
# The letters of secret_writer.c, by the kind of argument.
LETTERS = {
    **dict.fromkeys(("string", "buffer", "record", "socket_address"), "s"),
    "descriptor": "d",
    "path": "p",
    "directory": "a",
    "vector": "v",
    **dict.fromkeys(("message", "messages"), "m"),
}


@pytest.fixture
def overheard(tmp_path):
    program = compile_program(ROOT / FOLDER / "secret_writer.c", "-static", "-w")

    def run_with(*words, profile=LOCKED, call=None, result=0):
        image = build_image(program, manifest=profile + files(encrypted=[f"{tmp_path}/"]))
        lie = {"LIAR_NUMBER": str(syscall_number(call))} if call else {}
        environment = {"LIAR": "eavesdrop", "LIAR_RESULT": str(result % 2**64), **lie}
        return run_image(lying_loader(), image, *words, env=environment, cwd=tmp_path)

    return run_with


def calls_that_could_carry_data():
    """Each call of the table that sends bytes along with a descriptor or a path."""
    for call in reader.read_table():
        if call.disposition not in ("forwarded", "wrapped") or not call.signature:
            continue
        arguments = call.signature.arguments
        carries = any(each.sends or each.kind == "string" for each in arguments)
        names = {each.kind for each in arguments} & {"descriptor", "path"}
        # The host keeps times and names, and a made-up mount or open is no test of this.
        is_kept = any(each.use in ("path_modify", "path_open") for each in arguments)
        if carries and names and not is_kept and call.locked.name != "administration":
            sizes = {"size": "n", "count": "1", "length": "n"}
            named = zip(call.signature.names, arguments, strict=True)
            yield call, "".join(LETTERS.get(it.kind) or sizes.get(name, "0") for name, it in named)


@pytest.mark.parametrize("profile", ["", LOCKED], ids=["open", "locked"])
def test_no_call_on_an_encrypted_file_carries_its_data_out(overheard, profile):
    calls = list(calls_that_could_carry_data())
    words = [word for call, letters in calls for word in (str(call.number), letters)]
    answers = overheard("calls", *words, profile=profile).succeeded().stdout.decode().split()
    results = {call.name: answer for (call, _), answer in zip(calls, answers, strict=True)}
    assert {"sendto": "ENOTSOCK", "sendmmsg": "ENOTSOCK", "writev": "ok"}.items() <= results.items()
    assert {results[name] for name in results if "setxattr" in name} == {"EOPNOTSUPP"}


def test_a_memfd_is_overheard_only_if_memory_may_be_shared(overheard):
    assert overheard("memfd").status == 0
    assert overheard("memfd", profile=LOCKED + "memory.shared = true\n").status == LIAR_WON


@pytest.mark.parametrize(
    "way", ["close", "close_range", "close-dup", "dup2", "dup3", "swap", "open-and-redirect"]
)
def test_an_honest_host_lets_a_stream_be_replaced(overheard, way, tmp_path):
    assert overheard(way).succeeded().stdout == b""
    assert (tmp_path / "file").stat().st_size > 0


@pytest.mark.parametrize(
    ("way", "call"), [("close", "close"), ("close_range", "close_range"), ("close-dup", "close")]
)
@pytest.mark.parametrize("result", [0, -errno.EBADF])
def test_a_host_that_keeps_a_closed_stream_open_is_caught(overheard, way, call, result):
    assert_stopped(overheard(way, call=call, result=result), "while 1 is free")


@pytest.mark.parametrize(("way", "call"), [("close", "openat"), ("close-dup", "dup")])
def test_a_stream_stays_closed_if_nothing_takes_its_place(overheard, way, call):
    assert overheard(way, call=call, result=-errno.EMFILE).succeeded().stdout == b""


@pytest.mark.parametrize("call", ["dup2", "dup3"])
@pytest.mark.parametrize("error", [errno.EBADF, errno.EBUSY, errno.EINTR, errno.EMFILE])
def test_a_host_that_fails_a_redirection_is_caught(overheard, call, error):
    assert_stopped(overheard(call, call=call, result=-error), "did not copy the descriptor")


@pytest.mark.parametrize("call", ["dup2", "dup3"])
def test_a_redirection_that_the_host_only_claims_sends_ciphertext(overheard, call):
    assert b"SECRET" not in overheard(call, call=call, result=1).succeeded().stdout


def test_a_host_that_swaps_two_closed_streams_is_caught(overheard):
    assert_stopped(overheard("swap", call="socket", result=1), "while 0 is free")


def test_a_host_that_fails_the_open_before_a_redirection_is_caught(overheard):
    outcome = overheard("open-and-redirect", call="openat", result=-errno.ENOENT)
    assert_stopped(outcome, "a file that did not open")


def test_an_exec_does_not_let_the_host_give_out_a_streams_number(overheard):
    assert overheard("exec").status == 0
    assert_stopped(overheard("exec", call="openat", result=0), "descriptor 0 is open already")
