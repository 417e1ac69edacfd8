"""Processes share the position of an open file that the runtime serves."""

import resource

import pytest

from support import build_image, run, run_image, scratch_folder
from support.differential import cases_of, runtime_program
from support.steps import LOCKED

BUSYBOX = "/bin/busybox"
SIMULATED = {"SGXREWRITE_BACKEND": "sim"}
LINES = "".join(f"line {number}\n" for number in range(5))


@pytest.fixture(scope="module")
def vault():
    return scratch_folder()


@pytest.fixture
def folder(vault):
    (folder := vault / str(len(list(vault.iterdir())))).mkdir()
    return folder


def encrypting(vault):
    return f'files.encrypted = ["{vault}/"]\n'


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@cases_of("positions.c")
def test_a_case_passes_as_natively(case, vault, folder, backend):
    program = runtime_program("positions.c")
    native = run(program, case[0], cwd=scratch_folder()).succeeded()
    image = build_image(program, manifest=encrypting(vault))
    inside = run_image(image, case[0], cwd=folder, backend=backend).succeeded()
    assert (inside.stdout, inside.stderr) == (native.stdout, b"")


def test_a_memory_file_that_the_runtime_serves_is_shared():
    image = build_image(runtime_program("positions.c"), manifest=LOCKED)
    run_image(image, "a_sealed_memory_file_is_shared").succeeded()


@pytest.mark.parametrize(
    "script",
    [
        "seq 5 >file; { (read a; echo $a); read b; echo $b; cat; cat; } <file",
        "(echo a; (echo b); seq 2 | cat; echo c) >file; cat file",
        "seq 9 >file; { (echo x); echo y; } 1<>file; cat file",
    ],
)
def test_a_shell_redirects_as_natively(script, vault, folder):
    native = run(BUSYBOX, "sh", "-c", script, cwd=scratch_folder()).succeeded()
    image = build_image(BUSYBOX, manifest=encrypting(vault))
    assert run_image(image, "sh", "-c", script, cwd=folder).succeeded().stdout == native.stdout


@pytest.fixture(scope="module")
def trusted():
    (path := scratch_folder() / "lines").write_text(LINES)
    return build_image(BUSYBOX, manifest=f'{LOCKED}files.trusted = ["{path}"]'), path


def test_a_trusted_file_is_read_once(trusted, backend):
    image, path = trusted
    script = f"{{ (read a; echo $a); read b; echo $b; (cat); cat; }} <{path}"
    assert (
        run_image(image, "sh", "-c", script, backend=backend).succeeded().stdout.decode() == LINES
    )


def test_a_file_that_no_other_process_has_had_costs_no_exit(trusted):
    image, path = trusted

    def ocalls(first, reads):
        script = f"(:); exec <{path}; {first}; exec dd bs=1 count={reads} of=/dev/null status=none"
        return run_image(image, "sh", "-c", script).succeeded().stats[-1]["ocalls"]

    assert ocalls(":", 30) == ocalls(":", 10)
    assert ocalls("(:)", 30) >= ocalls("(:)", 10) + 20


def test_slots_are_used_again(trusted):
    image, path = trusted
    body = f"({{ (read a); read b; }} <{path}); {{ (read a); }} <{path}"
    script = f"for i in {'round ' * 30}; do {body}; done"
    outcome = run(image, "sh", "-c", script, preexec_fn=limit_file_size(300), env=SIMULATED)
    assert (outcome.status, outcome.stderr) == (0, b"")


def test_without_room_a_fork_fails_and_names_the_remedy(trusted):
    image, path = trusted
    script = f"{{ (read a); echo forked; }} <{path}"
    outcome = run(image, "sh", "-c", script, preexec_fn=limit_file_size(0), env=SIMULATED)
    assert outcome.stdout == b"" and b"raise `ulimit -H -f`" in outcome.stderr
