"""The Linux Test Project's syscall cases, compared with the native run.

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
# Counted as failures without a run. When their exec is refused, each child goes on forking.
RUNAWAYS = ("execve05",)
LAUNCHER = Path("/usr/bin/env")
FIRST_UNUSED_ID = 1_000_000
NATIVE_TIME_LIMIT = 15
IMAGE_TIME_LIMIT = 120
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
    built = (tree / "testcases/kernel/syscalls").glob("*/*")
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
        if name in RUNAWAYS and backend != "native":
            return Verdict(False, "it executes a copy that is not measured")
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

    def passing_natively(self, remembered: Path) -> list[str]:
        if not remembered.exists():
            verdicts = self.run(list(self.cases), LAUNCHER, "native")
            remembered.write_text(json.dumps([name for name in verdicts if verdicts[name].passed]))
        return [name for name in json.loads(remembered.read_text()) if name in self.cases]


@click.command()
@click.argument("tree", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--backend", "backends", multiple=True, default=["sim", "strict"])
@click.option("--cases", "pattern", default="", help="Only those that match this expression.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Cases to run at once.")
def main(tree: Path, backends: Sequence[str], pattern: str, jobs: int) -> None:
    """Fail if under 90% of the cases that pass natively pass in an image.

    The programs and the native results are kept in TREE/sgxrewrite, which all users must reach.
    """
    if os.getuid() != 0:
        raise click.UsageError("only root can give the cases a range of ids; run this with sudo")
    work = tree.resolve() / "sgxrewrite"
    cases = stage(tree, work / "bin")
    enough = True
    with user_namespace() as enter, tempfile.TemporaryDirectory(dir=work) as folder:
        Path(folder).chmod(0o755)
        bench = Bench(work / "bin", cases, enter, jobs)
        names = [n for n in bench.passing_natively(work / "native.json") if re.search(pattern, n)]
        click.echo(f"{len(names)} pass natively.")
        helpers = filter(None, map(shutil.which, HELPERS))
        image = build_image(LAUNCHER, Path(folder, "env.sgx"), [str(bench.programs), *helpers])
        for backend in backends:
            passed = sum(each.passed for each in bench.run(names, image, backend).values())
            click.echo(f"{backend}: {passed} of {len(names)} pass.")
            enough &= passed >= 0.9 * len(names)
    sys.exit(0 if enough else 1)


if __name__ == "__main__":
    main()
