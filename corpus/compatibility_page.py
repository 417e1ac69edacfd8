"""The results in docs/reference/compatibility.md."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from corpus.pages import markdown_table, replace_generated
from corpus.runner import SHUFFLE_REFUSAL, Result
from corpus.suites import load_suites
from corpus.workload import TIERS, load_workloads

Report = list[dict[str, Any]]
UNKNOWN = "Not yet explained."


def update_compatibility_page(workloads: Report, suites: Report | None = None) -> None:
    results = [Result(**result) for result in workloads]
    replace_generated("compatibility.md", _programs(results))
    if suites is not None:
        replace_generated("compatibility.md", _suites(suites), marker="suites")


def update_learned_results(report: Report) -> None:
    workloads = {workload.name: workload for workload in load_workloads()}
    results = [Result(**result) for result in report if result["verdict"] != "invalid"]
    totals = []
    for backend in dict.fromkeys(result.backend for result in results):
        verdicts = [each.verdict for each in results if each.backend == backend]
        totals.append((f"`{backend}`", _share(verdicts.count("same"), len(verdicts))))
    reasons: dict[str, set[str]] = {}
    for workload in (workloads[each.workload] for each in results if each.verdict != "same"):
        reason = workload.learned_difference or workload.known_difference or UNKNOWN
        reasons.setdefault(reason, set()).add(f"`{workload.name}`")
    failures = ((", ".join(sorted(names)), reason) for reason, names in reasons.items())
    tables = [
        markdown_table(("Backend", "Workloads that match"), totals),
        markdown_table(("Workloads that differ", "Reason"), failures),
    ]
    replace_generated("compatibility.md", tables, marker="learned")


def update_shuffled_results(report: Report) -> None:
    workloads = {workload.name: workload for workload in load_workloads()}
    results = [Result(**result) for result in report if result["verdict"] != "invalid"]
    totals = []
    for backend in dict.fromkeys(result.backend for result in results):
        ran = [each for each in results if each.backend == backend]
        verdicts = Counter(each.verdict for each in ran)
        moved = sum(each.verdict == "same" and each.counters["shuffles"] > 0 for each in ran)
        counts = (len(ran), verdicts["same"], moved, verdicts["refused"], verdicts["different"])
        totals.append((f"`{backend}`", *counts))
    heading = ("Backend", "Workloads", "Match", "Of those, moved again", "Refused", "Differ")
    tables = [markdown_table(heading, totals)]
    for verdict, title in (
        ("refused", "Refused by `build`"),
        ("different", "Workloads that differ"),
    ):
        reasons: dict[str, set[str]] = {}
        for result in (each for each in results if each.verdict == verdict):
            if verdict == "refused" and (refusal := SHUFFLE_REFUSAL.search(result.details[0])):
                reason = f"{refusal[1][0].upper()}{refusal[1][1:].strip()}."
            else:
                reason = workloads[result.workload].known_difference or UNKNOWN
            reasons.setdefault(reason, set()).add(f"`{result.workload}`")
        if rows := [(", ".join(sorted(names)), reason) for reason, names in reasons.items()]:
            tables.append(markdown_table((title, "Reason"), rows))
    replace_generated("compatibility.md", tables, marker="shuffled")


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.1%})"


def _programs(results: list[Result]) -> Iterator[str]:
    workloads = {workload.name: workload for workload in load_workloads()}
    yield "## Programs"
    totals = []
    for backend in dict.fromkeys(result.backend for result in results):
        ran = [each for each in results if each.backend == backend and each.verdict != "invalid"]
        programs = {each.program for each in ran}
        matching = programs - {each.program for each in ran if each.verdict != "same"}
        totals.append((f"`{backend}`", len(ran), _share(len(matching), len(programs))))
    yield markdown_table(("Backend", "Workloads", "Distinct programs that match"), totals)

    failed: dict[str, list[Result]] = {}
    for result in (result for result in results if result.verdict != "same"):
        failed.setdefault(result.workload, []).append(result)
    failures = [
        (
            name,
            ", ".join(result.backend for result in group),
            "No usable native run."
            if group[0].verdict == "invalid"
            else workloads[name].known_difference or UNKNOWN,
        )
        for name, group in failed.items()
    ]
    if failures:
        yield markdown_table(("Workload that differs", "Backends", "Reason"), failures)
    passed = {result.workload for result in results} - failed.keys()
    for tier in TIERS:
        names = sorted((name for name in passed if workloads[name].tier == tier), key=str.lower)
        listing = ", ".join(f"`{name}`" for name in names)
        yield textwrap.fill(f"Matching in the {tier} tier: {listing}.", 100, break_on_hyphens=False)


def _suites(results: Report) -> Iterator[str]:
    suites = {suite.name: suite for suite in load_suites()}
    backends = list(dict.fromkeys(result["backend"] for result in results))
    shares: dict[str, dict[str, str]] = {}
    reasons: dict[tuple[str, str], set[str]] = {}
    for result in results:
        name, total = result["suite"], result["passing_natively"]
        share = _share(total - len(result["different"]), total)
        shares.setdefault(name, {})[result["backend"]] = share
        for case in result["different"]:
            reasons.setdefault((name, suites[name].reason_for(case) or UNKNOWN), set()).add(case)
    yield "## Outside suites"
    yield markdown_table(
        ("Suite", *(f"`{backend}`" for backend in backends)),
        ([name, *(row.get(each, "not run") for each in backends)] for name, row in shares.items()),
    )
    yield markdown_table(
        ("Suite", "Cases that differ", "Reason"),
        ((name, ", ".join(sorted(cases)), reason) for (name, reason), cases in reasons.items()),
    )
