"""Signals and ids within the processes that descend from one start."""

import resource

import pytest

from support import build_image, compile_text, run, run_image
from support.differential import cases_of, check_case, runtime_program
from support.steps import LOCKED

PROFILES = {
    "open": None,
    "locked": LOCKED,
    "locked-with-every-signal": LOCKED + "signals.allowed = true",
}


@pytest.mark.parametrize("profile", PROFILES)
@cases_of("family.c")
def test_a_programs_own_signals_arrive(case, profile):
    check_case(runtime_program("family.c"), case, "sim", manifest=PROFILES[profile], timeout=30)


@cases_of("family.c")
def test_they_arrive_under_the_strict_model(case):
    check_case(runtime_program("family.c"), case, "strict", manifest=LOCKED, timeout=60)


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_they_arrive_under_a_low_limit_on_file_size():
    case = ("a_group_gets_a_signal_once_each", 0)
    options = {"manifest": LOCKED, "preexec_fn": limit_file_size(2 << 20), "timeout": 30}
    check_case(runtime_program("family.c"), case, "sim", **options)


@pytest.mark.parametrize("size", [0, 100_000])
def test_a_process_without_a_mailbox_says_so(size):
    program = compile_text(
        "#include <signal.h>\n#include <sys/wait.h>\n#include <unistd.h>\n"
        "void ignore(int number) {}\n"
        "int main() {\n"
        "    signal(SIGUSR1, ignore);\n"
        "    return fork() ? wait(0) < 0 : kill(getppid(), SIGUSR1);\n"
        "}"
    )
    outcome = run_image(build_image(program, manifest=LOCKED), preexec_fn=limit_file_size(size))
    assert outcome.succeeded().stderr.count(b"raise `ulimit -H -f`") == 1


@pytest.mark.corpus  # it needs the right to make namespaces
@cases_of("pid_namespaces.c")
def test_in_a_pid_namespace(case):
    program = runtime_program("pid_namespaces.c")
    image = build_image(program, manifest=LOCKED + 'files.allowed = ["/proc/sys/kernel/"]')
    unshare = ("unshare", "--map-root-user", "--pid", "--fork")
    for outcome in (run(*unshare, program, case[0]), run_image(*unshare, image, case[0])):
        assert (outcome.status, outcome.stdout, outcome.stderr) == (0, b"passed\n", b"")
