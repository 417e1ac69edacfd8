"""pjdfstest, a POSIX file-system suite, on an encrypted directory against a plain one.

Give it a tree in which `make pjdfstest` has run: `python -m corpus.pjdfstest TREE`. It must be
started as root, because the tests change owners and take on other users' ids.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from corpus.images import build_image, simulator_settings
from corpus.pjdfstest_baseline import BASELINE, Baseline, Check, read_baseline, write_baseline
from corpus.processes import StalledError, session, wait
from corpus.workload import SYSTEM_PATH, locate

# Tests that make or mount a file system, or change the kernel's settings.
CHANGING_SOURCE = re.compile(
    r"^[^#\n]*\b(u?mount|mdconfig|newfs|mkfs|losetup|zpool|sysctl|jexpect)\b", re.MULTILINE
)
RESULT_LINE = re.compile(r"^(ok|not ok) (\d+)(.*)", re.MULTILINE)
# The tests also make and remove files with these, so they too must see the plain text.
HELPERS = ("dd", "ln", "mkdir", "rm")
TIME_LIMIT = 900
LEAST_SHARE_PASSING = 0.98

Outcomes = dict[Check, str]  # empty for a check that passed, and otherwise the suite's complaint


def parse_outcomes(test: str, source: str, output: str) -> Outcomes:
    """A test that is not for this system prints one success, which must not count."""
    if output == "1..1\nok 1\n" and '"1..1"' not in source:
        return {}
    return {
        Check(test, int(number)): "" if verdict == "ok" else remark.strip(" -") or "failed"
        for verdict, number, remark in RESULT_LINE.findall(output)
    }


@dataclass(frozen=True)
class Bench:
    """A copy of the suite. Its tests look for their program in the folders above themselves."""

    folder: Path
    jobs: int

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    def set_up(self, tree: Path, as_images: bool) -> None:
        shutil.copytree(tree / "tests", self.folder / "tests")
        self.scratch.mkdir()
        manifest = self.folder / "manifest.toml"
        manifest.write_text(f'application.name = "suite"\nfiles.encrypted = ["{self.scratch}/"]\n')
        for program in (tree / "pjdfstest", *(locate(name, tree) for name in HELPERS)):
            if as_images:
                build_image(program, self.folder / program.name, (), ["--manifest", str(manifest)])
            else:
                shutil.copy(program, self.folder)

    def run_test(self, test: str, backend: str) -> Outcomes:
        script = self.folder / "tests" / test
        environment = {
            "PATH": f"{self.folder}:{SYSTEM_PATH}",
            "SGXREWRITE_BACKEND": backend,
            **simulator_settings(),
        }
        place = self.scratch / f"{backend}-{test.replace('/', '-')}"
        subprocess.run(["mkdir", "-m", "755", place], env=environment, check=True)
        with tempfile.TemporaryFile() as log:
            options = {"cwd": place, "env": environment, "umask": 0o022, "stdout": log}
            with session(["sh", str(script)], stderr=subprocess.DEVNULL, **options) as process:
                try:
                    wait(process, TIME_LIMIT)
                except StalledError as error:
                    click.echo(f"{backend} {test}: {error}")
            log.seek(0)
            return parse_outcomes(test, script.read_text(), log.read().decode(errors="replace"))

    def run(self, tests: Sequence[str], backend: str) -> Outcomes:
        with ThreadPoolExecutor(self.jobs) as pool:
            results = pool.map(lambda test: self.run_test(test, backend), tests)
            return {check: text for outcomes in results for check, text in outcomes.items()}


def choose_tests(tree: Path, pattern: str) -> list[str]:
    paths = {str(path.relative_to(tree / "tests")): path for path in tree.glob("tests/*/*.t")}
    if not paths or not (tree / "pjdfstest").is_file():
        raise click.UsageError(f"{tree} is no built pjdfstest; run `make pjdfstest` in its folder")
    harmless = [name for name in paths if not CHANGING_SOURCE.search(paths[name].read_text())]
    click.echo(f"There are {len(paths)} tests; {len(paths) - len(harmless)} are left out.")
    return sorted(name for name in harmless if re.search(pattern, name))


def failures(passing_natively: Sequence[Check], outcomes: Outcomes) -> Outcomes:
    complaints = {check: outcomes.get(check, "never reached") for check in passing_natively}
    return {check: complaint for check, complaint in complaints.items() if complaint}


def report(
    baseline: Baseline, backend: str, checks: Sequence[Check], failed: Mapping[Check, str]
) -> bool:
    """Print the total, the causes and each change. Returns whether the run is good."""
    share = 1 - len(failed) / len(checks)
    click.echo(f"{backend}: {len(checks) - len(failed)} of {len(checks)} pass ({share:.1%}).")
    causes = Counter(baseline[check] for check in failed if baseline.get(check))
    for cause, count in causes.most_common():
        click.echo(f"{backend}: {count} known: {cause}")
    unexplained = [check for check in failed if not baseline.get(check)]
    for check in unexplained:
        click.echo(f"{backend}: fails: {check}: {shortened(failed[check])}")
    for check in (check for check in checks if check in baseline and check not in failed):
        click.echo(f"{backend}: newly passes: {check}")
    if share < LEAST_SHARE_PASSING:
        click.echo(f"{backend}: that is under {LEAST_SHARE_PASSING:.0%}.")
    return share >= LEAST_SHARE_PASSING and not unexplained


def shortened(complaint: str) -> str:
    """Without most of the suite's random names, which reach 4,096 bytes."""
    names_cut = re.sub(r"(?:pjdfstest_)?([0-9a-f]{4})[0-9a-f]{28,}", r"\1", complaint)
    return re.sub(r"(/[0-9a-f]{4}){8,}", "/...", names_cut)


@click.command()
@click.argument("tree", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--backend", "backends", multiple=True, default=["sim", "strict"])
@click.option("--tests", "pattern", default="", help="Only those that match this expression.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Tests to run at once.")
@click.option("--update-baseline", is_flag=True, help="Record the failures, keeping the causes.")
def main(
    tree: Path, backends: Sequence[str], pattern: str, jobs: int, update_baseline: bool
) -> None:
    """Fail if under 98% of the checks that pass natively pass on an encrypted directory.

    Also fail if a check fails for which corpus/pjdfstest_baseline.csv gives no cause.
    """
    if os.getuid() != 0:
        raise click.UsageError("the tests change owners and ids; run this with sudo")
    baseline = read_baseline(BASELINE)
    tests = choose_tests(tree, pattern)
    with tempfile.TemporaryDirectory(prefix="pjdfstest-") as folder:
        Path(folder).chmod(0o755)
        # Names of one length, since some tests fill a path to its limit.
        native, images = Bench(Path(folder, "native"), jobs), Bench(Path(folder, "images"), jobs)
        native.set_up(tree.resolve(), as_images=False)
        outcomes = native.run(tests, "native")
        checks = [check for check, complaint in outcomes.items() if not complaint]
        if not checks:
            raise click.UsageError("no check passes natively; widen --tests")
        tests = sorted({check.test for check in checks})
        click.echo(
            f"{len(checks)} of {len(outcomes)} checks, in {len(tests)} tests, pass natively."
        )
        images.set_up(tree.resolve(), as_images=True)
        good, failed_anywhere = True, set[Check]()
        for backend in backends:
            failed = failures(checks, images.run(tests, backend))
            good &= report(baseline, backend, checks, failed)
            failed_anywhere |= failed.keys()
    if update_baseline:
        still_failing = (baseline.keys() - set(checks)) | failed_anywhere
        write_baseline(BASELINE, {check: baseline.get(check, "") for check in still_failing})
    sys.exit(0 if good else 1)


if __name__ == "__main__":
    main()
