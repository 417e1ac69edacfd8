"""The Linux Test Project's syscall cases, compared with the native run and with a baseline.

Give it a tree in which `make -C testcases/kernel/syscalls` has run: `python -m corpus.ltp TREE`.
It must be started as root. The cases are root only in namespaces of their own.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from corpus.images import build_image
from corpus.ltp_baseline import (
    BASELINE,
    Baseline,
    Change,
    Result,
    changes,
    read_baseline,
    recorded,
    unexplained,
    updated,
    write_baseline,
)
from corpus.processes import StalledError, session, wait
from corpus.workload import SYSTEM_PATH

# Cases that change the machine: its clock, mounts, swap, modules, names, keys or settings.
CHANGING_NAMES = re.compile(
    r"acct|adjtimex|clock_adjtime|clock_settime|leapsec|settimeofday|stime|.*mount|fs(open|config|pick)"
    r"|open_tree|pivot_root|swap|.*_module|reboot|set(host|domain)name|syslog|sysctl|quotactl|vhangup"
    r"|io(perm|pl)|ioctl_(loop|sg)|.*_key|keyctl|bpf|fanotify|perf_event|mbind|m(ove|igrate)_pages"
)
CHANGING_SOURCE = re.compile(
    r"needs_(device|rofs|devfs|overlay|hugetlbfs|cgroup|drivers)|(mount|format)_device|hugepages"
    r"|all_filesystems|save_restore|restore_wallclock|tst_acquire_device|SAFE_MOUNT|useradd"
    r"|PRINTF\w*\(\"/(proc/)?sys"
)
# Cases that race the kernel for minutes, or use up its memory or its processes.
STRESS_SOURCE = re.compile(r"tst_fzsync|min_mem_avail|\.(min_|max_)?runtime\s*=\s*\d{2,}")
# A namespace's root cannot lower its OOM score. Every case warns of that, and so exits with 4.
ROUTINE_LINE = re.compile(r"TPASS|TINFO|Can't adjust score|^(Summary:|[a-z]+ +\d+|)$")
HELPERS = (
    "sh",
    "cat",
    "cp",
    "gzip",
    "ip",
    "ls",
    "mkdir",
    "rm",
    "systemd-detect-virt",
    "true",
    "zcat",
)
LAUNCHER = Path("/usr/bin/env")
FIRST_UNUSED_ID = 1_000_000
NATIVE_TIME_LIMIT = 15
IMAGE_TIME_LIMIT = 120
LEAST_SHARE_PASSING = 0.96
ISOLATION = (
    *("unshare", "--net", "--ipc", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up; mount -t tmpfs none /dev/shm; "$@"; exit $?', "sh"),
)


@dataclass(frozen=True)
class Verdict:
    passed: bool
    output: str


def is_left_out(name: str, program: Path) -> bool:
    source = program.with_name(re.sub(r"_(16|64)$", "", program.name) + ".c")
    if CHANGING_NAMES.match(name) or not source.exists():
        return True
    text = source.read_text(errors="replace")
    return bool(CHANGING_SOURCE.search(text) or STRESS_SOURCE.search(text))


def stage(tree: Path, folder: Path) -> dict[str, list[str]]:
    """Copy the programs into one folder, and return the command of each case that may run."""
    built = (tree / "testcases/kernel/syscalls").rglob("*")
    programs = {path.name: path for path in built if path.is_file() and os.access(path, os.X_OK)}
    text = (tree / "runtest/syscalls").read_text()
    lines = (line.partition("#")[0].split() for line in text.splitlines())
    listed = {words[0]: words[1:] for words in lines if words[1:] and words[1] in programs}
    cases = {
        name: command
        for name, command in listed.items()
        if not is_left_out(name, programs[command[0]])
    }
    unwanted = {each[0] for each in listed.values()} - {each[0] for each in cases.values()}
    if not folder.exists():
        folder.mkdir(parents=True)
        copies = [shutil.copy(programs[name], folder) for name in programs.keys() - unwanted]
        subprocess.run(["strip", *copies], stderr=subprocess.DEVNULL, check=False)
    click.echo(f"{len(listed)} cases are built; {len(listed) - len(cases)} are left out.")
    return cases


@contextlib.contextmanager
def user_namespace() -> Iterator[list[str]]:
    """Yields the command that enters it. Its root is an id that owns nothing on the machine."""
    holder = ["unshare", "--user", "sh", "-c", "echo; read line"]
    with session(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{name}").write_text(f"0 {FIRST_UNUSED_ID} 65536")
        yield ["nsenter", "--user", f"--target={process.pid}"]


@dataclass(frozen=True)
class Bench:
    programs: Path
    cases: dict[str, list[str]]
    enter: list[str]
    jobs: int

    def run_case(self, name: str, launcher: Path, backend: str) -> Verdict:
        with tempfile.TemporaryDirectory(prefix="ltp-") as scratch, tempfile.TemporaryFile() as log:
            os.chown(scratch, FIRST_UNUSED_ID, FIRST_UNUSED_ID)
            Path(scratch).chmod(0o1777)
            environment = {
                "PATH": f"{self.programs}:{SYSTEM_PATH}:/usr/sbin",
                "TMPDIR": scratch,
                "LTP_TIMEOUT_MUL": "4",
                "LTP_COLORIZE_OUTPUT": "0",
                "SGXREWRITE_BACKEND": backend,
            }
            command = [*self.enter, *ISOLATION, str(launcher), *self.cases[name]]
            limit = NATIVE_TIME_LIMIT if backend == "native" else IMAGE_TIME_LIMIT
            with session(
                command, cwd=self.programs, env=environment, stdout=log, stderr=log
            ) as case:
                try:
                    ending = f"status {wait(case, limit)}"
                except StalledError as error:
                    ending = str(error)
            log.seek(0)
            output = log.read(1 << 20).decode(errors="replace")
        lines = [line for line in output.splitlines() if not ROUTINE_LINE.search(line)]
        passed = ending in ("status 0", "status 4") and "TPASS" in output
        return Verdict(passed and "TWARN" not in "".join(lines), "\n".join([*lines[:8], ending]))

    def run(self, names: Sequence[str], launcher: Path, backend: str) -> dict[str, Verdict]:
        def run_and_tell(name: str) -> Verdict:
            verdict = self.run_case(name, launcher, backend)
            if not verdict.passed and backend != "native":
                click.echo(f"{backend} {name}\n    " + verdict.output.replace("\n", "\n    "))
            return verdict

        with ThreadPoolExecutor(self.jobs) as pool:
            return dict(zip(names, pool.map(run_and_tell, names), strict=True))

    def passing_natively(self, names: Sequence[str], remembered: Path) -> list[str]:
        passed = json.loads(remembered.read_text()) if remembered.exists() else {}
        verdicts = self.run([name for name in names if name not in passed], LAUNCHER, "native")
        passed |= {name: verdict.passed for name, verdict in verdicts.items()}
        remembered.write_text(json.dumps(passed))
        return [name for name in names if passed[name]]


def settled_results(
    bench: Bench, names: Sequence[str], image: Path, backend: str, baseline: Baseline, retries: int
) -> dict[str, bool]:
    """Whether each case passes. Load or another kernel must not be taken for a regression."""
    passed = {name: each.passed for name, each in bench.run(names, image, backend).items()}
    regressed = [
        name for kind, name in changes(baseline, backend, passed) if kind is Change.REGRESSED
    ]
    for name in regressed:
        if any(bench.run_case(name, image, backend).passed for _ in range(retries)):
            click.echo(f"{backend}: passed on a retry: {name}")
            passed[name] = True
        elif not any(bench.run_case(name, LAUNCHER, "native").passed for _ in range(1 + retries)):
            click.echo(f"{backend}: not counted, as it fails natively here: {name}")
            del passed[name]
    return passed


def report(baseline: Baseline, backend: str, passed: dict[str, bool]) -> bool:
    """Print the total and each change. Returns whether the run is good."""
    count = sum(passed.values())
    click.echo(f"{backend}: {count} of {len(passed)} pass.")
    found = list(changes(baseline, backend, passed))
    for kind, name in found:
        click.echo(f"{backend}: {kind}: {name}")
    if count < LEAST_SHARE_PASSING * len(passed):
        click.echo(f"{backend}: that is under {LEAST_SHARE_PASSING:.0%}.")
        return False
    return all(kind is not Change.REGRESSED for kind, _ in found)


@click.command()
@click.argument("tree", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--backend", "backends", multiple=True, default=["sim", "strict"])
@click.option("--cases", "pattern", default="", help="Only those that match this expression.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Cases to run at once.")
@click.option(
    "--retries",
    default=2,
    type=click.IntRange(0),
    show_default=True,
    help="How often to rerun, alone, a case that seems to have regressed.",
)
@click.option("--skip-known-failures", is_flag=True, help="Leave out what the baseline says fails.")
@click.option("--update-baseline", is_flag=True, help="Record the results, keeping the reasons.")
def main(
    tree: Path,
    backends: Sequence[str],
    pattern: str,
    jobs: int,
    retries: int,
    skip_known_failures: bool,
    update_baseline: bool,
) -> None:
    """Fail if a case has regressed, or under 96% of those that pass natively pass in an image.

    The baseline is corpus/ltp_baseline.csv; its cases need no native run. The programs and the
    native results of other cases are kept in TREE/sgxrewrite, which all users must reach.
    """
    if os.getuid() != 0:
        raise click.UsageError("only root can give the cases a range of ids; run this with sudo")
    baseline = read_baseline(BASELINE)
    work = tree.resolve() / "sgxrewrite"
    cases = stage(tree, work / "bin")
    chosen = [name for name in cases if re.search(pattern, name)]
    if not chosen:
        raise click.UsageError("no case to run; build the tree, or widen --cases")
    for name in (name for name in baseline if name not in cases and re.search(pattern, name)):
        click.echo(f"In the baseline, but not built or left out: {name}")
    results = {}
    with user_namespace() as enter, tempfile.TemporaryDirectory(dir=work) as folder:
        Path(folder).chmod(0o755)
        bench = Bench(work / "bin", cases, enter, jobs)
        unknown = [name for name in chosen if name not in baseline]
        names = [name for name in chosen if name in baseline]
        names += bench.passing_natively(unknown, work / "native-results.json")
        click.echo(f"{len(names)} pass natively.")
        helpers = filter(None, map(shutil.which, HELPERS))
        image = build_image(LAUNCHER, Path(folder, "env.sgx"), [str(bench.programs), *helpers])
        for backend in backends:
            failing = {name for name in names if recorded(baseline, name, backend) is Result.FAIL}
            wanted = [name for name in names if not (skip_known_failures and name in failing)]
            results[backend] = settled_results(bench, wanted, image, backend, baseline, retries)
    good = [report(baseline, backend, passed) for backend, passed in results.items()]
    if update_baseline:
        for backend, passed in results.items():
            baseline = updated(baseline, backend, passed)
        write_baseline(BASELINE, baseline)
        for name in unexplained(baseline):
            click.echo(f"Needs a reason in {BASELINE.name}: {name}")
    sys.exit(0 if all(good) else 1)


if __name__ == "__main__":
    main()
