"""`encrypt` and `decrypt` as commands: what a copy keeps, the secret's file, and the output."""

import base64
import contextlib
import errno
import json
import os
import re
import resource
import signal
import socket
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import sgxrewrite
from sgxrewrite.encrypted import secret as secret_file
from sgxrewrite.support import output_tree
from support import ROOT, cli, error_line, invoke, run, scratch_folder
from support.trees import PAGE, describe, make_varied_tree, write_blocks

SECRET = bytes.fromhex("8f0a3c0d5e7191b2c3d4e5f60718290a")  # with line endings in it
ENCRYPT = ("encrypt", "plain", "-o", "vault", "--secret", "key")
DECRYPT = ("decrypt", "vault", "-o", "out", "--secret", "key")
NOBODY = 65534


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    monkeypatch.chdir(scratch_folder())
    Path("plain").mkdir()
    Path("plain/note").write_text("the lighthouse owes 340")
    Path("key").write_bytes(SECRET)


def names(folder="."):
    return sorted(os.listdir(folder))


def left_out(outcome):
    assert outcome.status == 1
    found = json.loads(outcome.stdout)["left_out"]
    lines = [f"sgxrewrite: {it['path']}: {it['cause']}; {it['remedy']}" for it in found]
    assert outcome.stderr.decode().splitlines() == lines
    return {it["path"]: it["cause"] for it in found}


@contextlib.contextmanager
def without_privileges():
    """Modes do not hold root back."""
    if os.geteuid():
        yield
        return
    _ = sgxrewrite.encrypt  # that user may be unable to import it
    run("chown", "-hR", f"{NOBODY}:{NOBODY}", ".").succeeded()
    os.setegid(NOBODY)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def test_a_round_trip_through_a_move_and_a_new_key_keeps_everything():
    make_varied_tree(Path("plain"))
    if os.geteuid() == 0:
        for path in ("plain", "plain/a", "plain/a/up", "plain/a/b/shared"):
            os.lchown(path, 12, 34)
    before = describe("plain")
    made = json.loads(invoke(*ENCRYPT, "--json").succeeded().stdout)
    assert (made["files"], made["symbolic_links"], made["directories"]) == (40, 4, 9)
    assert len(list(Path("vault").rglob(".sgxrwenc-*"))) == 21 - 14
    Path("vault").rename("moved")
    invoke("encrypt", "moved", "-o", "vault", "--old-secret", "key", "--secret", "new").succeeded()
    assert "another secret" in error_line(invoke(*DECRYPT))
    outcome = invoke(*DECRYPT, "--secret", "new", "--json").succeeded()
    assert (json.loads(outcome.stdout), outcome.stderr) == (made, b"")
    assert describe("out") == describe("plain") == before
    assert os.stat("out/sparse").st_blocks * 512 < 20 * PAGE
    assert os.stat("vault/sparse").st_blocks * 512 < 40 * PAGE
    assert names() == ["key", "moved", "new", "out", "plain", "vault"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_user_copies_read_only_trees_and_goes_on_past_what_is_unreadable(exists):
    make_varied_tree(Path("plain"))
    Path("plain/closed").mkdir(0)
    Path("plain/shut").touch(0)
    Path("plain/read-only").mkdir(0o555)
    if exists:
        Path("vault").mkdir()
        Path("out").mkdir()
    else:
        Path("plain").chmod(0o555)
    with without_privileges():
        report = sgxrewrite.encrypt("plain", "vault", secret="key")
        assert sgxrewrite.decrypt("vault", "out", secret="key").left_out == ()
    assert {it.path: it.kind for it in report.left_out} == dict.fromkeys(
        ["plain/closed", "plain/shut"], "unreadable"
    )
    Path("plain/shut").chmod(0o600)
    expected, found = describe("plain"), describe("out")
    assert {name for name in expected if found.get(name) != expected[name]} == (
        {"closed", "shut", "."} if exists else {"closed", "shut"}
    )


def test_the_host_sees_neither_content_nor_zeros_nor_the_exact_size():
    Path("plain/zeros").write_bytes(bytes(2 * PAGE))
    Path("plain/link").symlink_to("lighthouse")
    invoke(*ENCRYPT).succeeded()
    stored = {name: Path("vault", name).read_bytes() for name in names("vault")}
    assert not any(b"lighthouse" in it or SECRET in it for it in stored.values())
    assert bytes(16) not in stored["note"][-PAGE:] + stored["zeros"][-2 * PAGE :]
    assert [name for name, it in stored.items() if len(it) % 2] == ["link"]


def test_the_largest_file_goes_through_and_a_larger_one_is_left_out():
    write_blocks("plain/largest", [0, 128**4 - 1])
    write_blocks("plain/larger", [], size=2**40 + 1)
    assert "larger than 1 TiB" in left_out(invoke(*ENCRYPT, "--json"))["plain/larger"]
    invoke(*DECRYPT).succeeded()
    assert describe("out")["largest"] == describe("plain")["largest"]


def test_memory_does_not_grow_with_a_file():
    Path("plain/large").write_bytes(os.urandom(PAGE) * 4096)
    encrypt, decrypt = sgxrewrite.encrypt, sgxrewrite.decrypt
    tracemalloc.start()
    encrypt("plain", "vault", secret="key")
    decrypt("vault", "out", secret="key")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 << 20
    assert describe("out") == describe("plain")
    assert os.stat("vault/large").st_size < 1.03 * (16 << 20)


def test_what_cannot_be_stored_is_listed_and_the_rest_is_encrypted():
    os.mkfifo("plain/pipe")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("plain/socket")
    Path("plain/.sgxrwenc").write_text("mine")
    Path("plain/.sgxrwenc\nx").mkdir()
    Path("plain/.sgxrwenc-link").symlink_to("note")
    causes = left_out(invoke(*ENCRYPT, "--json"))
    assert "a named pipe" in causes.pop("plain/pipe") and "a socket" in causes.pop("plain/socket")
    assert list(causes) == ["plain/.sgxrwenc", "plain/.sgxrwenc\\nx", "plain/.sgxrwenc-link"]
    assert all("names that start with .sgxrwenc" in cause for cause in causes.values())
    assert b"5 left out, so keep the input" in invoke(*ENCRYPT, "-o", "again").stdout
    invoke(*DECRYPT).succeeded()
    assert names("out") == ["note"]


def test_the_deepest_tree_needs_no_more_than_the_usual_descriptors():
    Path("plain", *"d" * 258).mkdir(parents=True)

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    [(path, cause)] = left_out(cli(*ENCRYPT, "--json", preexec_fn=limit)).items()
    assert (path.count("/d"), cause) == (257, "it lies more than 256 directories deep")
    assert b"256 directories" in cli(*DECRYPT, preexec_fn=limit).succeeded().stdout


def test_a_file_that_changes_meanwhile_is_left_out():
    def append(_stage, done, total):
        if done < total:
            with open("plain/log", "ab") as log:
                log.write(b"more")

    Path("plain/log").write_bytes(bytes(200 * PAGE))
    [lost] = sgxrewrite.encrypt("plain", "vault", secret="key", progress=append).left_out
    assert (lost.path, lost.kind, names("vault")) == ("plain/log", "changed", [".sgxrwenc", "note"])


def test_the_host_cannot_make_a_decrypted_file_setuid():
    invoke(*ENCRYPT).succeeded()
    Path("vault/note").chmod(0o6755)
    assert b"vault/note: its copy is not setuid" in invoke(*DECRYPT).succeeded().stderr
    assert stat.S_IMODE(os.stat("out/note").st_mode) == 0o755


def test_an_encrypted_directory_is_not_encrypted_again_by_mistake():
    invoke(*ENCRYPT).succeeded()
    again = ("encrypt", "vault", "-o", "twice", "--secret", "new")
    assert re.search("encrypted already; .* --old-secret", error_line(invoke(*again)))
    Path("vault/.sgxrwenc").unlink()  # as in format 1
    assert "encrypted already" in error_line(invoke(*again))
    assert names() == ["key", "plain", "vault"]
    Path("vault/plain").write_text("most of a plain directory")
    assert b"vault/note: it seems to be encrypted already" in invoke(*again).succeeded().stderr


def test_options_that_would_do_nothing_are_refused():
    assert "--old-secret" in error_line(invoke(*ENCRYPT, "--ignore-names"))
    assert "not encrypted" in error_line(invoke(*ENCRYPT, "--old-secret", "key"))
    invoke(*ENCRYPT).succeeded()
    assert "absolute" in error_line(invoke(*DECRYPT, "--seen-at", "vault"))


def test_a_new_secret_is_private_and_durable_before_any_output(monkeypatch):
    synced = []
    monkeypatch.setattr(secret_file, "sync_folder", lambda it: synced.append(names(it)))
    assert b"new: a new secret" in invoke(*ENCRYPT, "--secret", "new").succeeded().stdout
    assert synced == [["key", "new", "plain"]]
    made = Path("new").read_bytes()
    assert (len(made), stat.S_IMODE(os.stat("new").st_mode)) == (16, 0o600)
    assert not sgxrewrite.encrypt("plain", "second", secret="new").secret_created
    assert sgxrewrite.encrypt("plain", "third", secret="newer").secret_created
    assert Path("new").read_bytes() == made != Path("newer").read_bytes()


def test_a_new_secret_is_announced_even_if_the_command_fails():
    invoke(*ENCRYPT).succeeded()
    Path("wrong").write_bytes(os.urandom(16))
    outcome = invoke("encrypt", "vault", "-o", "out", "--old-secret", "wrong", "--secret", "new")
    assert outcome.status != 0
    assert b"new: a new secret" in outcome.stdout


def test_a_dash_does_not_become_a_new_secrets_name():
    assert "/dev/stdin" in error_line(invoke(*ENCRYPT, "--secret", "-"))
    assert names() == ["key", "plain"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SECRET + b"\n", "16 bytes and a line ending"),
        (SECRET + b"\r\n", "16 bytes and a line ending"),
        (SECRET.hex().encode(), "32 hex digits"),
        (SECRET.hex().upper().encode() + b"\r\n", "32 hex digits"),
        (b"0x" + SECRET.hex().encode() + b"\n", "32 hex digits"),
        (SECRET.hex(" ").encode() + b"\n", "32 hex digits"),
        (base64.b64encode(SECRET), "base64"),
        (base64.b64encode(SECRET) + b"\r\n", "base64"),
    ],
)
def test_a_secret_in_another_form_is_refused_with_a_command_that_mends_it(content, cause):
    Path("my key").write_bytes(content)
    line = error_line(invoke(*ENCRYPT, "--secret", "my key"))
    assert f"my key: it holds {cause}, and a secret is 16 raw bytes" in line
    run("sh", "-c", line.split("`")[1]).succeeded()
    assert Path("NEW_FILE").read_bytes() == SECRET


@pytest.mark.parametrize("command", [ENCRYPT, DECRYPT], ids=["encrypt", "decrypt"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Path.touch, "it is empty"),
        (Path.mkdir, "Is a directory"),
        (lambda path: path.symlink_to("unmounted/key"), "No such file"),
        (lambda path: path.symlink_to("/dev/urandom"), "4096 bytes or more"),
        (lambda path: path.write_bytes(SECRET[:15]), "it holds 15 bytes"),
        (lambda path: path.write_bytes(SECRET * 2), "it holds 32 bytes"),
    ],
)
def test_what_is_no_secret_is_refused_and_stays(command, make, cause):
    Path("vault").mkdir()
    make(Path("bad"))
    before = describe(".")
    line = error_line(invoke(*command, "--secret", "bad"))
    assert cause in line and "name the file that holds the secret's 16 bytes" in line
    assert describe(".") == before


def test_a_missing_secret_is_never_made_for_reading():
    invoke(*ENCRYPT).succeeded()
    assert "typo: cannot read the secret" in error_line(invoke(*DECRYPT, "--secret", "typo"))
    change = ("encrypt", "vault", "-o", "out", "--old-secret", "typo", "--secret", "new")
    assert "typo: cannot read the secret" in error_line(invoke(*change))
    assert names() == ["key", "plain", "vault"]


def test_a_secret_may_come_through_a_pipe():
    cli(*ENCRYPT, "--secret", "/dev/stdin", stdin=SECRET).succeeded()
    invoke(*DECRYPT).succeeded()


@pytest.mark.parametrize("content", [b"fifteen letters\n", b"0123456789abcdef", bytes(16)])
def test_a_secret_that_is_not_random_gets_a_warning(content):
    Path("key").write_bytes(content)
    assert b"key: the secret is not random" in invoke(*ENCRYPT).succeeded().stderr


@pytest.mark.parametrize("place", ["plain/key", "vault/key"])
def test_the_secret_may_not_lie_with_the_files(place):
    Path("vault").mkdir()
    assert "keep it somewhere else" in error_line(invoke(*ENCRYPT, "--secret", place))
    assert not Path(place).exists()


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("plain", "the output is the input"),
        ("plain/inner", "lies in it"),
        ("alias/inner", "lies in it"),
        (".", "it is not empty"),
        ("key", "Not a directory"),
        ("dangling", "No such file"),
        ("missing/vault", "No such file"),
    ],
)
def test_an_unfit_output_is_refused(output, cause):
    Path("alias").symlink_to("plain")
    Path("dangling").symlink_to("nowhere")
    before = describe(".")
    assert cause in error_line(invoke(*ENCRYPT, "-o", output))
    assert describe(".") == before


def test_an_empty_output_stays_the_same_directory_and_gets_no_more_open():
    Path("plain").chmod(0o750)
    for name, mode in (("vault", 0o777), ("out", 0o700)):
        Path(name, "lost+found").mkdir(parents=True)
        Path(name).chmod(mode)
    inodes = [os.stat(name).st_ino for name in ("vault", "out")]
    invoke(*ENCRYPT).succeeded()
    invoke(*DECRYPT).succeeded()
    assert [os.stat(name).st_ino for name in ("vault", "out")] == inodes
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("vault", "out")] == [0o750, 0o700]
    assert names("out") == ["lost+found", "note"]


def test_a_failure_while_entries_move_takes_them_back(monkeypatch):
    def move(source, target, real=output_tree._move):
        if target.name == ".sgxrwenc":
            assert "note" in names("vault")
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    Path("vault").mkdir()
    monkeypatch.setattr(output_tree, "_move", move)
    assert "No space left" in error_line(invoke(*ENCRYPT))
    assert names("vault") == []


def test_the_output_is_synced_before_and_after_it_takes_its_name(monkeypatch):
    seen = []
    monkeypatch.setattr(output_tree, "_sync_file_system", lambda _: seen.append("vault" in names()))
    invoke(*ENCRYPT).succeeded()
    assert (seen[0], seen[-1]) == (False, True)


def test_a_file_that_the_output_cannot_hold_is_left_out_whole():
    Path("plain/large").write_bytes(bytes(100 * PAGE))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50 * PAGE, 50 * PAGE))

    assert "File too large" in left_out(cli(*ENCRYPT, "--json", preexec_fn=limit))["plain/large"]
    assert names("vault") == [".sgxrwenc", "note"]


INTERRUPTED = """
import os, sys, sgxrewrite.cli, sgxrewrite.commands._progress as bars
number = int(sys.argv.pop(1))
bars.StageBars.show = lambda *_: os.kill(os.getpid(), number)
sgxrewrite.cli.main()
"""


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_nothing_that_looks_whole(number, exists):
    invoke(*ENCRYPT).succeeded()
    if exists:
        Path("out").mkdir()
    before = set(Path().rglob("*"))
    script = (sys.executable, "-X", "utf8", "-c", INTERRUPTED, str(int(number)))
    assert run(*script, *DECRYPT, env={"PYTHONPATH": str(ROOT)}).status != 0
    left = sorted(set(Path().rglob("*")) - before)
    if number != signal.SIGKILL:
        assert left == []
        return
    assert left[0].name.startswith("sgxrewrite-unfinished-") and left[-1].name == "note"
    assert all(path.is_relative_to(left[0]) for path in left)
    assert stat.S_IMODE(left[0].stat().st_mode) == 0o700
    if exists:
        assert "was cut short" in error_line(invoke(*DECRYPT))


def test_cleaning_up_follows_no_link_out_of_a_read_only_directory():
    def stop_at_the_last_file(*_):
        if list(Path().glob("sgxrewrite-unfinished-*/tree/note")):
            raise KeyboardInterrupt

    Path("outside").mkdir(0o555)
    Path("plain/locked").mkdir()
    Path("plain/locked/link").symlink_to(Path("outside").absolute())
    Path("plain/locked").chmod(0o555)
    invoke(*ENCRYPT).succeeded()
    with without_privileges(), pytest.raises(KeyboardInterrupt):
        sgxrewrite.decrypt("vault", "out", secret="key", progress=stop_at_the_last_file)
    assert names() == ["key", "outside", "plain", "vault"]
    assert stat.S_IMODE(os.stat("outside").st_mode) == 0o555


def test_progress_rises_within_a_file_and_ends_at_the_total():
    Path("plain/large").write_bytes(bytes(512 * PAGE))
    calls = []
    sgxrewrite.encrypt("plain", "vault", secret="key", progress=lambda *it: calls.append(it))
    stages, done, totals = zip(*calls, strict=True)
    assert set(stages) == {"Encrypting"} and set(totals) == {done[-1]}
    assert list(done) == sorted(done) and len(set(done)) > 4


def test_only_a_terminal_gets_a_bar():
    assert cli(*ENCRYPT).succeeded().stderr == b""
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "sgxrewrite", *DECRYPT]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert re.search(rb"Decrypting +\[#+\] +100%", shown), shown
