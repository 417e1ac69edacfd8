"""What `locked` refuses, and that the line in each refusal is the one that allows it."""

import contextlib
import dataclasses
import os
import shutil
import signal
import socket
import subprocess

import pytest

import sgxrewrite
from support import TIME_LIMIT, build_image, compile_text, run, run_image
from support.steps import (
    LOCKED,
    LOCKED_HERE,
    advised_line,
    check_steps,
    files,
    steps_image,
    steps_program,
)


@pytest.fixture
def receiver():
    """Makes datagram sockets on loopback, so that every address in a test is its own."""
    with contextlib.ExitStack() as sockets:

        def make(host="127.0.0.1", port=0):
            each = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            each.bind((host, port))
            return each

        yield make


@pytest.mark.parametrize(
    "step",
    [
        ("read", 'a "name"\\\té'),
        ("write", "new"),
        ("mkdir", "new"),
        ("connect",),
        ("bind", "127.0.0.1", "0"),
        ("bind", "socket", "0"),
        ("generate",),
    ],
    ids=" ".join,
)
def test_the_line_that_a_refusal_names_allows_the_call(step, tmp_path, receiver):
    step += receiver().getsockname() if step == ("connect",) else ()
    (tmp_path / 'a "name"\\\té').touch()
    [line] = check_steps(steps_image(LOCKED_HERE), [(step, "EACCES")] * 2, cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    assert (
        check_steps(steps_image(LOCKED_HERE + advised_line(line)), [(step, "ok")], cwd=tmp_path)
        == []
    )


def test_a_refused_read_advises_trusted_first(tmp_path):
    (tmp_path / "module.py").write_text("code")
    step = ("read", tmp_path / "module.py")
    [line] = check_steps(steps_image(LOCKED), [(step, "EACCES")])
    assert advised_line(line).startswith("[files]\ntrusted = ")


def test_a_shared_mapping_of_the_hosts_file_needs_its_line(tmp_path):
    (tmp_path / "data").write_text("data")
    manifest, step = LOCKED + files(allowed=[tmp_path / "data"]), ("share", tmp_path / "data")
    [line] = check_steps(steps_image(manifest), [(step, "EACCES")])
    assert check_steps(steps_image(manifest + advised_line(line)), [(step, "ok")]) == []


@pytest.mark.parametrize("name", ["msgsnd", "mq_unlink", "semop", "add_key", "fsopen"])
def test_the_hosts_objects_need_their_line(name):
    [call] = (each for each in sgxrewrite.load_table() if each.name == name)
    step = ("bad-call", str(call.number))
    native = run(steps_program(), *step).stdout.decode().strip()
    [line] = check_steps(steps_image(LOCKED), [(step, "EPERM")])
    image = steps_image(LOCKED + advised_line(line))
    assert (
        check_steps(image, [(step, native)]) == check_steps(steps_image(), [(step, native)]) == []
    )
    assert f"objects: {call.locked_as}" in "\n".join(sgxrewrite.inspect(image).unprotected)


def test_code_under_an_allowed_tree_comes_from_the_image(tmp_path):
    library, program = tmp_path / "libone.so", tmp_path / "steps"
    shutil.copy(compile_text("int one;", "-shared"), library)
    shutil.copy(steps_program(), program)
    sizes = [(("size", each), str(each.stat().st_size)) for each in (library, program)]
    manifest = f'{LOCKED}code.include = ["{library}"]\n' + files(allowed=[f"{tmp_path}/", "/usr/"])
    image = build_image(program, manifest=manifest)
    for each in (library, program):
        each.write_text("the host's")
    expected = [
        *sizes,
        (("read-offset", program, "1"), "ELF\x02\x01\x01"),
        (("write", program), "EROFS"),
        (("write", tmp_path / "other"), "ok"),
        (("dlopen", library), "loaded"),
    ]
    assert check_steps(image, expected) == []


def test_absent_holds_for_made_up_and_trusted_files(tmp_path):
    for name in ("kept", "left-out"):
        (tmp_path / name).write_text(name)
    keys = "/dev/attestation/keys"
    absent = ["/", f"{keys}/_sgx_mrsigner", "/dev/attestation/quote", tmp_path / "left-out"]
    image = steps_image(LOCKED + files(absent=absent, trusted=[f"{tmp_path}/"]))
    rest = "attestation_type keys my_target_info quote_with_profile report target_info"
    rest += " user_report_data"
    expected = [
        *((("read", path), "ENOENT") for path in absent[1:]),
        (("size", f"{keys}/../keys/_sgx_mrsigner"), "ENOENT"),
        (("list", "/dev/attestation"), rest),
        (("list", keys), "_sgx_mrenclave"),
        (("list", tmp_path), "kept"),
        (("size", f"{keys}/_sgx_mrenclave"), "16"),
        (("write", "/dev/null"), "ok"),
    ]
    assert check_steps(image, expected) == []
    gone = [(("read-at", "/dev/attestation", "keys/_sgx_mrsigner"), "ENOENT")]
    check_steps(steps_image(LOCKED + files(absent=[keys])), gone)


def test_the_host_is_not_asked_about_an_absent_path(tmp_path):
    for name in ("plain", "gone"):
        (tmp_path / name).mkdir()
    shutil.copy("/usr/bin/true", tmp_path / "gone")
    manifest = LOCKED + files(absent=[tmp_path / "gone"], allowed=[f"{tmp_path}/"])
    expected = [
        (("cd", "../gone"), "ENOENT"),
        (("write", "new"), "ok"),
        (("statfs", "../gone"), "ENOENT"),
        (("size", "../gone/true"), "ENOENT"),
        (("exec", "../gone/true", ""), "ENOENT"),
    ]
    assert check_steps(steps_image(manifest), expected, cwd=tmp_path / "plain") == []
    assert (tmp_path / "plain/new").exists()


def test_no_link_leads_from_a_plain_directory_into_an_encrypted_one(tmp_path):
    for name in ("plain", "safe"):
        (tmp_path / name).mkdir()
    image = steps_image(files(encrypted=[f"{tmp_path}/safe/"]))
    expected = [
        (("symlink", "../safe/file", "plain/relative"), "EPERM"),
        (("symlink", tmp_path / "safe", "absolute"), "EPERM"),
        (("symlink", "..", "plain/above"), "EPERM"),
        (("symlink", "safe/file", "plain/harmless"), "ok"),
    ]
    assert len(check_steps(image, expected, cwd=tmp_path)) == 3


def test_only_named_files_are_reached(tmp_path, backend):
    for name in ("logs", "logs-other"):
        (tmp_path / name).mkdir()
    for name in ("one", "one-more", "logs/old", "logs-other/old"):
        (tmp_path / name).write_text(name)
    image = steps_image(LOCKED + files(allowed=[tmp_path / "one", f"{tmp_path}/logs/"]))
    expected = [
        (("read", "one"), "one"),
        (("read", "logs/old"), "logs/old"),
        (("read", "logs/missing"), "ENOENT"),
        (("list", "logs"), "old"),
        (("realpath", "logs/../logs/old"), f"{tmp_path}/logs/old"),
        (("write", "/dev/null"), "ok"),
        (("read-offset", "/dev/stdin", "0"), "Illegal seek"),
        (("read", "one-more"), "EACCES"),
        (("size", "logs/../logs-other/old"), "EACCES"),
        (("read-at", "logs", "../one-more"), "EACCES"),
        (("read", "/proc/self/cwd/one-more"), "EACCES"),
        (("rename", "logs/old", "moved"), "EACCES"),
        (("list", "."), "ok"),
    ]
    lines = check_steps(image, expected, cwd=tmp_path, backend=backend)
    named = [line.partition(";")[0].split()[-1] for line in lines]
    assert named == [f"{tmp_path}/{name}" for name in ("one-more", "logs-other/old", "moved")]


def test_refusals_that_take_turns_are_each_said_once(tmp_path):
    names = [f"file-{number}" for number in range(60)]
    expected = [(("read", name), "EACCES") for name in names] * 2
    lines = check_steps(steps_image(LOCKED_HERE), expected, cwd=tmp_path)
    named = [line.partition(";")[0].split()[-1] for line in lines]
    assert named == [f"{tmp_path}/{name}" for name in names]


def test_absent_files_are_missing_whatever_the_host_has(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("plugin.pyc", "sub/data"):
        (tmp_path / name).write_text("here")
    image = steps_image(LOCKED_HERE + files(absent=["/"], allowed=[tmp_path / "sub/data"]))
    expected = [
        (("read", "plugin.pyc"), "ENOENT"),
        (("size", "/etc/passwd"), "ENOENT"),
        (("write", "new"), "EROFS"),
        (("realpath", "sub/data"), f"{tmp_path}/sub/data"),
        (("read", "sub/data"), "here"),
    ]
    assert check_steps(image, expected, cwd=tmp_path) == []


def test_a_fixed_working_directory_is_not_the_hosts_choice(tmp_path):
    (tmp_path / "data").write_text("here")
    manifest = f'{LOCKED}working_directory = "{tmp_path}"\n' + files(allowed=[f"{tmp_path}/"])
    check_steps(steps_image(manifest), [(("read", "data"), "here")], cwd="/")


def test_only_named_addresses_are_reached(backend, receiver, tmp_path):
    port = receiver("127.0.0.3").getsockname()[1]
    other_host, other_port = receiver("127.0.0.4", port), receiver("127.0.0.3")
    rules = [f"127.0.0.0/30:{port}-{port}", f"unix:{tmp_path}/run/*"]
    expected = [
        (("connect", "127.0.0.3", port), "ok"),
        (("connect", *other_host.getsockname()), "EACCES"),
        (("connect", *other_port.getsockname()), "EACCES"),
        (("connect", tmp_path / "run/socket", 0), "ENOENT"),
        (("connect", tmp_path / "running", 0), "EACCES"),
        (("bind", "127.0.0.1", 0), "EACCES"),
        (("listen-unbound",), "EACCES"),
        (("send", *other_host.getsockname()), "EACCES"),
    ]
    check_steps(steps_image(f"{LOCKED}network.connect = {rules}"), expected, backend=backend)
    with pytest.raises(BlockingIOError):
        other_host.recv(1, socket.MSG_DONTWAIT)


ARGUMENTS = """profile = "locked"
arguments = { fixed = ["getenv", "FIXED"], allowed = ["getenv", "L*"] }
environment = { fixed = { FIXED = "measured" }, allowed = ["FIXED", "LC_*"] }
"""


def test_arguments_and_environment_are_fixed_or_allowed(backend):
    hosts = dict.fromkeys(("FIXED", "LC_TEST", "LOST"), "host")
    image = steps_image(ARGUMENTS)
    outcome = run_image(image, "getenv", "LC_TEST", "getenv", "LOST", env=hosts, backend=backend)
    assert outcome.succeeded().stdout.split() == [b"measured", b"host", b"unset"]


def test_another_argument_keeps_the_program_from_starting():
    outcome = run_image(steps_image(ARGUMENTS), "getenv", "HOME")
    assert (outcome.status, outcome.stdout) == (125, b"")
    assert b'[arguments] allowed = ["HOME"]' in outcome.stderr


def test_a_denied_system_call(tmp_path):
    image = steps_image('syscalls.denied = ["mkdir", "chdir"]')
    expected = [(("mkdir", "new"), "EPERM"), (("cd", "/"), "EPERM"), (("write", "new"), "ok")]
    first, second = check_steps(image, expected, cwd=tmp_path)
    assert 'take "mkdir" out of' in first
    assert 'take "chdir" out of' in second


def test_only_named_signals_come_from_the_host(backend):
    image = steps_image(LOCKED + 'signals.allowed = ["SIGUSR2"]')
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = {**os.environ, "SGXREWRITE_BACKEND": backend}
    with subprocess.Popen([image, "await-signals"], env=environment, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGUSR1)
        process.send_signal(signal.SIGUSR2)
        stdout, stderr = process.communicate(timeout=TIME_LIMIT)
    assert stdout == b"[12]\n"
    assert b'[signals] allowed = ["SIGUSR1"]' in stderr


def test_a_programs_own_signals_need_no_line(backend):
    expected = [(("raise",), "[10][10]")]
    assert check_steps(steps_image(LOCKED), expected, backend=backend) == []


def test_a_learning_image_logs_what_it_would_refuse(tmp_path, receiver):
    host, port = receiver().getsockname()
    log = tmp_path / "log"
    manifest = dataclasses.replace(sgxrewrite.parse_manifest(LOCKED_HERE), learning_log=str(log))
    sgxrewrite.build(steps_program(), tmp_path / "steps.sgx", manifest=manifest)
    steps = [("write", "new"), ("connect", host, port), ("generate",)]
    assert check_steps(tmp_path / "steps.sgx", [(each, "ok") for each in steps], cwd=tmp_path) == []
    assert log.read_text() == f"write\0{tmp_path}/new\0connect\0{host}:{port}\0generated\0\0"
