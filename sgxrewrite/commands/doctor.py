from __future__ import annotations

import dataclasses

import click

from sgxrewrite.commands import json_option, print_json
from sgxrewrite.conformance import SelfTestReport, self_test
from sgxrewrite.diagnosis import Diagnosis, doctor


@click.command()
@click.option("--self-test", "runs_cases", is_flag=True, help="Also run a short conformance set.")
@click.option(
    "--backend",
    type=click.Choice(["hw", "sim", "strict"]),
    help="For the self-test; else the best.",
)
@json_option
def command(runs_cases: bool, backend: str | None, as_json: bool) -> None:
    """Check whether this machine can run enclaves.

    The status is 1 if it cannot; with --self-test, only if a case fails.
    """
    if backend and not runs_cases:
        raise click.UsageError("--backend goes with --self-test")
    result = self_test(backend) if runs_cases else doctor()
    if as_json:
        print_json(dataclasses.asdict(result))
    elif isinstance(result, Diagnosis):
        _print_diagnosis(result)
    else:
        _print_report(result)
    if not (result.hardware_is_usable if isinstance(result, Diagnosis) else result.passed):
        raise SystemExit(1)


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    for check in diagnosis.checks:
        click.echo(f"{check.status:8} {check.name:14} {check.finding}")
        if check.remedy:
            click.echo(f"{'':23} remedy: {check.remedy}")
    if not diagnosis.hardware_is_usable:
        click.echo("\nThis machine cannot run enclaves. Simulation protects nothing.")
    elif diagnosis.needs_sgx1:
        click.echo("\nThis machine can run enclaves that are built with --sgx1.")
    else:
        click.echo("\nThis machine can run enclaves.")


def _print_report(report: SelfTestReport) -> None:
    _print_diagnosis(report.diagnosis)
    where = "SGX hardware" if report.backend == "hw" else f"the software model ({report.backend})"
    click.echo(f"\nSelf-test of sgxrewrite {report.version}, SGX{2 - report.sgx1}, on {where}:")
    for case in report.cases:
        exits = "" if case.exits is None else f" ({case.exits} exits)"
        click.echo(f"{case.status:8} {case.name:14} {case.subject}{exits}")
        if case.detail:
            click.echo(f"{'':23} {case.detail}")
    failed = sum(case.status == "failed" for case in report.cases)
    click.echo(f"\n{failed} of {len(report.cases)} cases failed.")
    if report.backend == "hw":
        click.echo("Please send this report to the project, whatever it says.")
