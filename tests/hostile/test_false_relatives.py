"""The host lies about ids, children, and where a signal comes from."""

import signal

import pytest

from support import ROOT, build_image, compile_program, run_image
from support.hostile_host import FOLDER, assert_stopped, lying_loader
from support.steps import LOCKED

SI_USER, SI_KERNEL, SI_QUEUE, SI_TIMER, SI_MESGQ, SI_TKILL, CLD_EXITED = 0, 128, -1, -2, -3, -6, 1
POLL_IN = 1
NOTE_WORDS = 13
NOTHING = b"signals 0, from itself 0, value 0\n"
ROUTES = pytest.mark.parametrize("route", ["handler", "sigtimedwait", "signalfd", "sigpending"])


def attack(liar, *words, manifest=LOCKED, **variables):
    program = compile_program(ROOT / FOLDER / "relatives.c", "-static", "-pthread")
    image = build_image(program, manifest=manifest)
    environment = {"LIAR": liar, **{name: str(value) for name, value in variables.items()}}
    return run_image(lying_loader(), image, *words, env=environment, timeout=30)


def invent(number, code, *words, **options):
    variables = {"LIAR_SIGNAL": int(number), "LIAR_CODE": code % 2**32}
    return attack("invented", "listening", str(int(number)), *words, **variables, **options)


@pytest.mark.parametrize("liar", ["id-for-parent", "id-for-child"])
@pytest.mark.parametrize("call", ["fork", "vfork", "thread"])
@pytest.mark.parametrize("whose", ["parent", "grandparent", "sibling", "uncle", "parents-thread"])
def test_nothing_new_gets_a_relatives_id(whose, call, liar):
    outcome = attack(liar, "ids", whose, call, manifest=None)
    assert b"repeated" not in outcome.stdout
    assert b"sgxrewrite: the host gave" in outcome.stderr
    # A fork child that stops before it is complete makes the fork fail.
    assert outcome.status != 0 or (liar, call) == ("id-for-child", "fork")


# The lseek names the parent's id to the liar.
RANDOM_AFTER_FORK = """
import contextlib, os, ssl
ssl.RAND_bytes(16)
with contextlib.suppress(OSError):
    os.lseek(777777, os.getpid(), 0)
child = os.fork()
child and os.wait()
print("parent" if child else "child", ssl.RAND_bytes(16).hex())
"""


def test_openssl_never_runs_in_a_child_with_its_parents_id():
    command = (build_image("/usr/bin/python3"), "-c", RANDOM_AFTER_FORK)
    honest = run_image(*command).succeeded().stdout.split()
    assert honest[::2] == [b"child", b"parent"] and honest[1] != honest[3]
    outcome = run_image(lying_loader(), *command, env={"LIAR": "id-for-child"})
    assert outcome.stdout.split()[::2] == [b"parent"]
    assert b"sgxrewrite: the host gave" in outcome.stderr


@pytest.mark.parametrize("call", ["fork", "vfork", "thread"])
def test_the_loader_passes_over_taken_ids_unnoticed(call):
    outcome = attack("wrapped", "wrapping", call).succeeded()
    assert outcome.stdout == b"fresh 1, children %d, false signal 0\n" % (call != "thread")
    assert outcome.stderr == b""


@pytest.mark.parametrize("call", ["wait4", "waitid"])
@pytest.mark.parametrize("whom", ["stranger", "reaped"])
def test_a_wait_reports_only_a_child(call, whom):
    outcome = attack("wait", "waiting", call, whom).succeeded()
    assert outcome.stdout == b"the child\n"
    assert b"which is no child" in outcome.stderr
    named = attack("wait", "waiting", call, whom, "named", manifest=None)
    assert_stopped(named, "an impossible process")


@ROUTES
@pytest.mark.parametrize(
    ("number", "code"),
    [
        *((signal.SIGUSR1, code) for code in (SI_USER, SI_QUEUE, SI_TKILL, SI_MESGQ, SI_TIMER)),
        (signal.SIGALRM, SI_KERNEL),
        (signal.SIGCHLD, CLD_EXITED),
        (signal.SIGPIPE, SI_USER),
    ],
)
def test_no_route_delivers_a_signal_that_the_manifest_excludes(number, code, route):
    assert invent(number, code, route).succeeded().stdout == NOTHING


@pytest.mark.parametrize(("timer", "code"), [("cancelled", SI_KERNEL), ("unset", SI_TIMER)])
def test_a_timer_that_does_not_run_cannot_expire(timer, code):
    outcome = invent(signal.SIGALRM, code, "handler", timer).succeeded()
    assert outcome.stdout == NOTHING
    assert b'[signals] allowed = ["SIGALRM"]' in outcome.stderr


@ROUTES
@pytest.mark.parametrize("code", [SI_QUEUE, POLL_IN])
def test_an_allowed_signal_has_neither_the_hosts_sender_nor_its_address(code, route):
    manifest = LOCKED + 'signals.allowed = ["SIGUSR1"]'
    outcome = invent(signal.SIGUSR1, code, route, manifest=manifest).succeeded()
    assert outcome.stdout == b"signals 1, from itself 0, value 0\n"


def test_an_open_image_takes_a_value_that_is_no_address_of_its_own():
    outcome = invent(signal.SIGUSR1, SI_QUEUE, "signalfd", manifest=None).succeeded()
    assert outcome.stdout == b"signals 1, from itself 1, value 7f0000400000\n"


@pytest.mark.parametrize("to", ["receiver", "own", "sender", "later-child", "vfork-child"])
def test_a_signal_cannot_be_given_again(to):
    assert attack("replay", "replaying", to).stdout == b"signals 0\n"


@pytest.mark.parametrize("word", range(1, NOTE_WORDS + 1))
def test_a_changed_note_stops_the_enclave(word):
    assert_stopped(attack("replay", "replaying", LIAR_FLIP=word), "forged a signal")


def test_the_host_never_sees_a_value():
    assert attack("search", "queue", manifest=None).succeeded().stdout == b"kept 6\n"
    assert attack("search").succeeded().stdout == b"kept 5\n"


def test_nor_does_it_see_an_address_by_calling_the_receiver_a_stranger():
    outcome = attack("search", manifest=None, LIAR_STRANGER=1).succeeded()
    assert outcome.stdout == b"kept 4\n"
