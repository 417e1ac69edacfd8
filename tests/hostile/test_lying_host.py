"""Made-up answers to every forwarded call, in the bare marshaller and in a whole enclave."""

import re

import pytest

from sgxrewrite.support.syscalls import load_table
from support import build_image, run, run_image, scratch_folder
from support.hostile_host import build_harness, lying_loader, trials_program

# These act on a range that the program must have mapped; the host's answer is one errno or 0.
NO_TRIAL = {"munmap", "mprotect", "mremap", "madvise", "msync", "shmdt"}
NO_TRIAL |= {"mlock", "mlock2", "munlock", "mincore", "remap_file_pages", "futex"}
# These leave only from a new user namespace, and any answer is possible.
NO_TRIAL |= {"getuid", "geteuid", "getgid", "getegid"}


def lie(count, backend="sim", **variables):
    """Returns the liar's counters, and the calls that it lied about."""
    environment = {"LIAR": "lies", "LIAR_COUNT": str(count), **variables}
    image = build_image(trials_program())
    outcome = run_image(lying_loader(), image, backend=backend, env=environment, timeout=1800)
    log = outcome.succeeded().stderr.decode()
    counters = {name: int(value) for name, value in re.findall(r"(\w+) (\d+)", log)}
    assert counters["lies"] >= count
    return counters, set(re.findall(r"covered (\w+)", log))


@pytest.mark.parametrize("count", [5000, pytest.param(100_000, marks=pytest.mark.corpus)])
def test_each_lie_ends_in_a_possible_answer_or_a_clean_stop(count):
    counters, covered = lie(count)
    assert count / 20 < counters["stops"] < count / 2
    leaving = {call.name for call in load_table() if call.disposition in ("forwarded", "wrapped")}
    assert leaving - covered <= NO_TRIAL


@pytest.mark.parametrize("count", [1000, pytest.param(20_000, marks=pytest.mark.corpus)])
def test_lies_through_the_exitless_queue_meet_the_same_checks(count):
    counters, _ = lie(count, LIAR="exitless_lies")
    print(counters)
    assert counters["posted"] > count / 2
    assert counters["stops"] > count / 20


@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.corpus)])
def test_answers_changed_at_a_random_instruction_do_no_harm(count):
    counters, _ = lie(count, "strict", SGXREWRITE_STRICT_INTERRUPT_PERIOD="2")
    assert counters["late_changes"] > count / 10


def test_the_marshaller_keeps_its_rules_under_sanitizers():
    harness = build_harness(scratch_folder() / "harness", "-DSEEDED")
    succeeded, failed, stopped = map(int, run(harness, "20000").succeeded().stdout.split())
    assert min(succeeded, failed, stopped) > 1000
