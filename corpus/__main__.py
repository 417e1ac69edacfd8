"""The command line: python -m corpus."""

from __future__ import annotations

import json
import subprocess
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import click

from corpus.runner import Result, run_workload
from corpus.workload import TIERS, Workload, load_workloads, missing_packages

tier_option = click.option(
    "--tier", "tiers", multiple=True, type=click.Choice([*TIERS, "all"]), help="Default: quick."
)
json_option = click.option(
    "--json", "report", type=click.Path(path_type=Path), help="Write the results here."
)


@click.group()
def main() -> None:
    """Compare real programs with their images."""


def select(names: Sequence[str], tiers: Sequence[str]) -> list[Workload]:
    workloads = load_workloads()
    if unknown := set(names) - {workload.name for workload in workloads}:
        raise click.UsageError(f"no workload is called {', '.join(sorted(unknown))}")
    tiers = TIERS if "all" in tiers else tiers or (() if names else ("quick",))
    return [workload for workload in workloads if workload.name in names or workload.tier in tiers]


@main.command()
@tier_option
@click.option("--install", is_flag=True, help="Install them with apt-get.")
def packages(tiers: Sequence[str], install: bool) -> None:
    """Name the Debian packages that a tier needs and this machine lacks."""
    missing = missing_packages(select((), tiers))
    click.echo(" ".join(missing))
    if install and missing:
        command = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
        raise SystemExit(subprocess.call(command))


@main.command()
@click.argument("names", nargs=-1)
@tier_option
@click.option(
    "--backend",
    "backends",
    multiple=True,
    default=["sim", "strict"],
    type=click.Choice(["native", "sim", "strict", "hw"]),
    help="Default: sim and strict. native checks that workloads are repeatable.",
)
@click.option("--sgx1", is_flag=True, help="Build the images for SGX1.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Workloads to run at once.")
@json_option
def run(
    names: Sequence[str],
    tiers: Sequence[str],
    backends: Sequence[str],
    sgx1: bool,
    jobs: int,
    report: Path | None,
) -> None:
    """Run workloads natively and as images; fail on any difference without a known reason."""
    workloads = select(names, tiers)
    if missing := missing_packages(workloads):
        click.echo(f"Missing packages: apt-get install {' '.join(missing)}", err=True)
    options = ["--sgx1"] if sgx1 else []
    results: list[Result] = []
    with ThreadPoolExecutor(jobs) as pool:
        for batch in pool.map(lambda each: run_workload(each, backends, options), workloads):
            results += batch
            for result in batch:
                heading = f"{result.verdict:9} {result.backend:6} {result.workload}"
                click.echo("\n    ".join([heading, *result.details]))
    verdicts = Counter(result.verdict for result in results)
    click.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    if report:
        document = {"version": 1, "results": [asdict(result) for result in results]}
        report.write_text(json.dumps(document, indent=1) + "\n")
    known = {workload.name for workload in workloads if workload.known_difference}
    if any(result.verdict != "same" and result.workload not in known for result in results):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
