"""The checks of pjdfstest that are known to fail on an encrypted directory, each with its cause."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import NamedTuple

import click

BASELINE = Path(__file__).with_name("pjdfstest_baseline.csv")


class Check(NamedTuple):
    test: str  # a script, such as rename/00.t
    number: int

    def __str__(self) -> str:
        return f"{self.test} {self.number}"


Baseline = dict[Check, str]  # the cause, which is empty until someone has found it


def read_baseline(path: Path) -> Baseline:
    baseline: Baseline = {}
    with path.open(newline="") as file:
        rows = csv.reader(file)
        next(rows, None)
        for row in filter(None, rows):
            try:
                test, numbers, cause = row
                baseline |= {Check(test, int(number)): cause for number in numbers.split()}
            except ValueError:
                raise click.ClickException(
                    f"{path}:{rows.line_num}: expected a test, its checks' numbers and a cause"
                ) from None
    return baseline


def write_baseline(path: Path, baseline: Baseline) -> None:
    rows: dict[tuple[str, str], list[str]] = {}
    for check, cause in sorted(baseline.items()):
        rows.setdefault((check.test, cause), []).append(str(check.number))
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["test", "checks", "cause"])
        writer.writerows([test, " ".join(each), cause] for (test, cause), each in rows.items())
