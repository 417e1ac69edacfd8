"""`build` warns when a locked manifest lets the host choose what an interpreter runs."""

import dataclasses
import shlex

import pytest

import sgxrewrite
from sgxrewrite.manifest.manifest import LOCKED
from sgxrewrite.manifest.steering import Steering
from support import invoke, run

SHEBANGS = {"/bin/tool": ["/bin/env", "-S", "python3", "-u"], "/bin/loop": ["/bin/loop"]}
LINKS = {"/bin/python3": "python3.11", "/bin/renamed": "perl", "/circle": "circle"}
INNER = ("/bin/cat", "/bin/python3.11", "/bin/perl", "/bin/env", "/lib/ld-linux-x86-64.so.2")


def warnings(command, **settings):
    name, *fixed = shlex.split(command)
    files = dict.fromkeys({f"/bin/{name}", *INNER} - LINKS.keys(), True) | {"/app/main": False}
    manifest = dataclasses.replace(LOCKED, fixed_arguments=tuple(fixed), **settings)
    steering = Steering(manifest, files, LINKS, SHEBANGS.get)
    return "\n".join(steering.warnings([f"/bin/{name}"]))


@pytest.mark.parametrize(
    "command",
    [
        *(
            "python3",
            "python3 -u",
            "python3 -W error",
            "python3 -c",
            "renamed -w",
            "bash -o errexit",
        ),
        *("sh -c", "node -r /app/main", "awk -F :", "java -cp /app/main", "sqlite3 db", "env"),
        *("dotnet", "sbcl --noinform", "sbcl --load /app/main"),
        *("env A=cat", "xargs", "timeout 5", "busybox", "busybox sh", "nice -n 5 env python3"),
        *("perl -e 1", "node -e 1", "sed s/a/b/ file", "awk -f /app/main", "sqlite3 db .tables"),
    ],
)
def test_free_arguments_choose_the_code(command):
    assert "arguments;" in warnings(command, allowed_arguments=True)


@pytest.mark.parametrize(
    "command",
    [
        *("cat", "python3 /app/main", "python3 -uc pass", "python3 -m json.tool", "tool", "loop"),
        *("sh -ec true", "bash -o errexit /app/main", "perl -Mfeature=say -ne 1 --", "awk 1"),
        *("sed -e p --", "java -jar /app/main", "env A=b cat", "xargs -n 1 cat", "busybox cat"),
        *("dotnet /app/main", "sbcl --script /app/main"),
        "timeout 5 python3 /app/main -i",
    ],
)
def test_free_arguments_are_only_data(command):
    assert warnings(command, allowed_arguments=True) == ""


def test_only_a_pattern_that_could_be_an_option_adds_code():
    assert warnings("perl -e 1", allowed_arguments=("/data/*",)) == ""
    assert "further arguments" in warnings("perl -e 1", allowed_arguments=("-e*",))
    assert "through its arguments" in warnings("xargs sh -c")


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("python3", "print(6 * 7)"),
        ("python3 -", "print(6 * 7)"),
        ("python3 -qi /dev/null", "print(6 * 7)"),
        ("bash -s word", "echo $((6 * 7))"),
        ("env sh /dev/fd/0", "echo $((6 * 7))"),
        ("perl -Mfeature=say", "say 6 * 7"),
        ("awk -f -", "BEGIN { print 6 * 7 }"),
    ],
)
def test_standard_input_is_the_code(command, program):
    assert run(*command.split(), stdin=program.encode()).stdout == b"42\n"
    assert "standard input" in warnings(command)


def test_a_script_that_the_host_has():
    assert "/srv/a is an allowed file" in warnings("sh /srv/a", allowed_files=("/srv/",))
    assert "allowed file" in warnings("sh a", allowed_files=("/srv/a",), working_directory="/srv")
    assert "set working_directory" in warnings("sh a")
    assert "code in /srv/b.py" in warnings("python3 /app/main", allowed_files=("/srv/b.py",))
    assert warnings("sh /app/main", allowed_files=("/",)) == ""
    vault = (sgxrewrite.EncryptedDirectory("/srv/vault/"),)
    assert warnings("sh /srv/vault/a", allowed_files=("/srv/",), encrypted_directories=vault) == ""


def test_a_module_beside_the_script():
    assert "a module in /app" in warnings("python3 /app/main", allowed_files=("/app/",))
    assert "a module in /tmp/" in warnings("python3 -m app", allowed_files=("/tmp/",))
    assert warnings("python3 -I /app/main", allowed_files=("/app/",)) == ""
    assert warnings("python3 /app/main", allowed_files=("/app/logs/",)) == ""


@pytest.mark.parametrize(
    "pattern", ["PYTHONPATH", "GUNICORN_*", "PERL*", "LD_PRELOAD", "BASH_FUNC_ls%%", "*"]
)
def test_a_variable_carries_code_to_any_program_of_the_image(pattern):
    assert "through the variables" in warnings("bash /app/main", allowed_environment=(pattern,))


def test_a_variable_that_is_fixed_or_means_nothing_here_is_harmless():
    allowed = ("PYTHONPATH", "NODE_OPTIONS", "LC_*")
    assert not warnings("cat", allowed_environment=allowed, fixed_environment={"PYTHONPATH": "/a"})


def test_build_and_batch_warn_under_locked_only(tmp_path):
    manifest = tmp_path / "manifest.toml"
    manifest.write_text('profile = "locked"\narguments.allowed = ["app.sh"]')
    [warning] = sgxrewrite.build("/bin/sh", tmp_path / "image", manifest=manifest).warnings
    assert warning.startswith("the host can choose what sh runs")
    outcome = invoke("build", "/bin/sh", "-o", tmp_path / "image", "--manifest", manifest)
    assert outcome.succeeded().stderr.decode() == f"sgxrewrite: warning: {warning}\n"
    (tmp_path / "script").write_text("#!/usr/bin/env sh\n")
    (tmp_path / "script").chmod(0o755)
    programs = ["/bin/sh", "/bin/true", tmp_path / "script"]
    report = sgxrewrite.batch(programs, tmp_path / "out", manifest=manifest, jobs=1)
    assert (report.count("built"), report.warnings) == (3, (warning,))
    assert sgxrewrite.build("/bin/sh", tmp_path / "image").warnings == ()
