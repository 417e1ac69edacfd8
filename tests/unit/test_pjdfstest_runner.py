"""How a run of pjdfstest is read, and compared with the native run and the baseline."""

import click
import pytest

from corpus.pjdfstest import choose_tests, failures, parse_outcomes, report
from corpus.pjdfstest_baseline import BASELINE, Check, read_baseline, write_baseline

CHECKS = [Check("link/00.t", number) for number in range(1, 101)]


def test_a_check_fails_if_it_says_so_or_is_never_reached():
    output = "1..4\nok 1\nnot ok 2 - expected 0, got EIO\nnot ok 3\n"
    assert failures(CHECKS[:4], parse_outcomes("link/00.t", "", output)) == {
        CHECKS[1]: "expected 0, got EIO",
        CHECKS[2]: "failed",
        CHECKS[3]: "never reached",
    }


@pytest.mark.parametrize(("source", "count"), [('echo "1..9"', 0), ('echo "1..1"', 1)])
def test_a_test_for_another_system_counts_for_nothing(source, count):
    assert len(parse_outcomes("link/00.t", source, "1..1\nok 1\n")) == count


def test_tests_that_mount_are_left_out(tmp_path):
    sources = {
        "00.t": "# on this mount\nexpect 0 mkdir a",
        "01.t": "\tmount a b",
        "02.t": "n=`mdconfig`",
    }
    (tmp_path / "tests/link").mkdir(parents=True)
    for name, source in sources.items():
        (tmp_path / "tests/link" / name).write_text(source)
    with pytest.raises(click.UsageError, match="make pjdfstest"):
        choose_tests(tmp_path, "")
    (tmp_path / "pjdfstest").touch()
    assert choose_tests(tmp_path, "") == ["link/00.t"]


@pytest.mark.parametrize(
    ("causes", "failing", "is_good", "last_line"),
    [
        (["Refused"] * 2, 2, True, "2 known: Refused"),
        (["Refused"] * 2, 1, True, "newly passes: link/00.t 2"),
        (["Refused"], 2, False, "fails: link/00.t 2: got EIO"),
        ([""], 1, False, "fails: link/00.t 1: got EIO"),
        (["Refused"] * 3, 3, False, "that is under 98%."),
    ],
)
def test_each_failure_needs_a_cause(capsys, causes, failing, is_good, last_line):
    baseline = dict(zip(CHECKS, causes, strict=False))
    assert report(baseline, "sim", CHECKS, dict.fromkeys(CHECKS[:failing], "got EIO")) == is_good
    assert capsys.readouterr().out.splitlines()[-1] == f"sim: {last_line}"


def test_a_baseline_reads_back(tmp_path):
    baseline = {CHECKS[0]: "One, two", CHECKS[1]: "Three", CHECKS[9]: "One, two"}
    write_baseline(tmp_path / "baseline.csv", baseline)
    assert read_baseline(tmp_path / "baseline.csv") == baseline


def test_a_bad_row_is_named(tmp_path):
    (tmp_path / "baseline.csv").write_text("test,checks,cause\nlink/00.t,first,Refused\n")
    with pytest.raises(click.ClickException, match=r"baseline\.csv:2: expected"):
        read_baseline(tmp_path / "baseline.csv")


def test_every_recorded_failure_has_a_cause():
    assert [check for check, cause in read_baseline(BASELINE).items() if not cause] == []
