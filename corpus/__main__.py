"""The command line: python -m corpus."""

from __future__ import annotations

import json
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from corpus.benchmark import describe_machine, load_rows, measure_rows
from corpus.compatibility_page import (
    update_compatibility_page,
    update_learned_results,
    update_shuffled_results,
)
from corpus.headline import update_headline
from corpus.performance_page import TEXT_HEADING, model_note, text_line, update_performance_page
from corpus.pinned import missing_pins
from corpus.runner import Result, run_workload, with_program_shuffled
from corpus.suites import SuiteResult, load_suites, run_suite
from corpus.workload import TIERS, Workload, load_workloads, missing_packages
from sgxrewrite import SgxRewriteError
from sgxrewrite.operations.costs.prices import load_prices

tier_option = click.option(
    "--tier", "tiers", multiple=True, type=click.Choice([*TIERS, "all"]), help="Default: quick."
)
backend_option = click.option(
    "--backend",
    "backends",
    multiple=True,
    default=["sim", "strict"],
    type=click.Choice(["native", "sim", "strict", "hw"]),
    help="Default: sim and strict. native checks that workloads are repeatable.",
)
json_option = click.option(
    "--json", "report", type=click.Path(path_type=Path), help="Write the results here."
)


@click.group()
def main() -> None:
    """Compare real programs with their images."""


def write_report(path: Path | None, **contents: object) -> None:
    if path:
        path.write_text(json.dumps({"version": 1, **contents}, indent=1) + "\n")


def select(names: Sequence[str], tiers: Sequence[str]) -> list[Workload]:
    workloads = load_workloads()
    if unknown := set(names) - {workload.name for workload in workloads}:
        raise click.UsageError(f"no workload is called {', '.join(sorted(unknown))}")
    tiers = TIERS if "all" in tiers else tiers or (() if names else ("quick",))
    return [each for each in workloads if each.name in names or any(map(each.is_in, tiers))]


@main.command()
@click.argument("names", nargs=-1)
@tier_option
@click.option("--install", is_flag=True, help="Install them.")
@click.option("--benchmarks", is_flag=True, help="Those that the benchmarks need.")
def packages(names: Sequence[str], tiers: Sequence[str], install: bool, benchmarks: bool) -> None:
    """Name the Debian packages and pinned programs that workloads need and this machine lacks."""
    rows = load_rows() if benchmarks else []
    workloads = [*rows, *(select(names, tiers) if names or tiers or not rows else [])]
    missing, pins = missing_packages(workloads), missing_pins(workloads)
    click.echo(" ".join(missing))
    if pins:  # not on stdout, which a script may hand to apt-get
        click.echo(f"Pinned programs: {' '.join(map(str, pins))}", err=True)
    if not install:
        return
    command = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
    if missing and (status := subprocess.call(command)):
        raise SystemExit(status)
    for pin in pins:
        pin.install()


@main.command()
@click.argument("names", nargs=-1)
@tier_option
@backend_option
@click.option("--sgx1", is_flag=True, help="Use SGX1 images, on the model of an SGX1 processor.")
@click.option(
    "--learned", is_flag=True, help="Lock each image with a manifest that `learn` writes."
)
@click.option("--shuffled", is_flag=True, help="Shuffle each main program every 10 ms.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Workloads to run at once.")
@json_option
def run(
    names: Sequence[str],
    tiers: Sequence[str],
    backends: Sequence[str],
    sgx1: bool,
    learned: bool,
    shuffled: bool,
    jobs: int,
    report: Path | None,
) -> None:
    """Run workloads natively and as images; fail on any difference without a known reason."""
    if shuffled and (sgx1 or learned):
        raise click.UsageError("--shuffled goes with neither --sgx1 nor --learned")
    workloads = [each for each in select(names, tiers) if not (learned and each.manifest)]
    if sgx1 or learned or shuffled:
        workloads = [each for each in workloads if not each.shuffled]
    if shuffled:
        workloads = [with_program_shuffled(each) for each in workloads]
    if missing := missing_packages(workloads):
        click.echo(f"Missing packages: apt-get install {' '.join(missing)}", err=True)
    options = ["--sgx1"] if sgx1 else []
    if sgx1:
        os.environ.setdefault("SGXREWRITE_SIM_PROCESSOR", "sgx1")
    results: list[Result] = []
    run_one = partial(run_workload, backends=backends, build_options=options, learned=learned)
    # Learning happens in the runner's own process, and depends on its working directory.
    with (ProcessPoolExecutor if learned else ThreadPoolExecutor)(jobs) as pool:
        for batch in pool.map(run_one, workloads):
            results += batch
            for result in batch:
                heading = f"{result.verdict:9} {result.backend:6} {result.workload}"
                click.echo("\n    ".join([heading, *result.details]))
    verdicts = Counter(result.verdict for result in results)
    click.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    write_report(report, results=[asdict(result) for result in results])
    known = {
        it.name for it in workloads if it.known_difference or (learned and it.learned_difference)
    }
    accepted = ("same", "refused") if shuffled else ("same",)
    if any(result.verdict not in accepted and result.workload not in known for result in results):
        raise SystemExit(1)


@main.command()
@click.argument("names", nargs=-1, type=click.Choice([suite.name for suite in load_suites()]))
@backend_option
@click.option("--match", default="", metavar="REGEX", help="Run only these cases.")
@json_option
def suites(names: Sequence[str], backends: Sequence[str], match: str, report: Path | None) -> None:
    """Run Go's and CPython's tests and stress-ng; fail if a case differs without a known reason."""
    results: list[SuiteResult] = []
    unexplained = False
    for suite in (suite for suite in load_suites() if suite.name in names or not names):
        for result in run_suite(suite, backends, match):
            results.append(result)
            write_report(report, results=[asdict(each) for each in results])
            passed = result.passing_natively - len(result.different)
            click.echo(f"{suite.name} {result.backend}: {passed} of {result.passing_natively}")
            for case, outcome in result.different.items():
                unexplained |= not suite.reason_for(case)
                click.echo(f"    {outcome.verdict} {case}: {suite.reason_for(case) or '?'}")
    if unexplained:
        raise SystemExit(1)


@main.command()
@click.argument("names", nargs=-1, type=click.Choice([row.name for row in load_rows()]))
@click.option("--backend", default="sim", type=click.Choice(["sim", "hw"]), show_default=True)
@click.option("--rounds", default=5, type=click.IntRange(1), show_default=True)
@click.option("--prices", "prices_report", type=Path, help="From `doctor --self-test --json`.")
@json_option
def benchmark(
    names: Sequence[str], backend: str, rounds: int, prices_report: Path | None, report: Path | None
) -> None:
    """Time native runs, images and gramine-direct (if on PATH) in turn, and print the medians."""
    rows = [row for row in load_rows() if row.name in names or not names]
    if missing := missing_packages(rows):
        click.echo(f"Missing packages: apt-get install {' '.join(missing)}", err=True)
    try:
        prices = load_prices(prices_report)
    except SgxRewriteError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"{model_note(prices)}\n{TEXT_HEADING}")
    measurements = []
    for measurement in measure_rows(rows, backend, rounds, prices):
        measurements.append(measurement)
        click.echo(text_line(measurement))
    rows_as_json = [asdict(each) for each in measurements]
    write_report(
        report,
        machine=describe_machine(),
        backend=backend,
        rounds=rounds,
        rows=rows_as_json,
        prices=asdict(prices),
    )
    if any(each.failures.keys() - {"gramine"} for each in measurements):
        raise SystemExit(1)


@main.group()
def document() -> None:
    """Write a page of docs/ from JSON reports."""


REPORT = click.Path(exists=True, dir_okay=False, path_type=Path)


@document.command()
@click.argument("report", type=REPORT)
def performance(report: Path) -> None:
    """Update the figures and chart of docs/reference/performance.md, and the README's summary."""
    update_performance_page(json.loads(report.read_text()))
    update_headline()


@document.command()
@click.argument("workloads_report", type=REPORT)
@click.argument("suites_report", type=REPORT, required=False)
def compatibility(workloads_report: Path, suites_report: Path | None) -> None:
    """Update the results in docs/reference/compatibility.md."""
    paths = filter(None, (workloads_report, suites_report))
    reports = (json.loads(path.read_text())["results"] for path in paths)
    update_compatibility_page(*reports)


@document.command("learned")
@click.argument("report", type=REPORT)
def learned_results(report: Path) -> None:
    """Update the results of `run --learned` in docs/reference/compatibility.md."""
    update_learned_results(json.loads(report.read_text())["results"])


@document.command("shuffled")
@click.argument("report", type=REPORT)
def shuffled_results(report: Path) -> None:
    """Update the results of `run --shuffled` in docs/reference/compatibility.md."""
    update_shuffled_results(json.loads(report.read_text())["results"])


if __name__ == "__main__":
    main()
