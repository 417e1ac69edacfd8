"""`learn` writes a locked manifest under which the same run needs nothing more."""

import dataclasses
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxrewrite import (
    EncryptedDirectory,
    SgxRewriteError,
    build,
    learn,
    parse_manifest,
    read_manifest,
)
from sgxrewrite.manifest.manifest import LOCKED, PROFILES
from sgxrewrite.manifest.writer import manifest_text
from sgxrewrite.operations.learning.drafting import draft_manifest
from sgxrewrite.operations.learning.needs import Needs
from sgxrewrite.operations.learning.scene import Scene
from sgxrewrite.resolve.root import Root
from sgxrewrite.resolve.tree import FileSet
from support import cli, compile_program, compile_text, error_line, invoke, run_image
from support.small_objects import make_library, make_program


def learn_and_replay(folder, program, *arguments, options=(), **keywords):
    """Returns the manifest, the learning run, and a run of the image built from the manifest."""
    path = folder / "learned.toml"
    command = ("learn", program, "-o", path, *options, "--", *arguments)
    learning = cli(*command, cwd=folder, **keywords).succeeded()
    build(program, folder / "locked.sgx", manifest=path)
    replay = run_image(folder / "locked.sgx", *arguments, cwd=folder, **keywords).succeeded()
    assert replay.stderr == b""
    return read_manifest(path), learning, replay


def test_files_are_sorted_by_use_and_others_stay_refused(tmp_path):
    (tmp_path / "in").write_text("b\na\n")
    manifest, _, _ = learn_and_replay(
        tmp_path, "/usr/bin/sort", "in", "-o", "out", env={"LC_ALL": "C.UTF-8"}
    )
    assert not manifest.shared_memory and not manifest.included_code
    assert manifest.profile == "locked" and (tmp_path / "out").read_text() == "a\nb\n"
    assert f"{tmp_path}/in" in manifest.trusted_files
    assert f"{tmp_path}/out" in manifest.allowed_files
    assert run_image(tmp_path / "locked.sgx", "/etc/passwd").status == 125


PLUGIN_HOST = """
#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **arguments) {
    int (*answer)(void) = dlsym(dlopen(arguments[1], RTLD_NOW), "answer");
    struct sockaddr_in to = {AF_INET, htons(atoi(arguments[2])), {htonl(INADDR_LOOPBACK)}};
    int connected = connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&to, sizeof to);
    printf("%d %d %s %d\\n", answer(), connected, getenv("CHOSEN"), !getenv("OTHER"));
}
"""


def test_plugins_addresses_and_variables(tmp_path):
    plugin = make_library(tmp_path / "plugin.so", "int answer(void) { return 42; }")
    program = make_program(tmp_path / "program", PLUGIN_HOST)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        variables = {"options": ("--env", "CHOSEN"), "env": {"CHOSEN": "yes", "OTHER": "no"}}
        manifest, learning, replay = learn_and_replay(tmp_path, program, plugin, port, **variables)
    assert learning.stdout == replay.stdout == b"42 0 yes 1\n"
    assert (manifest.included_code, manifest.connect) == ((str(plugin),), (f"127.0.0.1:{port}",))
    assert not manifest.generated_code and not manifest.listen


def test_executed_programs_are_watched_in_a_second_run_with_the_same_input(tmp_path):
    (tmp_path / "data").write_text("from a file\n")
    arguments = ("/usr/bin/dash", "-c", "/usr/bin/cat - data")
    manifest, learning, replay = learn_and_replay(tmp_path, *arguments, stdin=b"piped\n")
    assert learning.stdout == 2 * replay.stdout == 2 * b"piped\nfrom a file\n"
    assert manifest.included_code == ("/usr/bin/cat",)
    assert f"{tmp_path}/data" in manifest.trusted_files


def test_a_child_of_the_first_run_shares_a_pipe_with_its_parent(tmp_path):
    script = "echo $(echo one | /usr/bin/tr a-z A-Z)"
    _, learning, replay = learn_and_replay(tmp_path, "/usr/bin/dash", "-c", script)
    assert learning.stdout == 2 * replay.stdout == 2 * b"ONE\n"


def test_a_child_of_the_first_run_can_write_to_dev_null(tmp_path):
    script = "/usr/bin/echo lost >/dev/null && echo written"
    _, learning, _ = learn_and_replay(tmp_path, "/usr/bin/dash", "-c", script)
    assert learning.stdout == 2 * b"written\n"


@pytest.mark.parametrize(("way", "is_shared"), [("keep", False), ("fork-mapping", True)])
def test_shared_memory_is_learned_only_where_a_child_needs_it(way, is_shared, tmp_path):
    manifest, _, replay = learn_and_replay(tmp_path, compile_program("files/sharing.c"), way)
    assert (manifest.shared_memory, replay.stdout) == (is_shared, b"shared\n")


def test_a_group_of_system_calls_is_learned(tmp_path):
    program = compile_text("int msgctl(); int main(void) { return msgctl(-1, 2, 0) != -1; }")
    assert learn_and_replay(tmp_path, program)[0].allowed_syscalls == ("queues",)


def test_python_runs_locked(tmp_path):
    script = "import decimal, json; print(json.dumps(str(decimal.Decimal(1) / 8)))"
    manifest, _, replay = learn_and_replay(tmp_path, "/usr/bin/python3", "-c", script)
    assert replay.stdout == b'"0.125"\n'
    assert not [path for path in manifest.allowed_files if path.endswith((".py", ".pyc"))]


def test_a_learned_interpreter_runs_only_its_script(tmp_path):
    (tmp_path / "app.py").write_text("import os; print('app', os.getenv('PYTHONPATH'))")
    (tmp_path / "app.py").chmod(0o600)
    options = {"options": ("--env", "PYTHON*"), "env": {"PYTHONPATH": "/mine"}}
    manifest, learning, _ = learn_and_replay(tmp_path, "/usr/bin/python3", "app.py", **options)
    assert (manifest.fixed_arguments, manifest.allowed_arguments) == (("app.py",), ())
    assert f"{tmp_path}/app.py" in manifest.trusted_files and b"is private" in learning.stderr
    assert not {"PYTHONPATH", "PYTHON*", "HOME", "PATH"} & set(manifest.allowed_environment)
    image, host = tmp_path / "locked.sgx", {"stdin": b"print('host')", "env": {"PYTHONPATH": "/x"}}
    assert run_image(image, **host).succeeded().stdout == b"app /mine\n"
    for arguments in (["-"], ["app.pyc"], ["app.py", "app.py"], [""]):
        assert run_image(image, *arguments, **host).status == 125
    assert build("/usr/bin/python3", image, manifest=manifest).warnings == ()


def test_a_run_without_arguments_allows_none(tmp_path):
    learn_and_replay(tmp_path, "/usr/bin/echo")
    assert run_image(tmp_path / "locked.sgx", "word").status == 125


def test_a_star_is_no_wildcard(tmp_path):
    manifest, _, replay = learn_and_replay(tmp_path, "/usr/bin/echo", "a", "*")
    assert replay.stdout == b"a *\n"
    assert run_image(tmp_path / "locked.sgx", "a", "b").status == 125
    again = learn("/usr/bin/echo", ["a", "b*"], tmp_path / "again.toml", manifest=manifest)
    assert again.manifest.allowed_arguments == ()


@pytest.mark.parametrize(
    ("fixed", "allowed", "words", "run", "result"),
    [
        ("a b", "", "", "a b", ("a b", "")),
        ("a b", "", "a b", "a b", ("a b", "")),
        ("a b", "", "a b c", "a b c", ("a b", "c")),
        ("a b", "", "a c", "a c", ("a", "b c")),
        ("a", "b", "c", "a c", ("a", "b c")),
        ("a", "a", "a", "a a", ("a", "a")),
        ("", "a", "b", "b", ("", "a b")),
    ],
)
def test_a_further_run_keeps_fixed_what_it_can(fixed, allowed, words, run, result, tmp_path, capfd):
    lists = {"fixed_arguments": tuple(fixed.split()), "allowed_arguments": tuple(allowed.split())}
    base = dataclasses.replace(LOCKED, **lists)
    manifest = learn("/usr/bin/echo", words.split(), tmp_path / "out", manifest=base).manifest
    assert capfd.readouterr().out == f"{run}\n"
    assert (" ".join(manifest.fixed_arguments), " ".join(manifest.allowed_arguments)) == result


def test_arguments_that_cannot_be_fixed_are_refused_before_the_run(tmp_path):
    base = dataclasses.replace(LOCKED, fixed_arguments=(str(tmp_path / "a"),))
    with pytest.raises(SgxRewriteError, match="fixes other arguments"):
        learn("/usr/bin/touch", [tmp_path / "b"], tmp_path / "out", manifest=base)
    with pytest.raises(SgxRewriteError, match="cannot hold this argument"):
        learn("/usr/bin/touch", [tmp_path / "caf\udce9"], tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_reviewed_manifest_is_not_overwritten_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "true.toml").write_text("# mine")
    assert "exists already" in error_line(invoke("learn", "/usr/bin/true"))
    assert (tmp_path / "true.toml").read_text() == "# mine"


def test_what_cannot_be_trusted_is_left_to_the_host(tmp_path):
    for name, mode in (("public", 0o644), ("private", 0o600), ("made.so", 0o755)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    (tmp_path / "work").mkdir()
    read = [
        "/",
        "/proc/4242/stat",
        "/caf\udce9",
        *(f"{tmp_path}/{it}" for it in ("public", "private", "none")),
    ]
    written = [f"{tmp_path}/{it}" for it in ("work/tmp1/a", "work/tmp2", "made.so")]
    needs, scene = Needs(), Scene(Root(), "/")
    needs.subjects.update(read=set(read), write=set(written), code={written[-1]})
    draft = draft_manifest(LOCKED, needs, scene, lambda _: FileSet("/program", {}))
    assert draft.manifest.trusted_files == (f"{tmp_path}/public",)
    assert draft.manifest.absent_files == (f"{tmp_path}/none",)
    allowed = {"/proc/", *(f"{tmp_path}/{it}" for it in ("made.so", "private", "work/"))}
    assert set(draft.manifest.allowed_files) == allowed
    assert draft.manifest.included_code == () and len(draft.warnings) == 2


TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=8)


@pytest.mark.parametrize("profile", PROFILES)
@given(st.lists(TEXT, max_size=3), TEXT, st.sampled_from([True, (), ("-v",)]))
def test_the_text_reads_back_as_the_same_manifest(profile, fixed, value, allowed):
    manifest = dataclasses.replace(
        PROFILES[profile],
        fixed_arguments=tuple(fixed),
        allowed_arguments=allowed,
        fixed_environment={"A NAME": value},
        allowed_files=("/var/log/",),
        encrypted_directories=(EncryptedDirectory("/data/", "mrenclave"),),
        memory_limit=1 << 30,
    )
    assert parse_manifest(manifest_text(manifest, {"/var/log/": "a note"})) == manifest


def test_a_language_that_the_run_did_not_have_prints_no_refusal(tmp_path):
    learn_and_replay(tmp_path, "/usr/bin/seq", "2", env={"LC_ALL": "C"})
    outcome = run_image(tmp_path / "locked.sgx", env={"LC_ALL": "C.UTF-8"}).succeeded()
    assert (outcome.stdout, outcome.stderr) == (b"1\n2\n", b"")
