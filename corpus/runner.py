"""Run a workload natively and as an image, and say what differs."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

from corpus.images import BuildError
from corpus.processes import StalledError
from corpus.stage import Observation, SetupError, Stage
from corpus.workload import Workload

# The group is the cause, without the object's name or the remedy.
SHUFFLE_REFUSAL = re.compile(
    r"^sgxrewrite: [^:]*: (?=.*shuffle)(?:cannot be shuffled: )?([^;(]+).*\Z", re.MULTILINE
)


@dataclass
class Result:
    workload: str
    program: str  # with symbolic links resolved, so that two names count once
    backend: str  # `native` compares two native runs, which shows that a workload is repeatable
    # same, different, refused when `build` will not shuffle the program, or invalid when the
    # native run gives nothing to compare with
    verdict: str
    details: list[str] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)


def run_workload(
    workload: Workload,
    backends: Sequence[str],
    build_options: Sequence[str] = (),
    learned: bool = False,
) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="corpus-") as folder:
        try:
            stage = Stage(workload, Path(folder))
            native = _observe_native(stage)
        except (SetupError, StalledError) as error:
            return [
                Result(workload.name, workload.program, backend, "invalid", [str(error)])
                for backend in backends
            ]
        return [_compare(stage, native, backend, build_options, learned) for backend in backends]


def with_program_shuffled(workload: Workload) -> Workload:
    """Its traps have no bound, since a return to a copy that has gone is one."""
    return replace(workload, shuffled=["$PROGRAM"], most_traps=None)


def _observe_native(stage: Stage) -> Observation:
    untouched = stage.files()
    native = stage.observe(stage.program, "native")
    if native.status != 0:
        output = (native.stdout[-200:] + native.stderr[-500:]).decode(errors="replace")
        raise SetupError(f"the native run ended with status {native.status}: {output}")
    if not (native.stdout or native.stderr) and native.files == untouched:
        raise SetupError("the native run prints nothing and writes nothing")
    if stage.workload.encrypted and not native.marked_files:
        raise SetupError(f"the native run leaves $MARKER in no file of {stage.workload.encrypted}")
    return native


def _compare(
    stage: Stage, native: Observation, backend: str, options: Sequence[str], learned: bool
) -> Result:
    workload = stage.workload
    program = str(stage.program.resolve()).replace(str(stage.work), ".")
    build = stage.build_learned if learned else stage.build
    try:
        executable = stage.program if backend == "native" else build(*options)
        other = stage.observe(executable, backend)
    except (BuildError, StalledError) as error:
        is_refusal = isinstance(error, BuildError) and SHUFFLE_REFUSAL.search(str(error))
        verdict = "refused" if is_refusal else "different"
        return Result(workload.name, program, backend, verdict, [str(error)])
    details = list(differences(native, other))
    if backend != "native" and not other.counters["processes"]:
        details.append("no enclave reported its counters")
    if backend != "native":
        details += [f"the host can read the marker in {name}" for name in other.marked_files[:3]]
    most_traps = None if "--sgx1" in options else workload.most_traps  # SGX1 traps rdtsc too
    if most_traps is not None and other.counters["traps"] > most_traps:
        details.append(f"{other.counters['traps']} traps, above {most_traps}")
    if backend != "native" and other.counters["shuffles"] < workload.least_shuffles:
        details.append(f"{other.counters['shuffles']} shuffles, below {workload.least_shuffles}")
    verdict = "different" if details else "same"
    return Result(workload.name, program, backend, verdict, details, dict(other.counters))


def differences(native: Observation, other: Observation) -> Iterator[str]:
    if other.status != native.status:
        yield f"status {other.status}, natively {native.status}"
    if other.server_status != native.server_status:
        yield f"server status {other.server_status}, natively {native.server_status}"
    yield from _first_different_line("stderr", native.stderr, other.stderr)
    yield from _first_different_line("stdout", native.stdout, other.stdout)
    names = sorted(native.files.keys() | other.files.keys())
    for name in [name for name in names if native.files.get(name) != other.files.get(name)][:3]:
        yield f"file {name}: {other.files.get(name)}, natively {native.files.get(name)}"


def _first_different_line(stream: str, native: bytes, other: bytes) -> Iterator[str]:
    pairs = zip_longest(native.splitlines(True), other.splitlines(True), fillvalue=b"")
    for number, (expected, found) in enumerate(pairs, 1):
        if expected != found:
            yield f"{stream} line {number}: {found[:300]!r}, natively {expected[:300]!r}"
            return
