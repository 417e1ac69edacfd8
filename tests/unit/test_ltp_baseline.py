"""The comparison of a run of the Linux Test Project with its baseline."""

from collections import Counter
from pathlib import Path

import click
import pytest

from corpus.ltp import Verdict, report, settled_results
from corpus.ltp_baseline import BASELINE, read_baseline, unexplained, updated, write_baseline

TEXT = """\
case,sim,strict,reason
brk01,pass,pass,
kill01,pass,fail,"Slow, under strict"
nap01,varies,varies,It measures time
ptrace01,fail,fail,Refused
"""
# So that two failures stay above the least share that must pass.
OTHERS = {f"other{number}": True for number in range(100)}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "baseline.csv").write_text(TEXT)
    return tmp_path / "baseline.csv"


@pytest.fixture
def baseline(path):
    return read_baseline(path)


@pytest.mark.parametrize(
    ("backend", "passed", "is_good", "lines"),
    [
        ("sim", {"brk01": True, "nap01": False, "ptrace01": False}, True, []),
        (
            "sim",
            {"brk01": False, "kill01": False},
            False,
            ["regressed: brk01", "regressed: kill01"],
        ),
        ("strict", {"kill01": False, "nap01": True}, True, []),
        (
            "sim",
            {"brk01": False, "ptrace01": True},
            False,
            ["regressed: brk01", "newly passes: ptrace01"],
        ),
        ("strict", {"kill01": True}, True, ["newly passes: kill01"]),
        ("sim", {"new01": False}, True, ["not in the baseline: new01"]),
        ("hw", {"brk01": False}, True, ["not in the baseline: brk01"]),
    ],
)
def test_each_change_is_named(baseline, capsys, backend, passed, is_good, lines):
    assert report(updated(baseline, backend, OTHERS), backend, passed | OTHERS) == is_good
    total, *named = capsys.readouterr().out.splitlines()
    assert total == f"{backend}: {100 + sum(passed.values())} of {100 + len(passed)} pass."
    assert named == [f"{backend}: {line}" for line in lines]


def test_too_few_passes_fail_without_a_regression(baseline):
    assert not report(baseline, "sim", {"brk01": True, "ptrace01": False})


class ScriptedBench:
    """Each case fails so many times under a backend, and then passes."""

    def __init__(self, **failures):
        self.failures = Counter(failures)

    def run_case(self, name, launcher, backend):
        self.failures[backend] -= 1
        return Verdict(self.failures[backend] < 0, "")

    def run(self, names, launcher, backend):
        return {name: self.run_case(name, launcher, backend) for name in names}


@pytest.mark.parametrize(
    ("case", "failures", "expected"),
    [
        ("brk01", {"sim": 2}, {"brk01": True}),
        ("brk01", {"sim": 3}, {"brk01": False}),
        ("brk01", {"sim": 3, "native": 2}, {"brk01": False}),
        ("brk01", {"sim": 3, "native": 3}, {}),
        ("ptrace01", {"sim": 1}, {"ptrace01": False}),
    ],
)
def test_a_regression_must_repeat_and_pass_natively(baseline, case, failures, expected):
    bench = ScriptedBench(**failures)
    assert settled_results(bench, [case], Path(), "sim", baseline, retries=2) == expected


def test_an_update_keeps_the_reasons_and_the_cases_that_did_not_run(baseline, path):
    passed = {"ptrace01": True, "nap01": True, "kill01": True, "abort01": False}
    write_baseline(path, updated(baseline, "strict", passed))
    assert path.read_text().splitlines()[1:] == [
        "abort01,,fail,",
        "brk01,pass,pass,",
        "kill01,pass,pass,",
        "nap01,varies,varies,It measures time",
        "ptrace01,fail,pass,Refused",
    ]
    assert unexplained(read_baseline(path)) == ["abort01"]


@pytest.mark.parametrize("line", ["read01,pass,passs,", "read01,pass,", "read01"])
def test_a_bad_line_is_named(path, line):
    path.write_text(f"{TEXT}{line}\n")
    with pytest.raises(click.ClickException, match=r"baseline\.csv:6: "):
        read_baseline(path)


def test_the_committed_baseline_is_sorted_whole_and_explained(path):
    baseline = read_baseline(BASELINE)
    write_baseline(path, baseline)
    assert path.read_text() == BASELINE.read_text()
    assert {tuple(entry.results) for entry in baseline.values()} == {("sim", "strict")}
    assert unexplained(baseline) == []
