"""Time each row of benchmarks.toml natively and as an image, in turn."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corpus.gramine import gramine_launcher
from corpus.images import BuildError
from corpus.processes import StalledError
from corpus.row_data import data_in_place
from corpus.stage import SetupError, Stage
from corpus.workload import FOLDER, SYSTEM_PATH, Workload, read_tables
from sgxrewrite.operations.costs.prices import ASSUMED, PRICED_COUNTERS, Prices

RowError = (BuildError, SetupError, StalledError)
SHOWN_COUNTERS = (*PRICED_COUNTERS, "narrowed_pages")
MOST_PAIRS_A_ROUND = 20
COUNTED_LENGTH = 6


@dataclass(frozen=True, kw_only=True)
class Row(Workload):
    title: str
    target: float | None = None  # the highest acceptable ratio to the baseline
    environment: Mapping[str, str] = field(default_factory=dict)
    baseline: Mapping[str, str] | None = None  # compare with the image under these settings
    native_only: bool = False  # the row times the tool, not an image
    unit: str = "nanoseconds"  # or bytes, for a row that measures space
    bytes_each: int = 0  # what one operation moves, so that the row has a speed
    least_speed: float | None = None  # the image's lowest acceptable bytes a second
    most_nanoseconds: float | None = None  # the target of a row that has no ratio
    most_modelled_nanoseconds: float | None = None  # for one operation, at the assumed prices
    protects: bool = False  # it shows what a protection costs, and has no peer
    warm_up: str = ""  # a script that waits until the server answers; neither timed nor counted
    gramine: Mapping[str, str] = field(default_factory=dict)  # keys of Gramine's manifest
    floor: Mapping[str, str] | None = None  # settings with which a native run makes both copies
    tuned: Mapping[str, str] | None = None  # settings of the native run, which count if faster
    proxy: str = ""  # of a library that `setup` has split; it takes the place of `program`
    margin: float = 0  # a row that shuffles goes on until its ratio is known to within this


@dataclass
class Measurement:
    name: str
    title: str
    target: float | None
    # Medians for one operation. The columns are baseline, image and gramine.
    nanoseconds: dict[str, float] = field(default_factory=dict)
    peak_kib: dict[str, float] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)  # medians of each round's ratio
    exits: float | None = None  # for one operation, with the process's start spread over them all
    traps: float | None = None
    failures: dict[str, str] = field(default_factory=dict)
    unit: str = "nanoseconds"
    sizes: dict[str, float] = field(default_factory=dict)  # in place of times, if that is bytes
    speeds: dict[str, float] = field(default_factory=dict)  # bytes a second
    least_speed: float | None = None
    most_nanoseconds: float | None = None
    protects: bool = False
    counts: dict[str, float] = field(default_factory=dict)  # of exits and pages, as `exits` is
    modelled_nanoseconds: float | None = None  # those counts at the prices of the cost model
    most_modelled_nanoseconds: float | None = None
    # The rest are of a row that shuffles. Its counts and modelled costs are for one shuffle.
    shuffle_interval_ms: int = 0
    margin: float | None = None  # of the ratio, with 95% confidence
    shuffles_a_second: float | None = None
    longest_pause_nanoseconds: float | None = None
    narrowing_nanoseconds: float | None = None  # a guess, which `modelled_nanoseconds` leaves out


@dataclass
class Sample:
    amount: float  # in the row's unit
    operations: float
    peak_kib: float = 0

    @property
    def each(self) -> float:
        return self.amount / self.operations


def load_rows() -> list[Row]:
    tables = read_tables(FOLDER / "benchmarks.toml")
    return [Row(tier="benchmarks", **table) for table in tables]


def describe_machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{model}, {os.cpu_count()} cores, {system}, Linux {platform.release().split('-')[0]}"


def measure_rows(
    rows: Sequence[Row], backend: str, rounds: int, prices: Prices = ASSUMED
) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as tools:
        stopwatch = ["gcc", "-O2", f"{FOLDER}/sources/stopwatch.c", "-o", f"{tools}/stopwatch"]
        subprocess.run(stopwatch, check=True)
        variables = {
            "PATH": f"{tools}:{SYSTEM_PATH}",
            "PYTHON": sys.executable,
            "CHECKOUT": str(FOLDER.parent),
            "SGXREWRITE_BACKEND": backend,
        }
        for row in rows:
            result = Measurement(
                row.name, row.title, row.target, unit=row.unit, least_speed=row.least_speed
            )
            result.most_nanoseconds, result.protects = row.most_nanoseconds, row.protects
            if prices == ASSUMED:
                result.most_modelled_nanoseconds = row.most_modelled_nanoseconds
            result.shuffle_interval_ms = row.shuffle_interval_ms if row.shuffled else 0
            measure = _measure_shuffling if row.shuffled else _measure
            with tempfile.TemporaryDirectory(dir=tools) as folder:
                Path(tools).chmod(0o755)  # servers drop their privileges
                try:
                    measure(row, Stage(row, Path(folder)), variables, rounds, result)
                except RowError as error:
                    result.failures["setup"] = str(error)
            if result.counts:
                result.modelled_nanoseconds = prices.total(result.counts)
            if result.counts and row.shuffled:
                result.narrowing_nanoseconds = result.counts["narrowed_pages"] * prices.narrowing
            yield result


def _columns(row: Row, stage: Stage) -> dict[str, tuple[Path, Mapping[str, str]]]:
    if row.native_only:
        return {"baseline": (stage.program, {})}
    if row.proxy:
        return {"baseline": (stage.program, {}), "image": (stage.work / row.proxy, row.environment)}
    image = stage.build()
    if row.baseline is not None:
        return {"baseline": (image, row.baseline), "image": (image, row.environment)}
    columns = {"baseline": (stage.program, {}), "image": (image, row.environment)}
    if row.floor is not None:
        columns["floor"] = (stage.program, row.floor)
    if row.tuned is not None:
        columns["tuned"] = (stage.program, row.tuned)
    if not row.protects and (launcher := gramine_launcher(stage, stage.program, row.gramine)):
        columns["gramine"] = (launcher, {})
    return columns


def _measure(
    row: Row, stage: Stage, variables: dict[str, str], rounds: int, result: Measurement
) -> None:
    columns = _columns(row, stage)
    common = stage.reset(**variables)
    stats = common["env"].pop("SGXREWRITE_STATS")
    samples: dict[str, list[Sample]] = {name: [] for name in columns}
    idle: Counter[str] = Counter()
    # The first round warms the caches and collects the counters. It is not timed.
    for extra in [{"SGXREWRITE_STATS": stats}, *[{}] * rounds]:
        for name in [name for name in columns if name not in result.failures]:
            executable, settings = columns[name]
            environment = {**common["env"], **settings, **(extra if name == "image" else {})}
            try:
                with data_in_place(stage, name, common):
                    options = {**common, "env": environment}
                    if row.warm_up and extra and name == "image":
                        idle = _idle_counters(row, stage, executable, options)
                    samples[name].append(_sample(row, stage, executable, options))
            except RowError as error:
                result.failures[name] = str(error)
    timed = {name: each[1:] for name, each in samples.items() if name not in result.failures}
    if (tuned := timed.pop("tuned", None)) and "baseline" in timed:
        timed["baseline"] = min(timed["baseline"], tuned, key=_median)
    for name, series in timed.items():
        medians = result.sizes if row.unit == "bytes" else result.nanoseconds
        medians[name] = _median(series)
        if row.bytes_each:
            result.speeds[name] = row.bytes_each * 1e9 / medians[name]
        result.peak_kib[name] = statistics.median(sample.peak_kib for sample in series)
        if name != "baseline" and "baseline" in timed:
            pairs = zip(series, timed["baseline"], strict=True)
            result.ratios[name] = statistics.median(one.each / other.each for one, other in pairs)
    if "image" in timed:
        counters, operations = stage.counters() - idle, samples["image"][0].operations
        result.exits, result.traps = counters["exits"] / operations, counters["traps"] / operations
        result.counts = {name: counters[name] / operations for name in SHOWN_COUNTERS}


def _median(series: Sequence[Sample]) -> float:
    return statistics.median(sample.each for sample in series)


def _measure_shuffling(
    row: Row, stage: Stage, variables: dict[str, str], rounds: int, result: Measurement
) -> None:
    """Against the same image unshuffled. `run` warms up, then works for $LENGTH times its span."""

    def alone(length: int) -> tuple[Sample, Counter[str]]:
        options = stage.reset(**variables, LENGTH=str(length))
        return _sample(row, stage, stage.build(), options), stage.counters()

    (_, warming), (long, whole) = alone(0), alone(COUNTED_LENGTH)
    shuffles = whole["shuffles"] - warming["shuffles"]
    if shuffles <= 0:
        raise SetupError("the code did not move once it was warm")
    result.counts = {name: (whole[name] - warming[name]) / shuffles for name in SHOWN_COUNTERS}
    result.shuffles_a_second = shuffles * 1e9 / long.amount
    pauses = [alone(1)[1]["longest_shuffle_nanoseconds"] for _ in range(rounds)]
    result.longest_pause_nanoseconds = statistics.median(pauses)

    # It runs half of the time, so twice the interval gives one shuffle for the same work.
    images = [stage.build_with_interval(0), stage.build_with_interval(2 * row.shuffle_interval_ms)]
    pairs: list[list[float]] = []
    while len(pairs) < rounds * MOST_PAIRS_A_ROUND:
        order = -1 if len(pairs) % 2 else 1  # so that starting first favours neither
        options = stage.reset(**variables, LENGTH="2")
        pairs.append(_share_a_processor(row, stage, images[::order], options)[::order])
        ratios = [image / baseline for baseline, image in pairs]
        result.ratios["image"], result.margin = statistics.median(ratios), margin_of_median(ratios)
        if result.margin is not None and result.margin <= row.margin:
            break
    times = map(statistics.median, zip(*pairs, strict=True))
    result.nanoseconds = dict(zip(("baseline", "image"), times, strict=True))


def _share_a_processor(
    row: Row, stage: Stage, images: Sequence[Path], options: dict[str, Any]
) -> list[float]:
    """The time of an operation in each. They run at once, so the machine's noise hits both."""
    first, second = (f"(PROGRAM={shlex.quote(str(each))}; {row.run})" for each in images)
    script = f"""taskset -pc {max(os.sched_getaffinity(0))} $$ > /dev/null
        {first} > first & {second} > second; wait $!; cat first second"""
    status, stdout, stderr = stage.run(images[0], options, script)
    if status != 0:
        raise SetupError(f"status {status}: {stderr[-300:].decode(errors='replace')}")
    return [Sample(*map(float, line.split())).each for line in stdout.splitlines()]


def margin_of_median(values: Sequence[float]) -> float | None:
    """Half of a range that holds the true median with 95% confidence, whatever the distribution.

    None if there are too few values for that.
    """
    count, ordered = len(values), sorted(values)
    chances = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    rank = sum(chance <= 0.025 for chance in chances)
    return (ordered[-rank] - ordered[rank - 1]) / 2 if rank else None


@contextlib.contextmanager
def _warm(row: Row, stage: Stage, executable: Path, options: dict[str, Any]) -> Iterator[None]:
    with stage.serving(executable, options):
        if row.warm_up:
            status, _, stderr = stage.run(executable, options, row.warm_up)
            if status != 0:
                raise StalledError(f"the warm-up failed: {stderr[-300:].decode(errors='replace')}")
        yield


def _idle_counters(
    row: Row, stage: Stage, executable: Path, options: dict[str, Any]
) -> Counter[str]:
    """What a server counts if it only starts, warms up and stops."""
    with _warm(row, stage, executable, options):
        pass
    counters = stage.counters()
    Path(options["env"]["SGXREWRITE_STATS"]).write_text("")
    return counters


def _sample(row: Row, stage: Stage, executable: Path, options: dict[str, Any]) -> Sample:
    with _warm(row, stage, executable, options):
        status, stdout, stderr = stage.run(executable, options)
    with contextlib.suppress(ValueError, IndexError, TypeError):
        sample = Sample(*map(float, stdout.splitlines()[-1].split()))
        if status == 0 and sample.operations > 0:
            return sample
    raise SetupError(f"status {status}: {(stdout[-200:] + stderr[-300:]).decode(errors='replace')}")
