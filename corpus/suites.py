"""Go's and CPython's own tests, and stress-ng, compared case by case with the native run."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from corpus.confinement import confined
from corpus.images import build_image, cache_folder, simulator_settings
from corpus.processes import StalledError, session, wait
from corpus.stage import NOBODY
from corpus.stress import STRESS_NG, run_stressor
from corpus.workload import FOLDER, SYSTEM_PATH

SILENCE_LIMIT = 60  # seconds without output, after which the running case counts as hung
PYTHON = Path("/usr/bin/python3")
EVENT = re.compile(r"^(?:=== (RUN|CONT) +|--- (PASS|FAIL|SKIP): )([^\s/]+)", re.MULTILINE)


@dataclass(frozen=True)
class Suite:
    name: str
    include: Sequence[str]
    go_package: str = ""
    python_module: str = ""
    left_out: Sequence[str] = ()
    reasons: Mapping[str, str] = field(default_factory=dict)
    stressors: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)  # for single stressors

    def reason_for(self, case: str) -> str:
        return next((why for glob, why in self.reasons.items() if fnmatch(case, glob)), "")


@dataclass
class CaseResult:
    verdict: str  # PASS, FAIL, SKIP, or DIED when the process ended or hung in it
    output: str = ""


@dataclass
class SuiteResult:
    suite: str
    backend: str
    passing_natively: int
    different: dict[str, CaseResult]


def load_suites() -> list[Suite]:
    document = tomllib.loads((FOLDER / "suites.toml").read_text())
    include = document.pop("include")
    return [Suite(name, **{"include": include, **table}) for name, table in document.items()]


def _go(*arguments: str) -> str:
    return subprocess.check_output(["go", *arguments], text=True).strip()


class Bench:
    """A suite's program, made ready in a scratch folder."""

    def __init__(self, suite: Suite, folder: Path) -> None:
        self.suite = suite
        self.folder = folder
        self.scratch = folder / "tmp"
        self.scratch.mkdir()
        folder.chmod(0o755)
        if os.getuid() == 0:
            os.chown(self.scratch, NOBODY, NOBODY)
        if suite.go_package:
            self.program = folder / f"{suite.name}.test"
            _go("test", "-c", "-o", str(self.program), suite.go_package)
            self.arguments: list[str] = []
            self.directory = Path(_go("env", "GOROOT"), "src", suite.go_package)
        elif suite.stressors:
            self.program = STRESS_NG
        else:
            self.program = PYTHON
            driver = shutil.copy(FOLDER / "sources/unittest_cases.py", folder)
            self.arguments = [str(driver), suite.python_module]
            self.directory = self.scratch

    def environment(self, backend: str) -> dict[str, str]:
        return {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.scratch),
            "TMPDIR": str(self.scratch),
            "LANG": "C.UTF-8",
            "PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"),
            "SGXREWRITE_BACKEND": backend,
            **simulator_settings(),
            # Makes Go skip the cases that compile a new program, which no image has measured.
            "GO_GCFLAGS": "-dwarf=false",
        }

    def launch(self, executable: Path, backend: str, *arguments: str) -> str:
        """Everything printed until the process ends or falls silent."""
        environment = self.environment(backend)
        command = confined([str(executable), *self.arguments, *arguments])
        log = self.folder / "log"
        with (
            log.open("wb") as output,
            session(
                command, cwd=self.directory, env=environment, stdout=output, stderr=output
            ) as process,
        ):
            size = -1
            while process.returncode is None and size != (size := log.stat().st_size):
                try:
                    wait(process, SILENCE_LIMIT)
                except StalledError:
                    continue
        return log.read_text(errors="replace")

    def list_cases(self) -> list[str]:
        names = self.launch(self.program, "native", "-test.list", ".").split()
        return [name for name in names if not name.startswith("Benchmark")]

    def run(self, executable: Path, backend: str, cases: Sequence[str]) -> dict[str, CaseResult]:
        """When a case takes the process with it, start again with those that are left."""
        results: dict[str, CaseResult] = {}
        while left := [case for case in cases if case not in results]:
            pattern = f"^({'|'.join(map(re.escape, left))})$"
            flags = ("-test.run", pattern, "-test.v", "-test.short", "-test.parallel=1")
            output = self.launch(executable, backend, *flags)
            found = parse_results(output, set(left))
            results |= found or dict.fromkeys(left, CaseResult("DIED", output[-2000:]))
        return results


class StressBench(Bench):
    """Each stressor is a case, with a process of its own."""

    def list_cases(self) -> list[str]:
        return list(self.suite.stressors)

    def run(self, executable: Path, backend: str, cases: Sequence[str]) -> dict[str, CaseResult]:
        results = {}
        for case in cases:
            options = self.suite.options.get(case, "").split()
            environment = self.environment(backend)
            verdict, output = run_stressor(executable, case, options, self.scratch, environment)
            results[case] = CaseResult(verdict, "" if verdict == "PASS" else output[:4000])
        return results


def parse_results(output: str, wanted: set[str]) -> dict[str, CaseResult]:
    results: dict[str, CaseResult] = {}
    starts: dict[str, int] = {}
    running = None
    for event in EVENT.finditer(output):
        started, verdict, case = event.groups()
        if case in wanted and started:
            running, starts[case] = case, event.start()
        elif case in starts:
            text = "" if verdict == "PASS" else output[starts[case] : event.end() + 500]
            results[case] = CaseResult(verdict, text[:2000])
    if running and running not in results:
        results[running] = CaseResult("DIED", output[starts[running] :][:2000])
    return results


def _passing_natively(suite: Suite, bench: Bench) -> list[str]:
    """Remembered for as long as the program and the kernel stay the same."""
    if not bench.program.exists():
        raise SystemExit(f"{suite.name} needs {bench.program}; install its Debian package")
    choice = (suite.left_out, suite.stressors, suite.options)
    identity = repr((choice, os.uname().release)).encode() + bench.program.read_bytes()
    cached = cache_folder() / f"{suite.name}-{hashlib.sha256(identity).hexdigest()[:16]}.json"
    if not cached.exists():
        listed = bench.list_cases()
        cases = [case for case in listed if not any(fnmatch(case, glob) for glob in suite.left_out)]
        results = bench.run(bench.program, "native", cases)
        passing = [case for case in cases if results[case].verdict == "PASS"]
        if not passing:
            raise StalledError(f"{suite.name}: no case passes natively: {' '.join(listed)[:500]}")
        cached.write_text(json.dumps(passing))
    return list(json.loads(cached.read_text()))


def run_suite(suite: Suite, backends: Sequence[str], pattern: str = "") -> Iterator[SuiteResult]:
    with tempfile.TemporaryDirectory(prefix="suite-") as folder:
        bench = (StressBench if suite.stressors else Bench)(suite, Path(folder))
        cases = [case for case in _passing_natively(suite, bench) if re.search(pattern, case)]
        for backend in backends:
            executable = bench.program if backend == "native" else bench.folder / "image.sgx"
            if not executable.exists():
                build_image(bench.program, executable, suite.include)
            results = bench.run(executable, backend, cases)
            different = {case: each for case, each in results.items() if each.verdict != "PASS"}
            yield SuiteResult(suite.name, backend, len(cases), different)
