"""Benchmark results as text, and as the tables and chart of docs/reference/performance.md."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence
from typing import Any

from corpus.benchmark import Measurement
from corpus.pages import DOCS, markdown_table, replace_generated
from sgxrewrite.operations.costs.prices import ASSUMED, PRICED_COUNTERS, Prices

HEADING = ("Native", "Image", "Target", "gramine-direct", "Exits", "Traps", "SGX (model)")
COUNT_HEADING = ("Exits", "Added pages", "Removed", "Measured", "Narrowed (no price)")
SHUFFLE_HEADING = ("Unshuffled", "Shuffled", "Target", "Shuffles a second", "Longest pause")
SHUFFLE_COST_HEADING = (
    *("Exits", "Added pages", "Removed", "Narrowed"),
    *("SGX (model)", "With narrowing", "That, for each second"),
)
AUDIT_PREFIX = "audit-"  # of the rows that have a part of the page to themselves
TEXT_LAYOUT = "{:12} {:>9} {:>8} {:>24} {:>14} {:>9} {:>9} {:>12}"
TEXT_HEADING = TEXT_LAYOUT.format("", *HEADING)

COLOURS = {"image": "#1f6feb", "gramine": "#c9a227"}
TICKS = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
LABEL_WIDTH, PLOT_WIDTH, ROW_HEIGHT, TOP = 380, 480, 24, 50


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.01 else f"{value:.0f}"


def _duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return "failed"
    power = min(3, int(math.log(max(1, nanoseconds), 1000)))
    return f"{_number(nanoseconds / 1000**power)} {('ns', 'µs', 'ms', 's')[power]}"


def model_note(prices: Prices) -> str:
    listed = ", ".join(
        f"{_duration(price)} for each of `{name}`" for name, price in prices.nanoseconds.items()
    )
    return f"SGX (model) is computed, not timed: {listed}. These prices are {prices.source}."


def _modelled(row: Measurement) -> str:
    cost = row.modelled_nanoseconds
    return "" if cost is None else _duration(cost) if cost >= 1 else "< 1 ns"


def _modelled_target(row: Measurement) -> str:
    cost, most = row.modelled_nanoseconds, row.most_modelled_nanoseconds or 0
    return _duration(most) + (" missed" if cost is None or cost > most else "")


def _count_cells(row: Measurement) -> list[str]:
    return [_number(row.counts.get(name)) for name in (*PRICED_COUNTERS, "narrowed_pages")]


def _cells(row: Measurement) -> list[str]:
    image, gramine = (
        "failed" if name in row.failures else _number(row.ratios.get(name)) for name in COLOURS
    )
    missed = row.target is not None and row.ratios.get("image", math.inf) > row.target
    target = _number(row.target) + (" missed" if missed else "")
    if "floor" in row.ratios:
        target += f" (floor {_number(row.ratios['floor'])})"
    if row.most_nanoseconds:
        missed = row.nanoseconds.get("baseline", math.inf) > row.most_nanoseconds
        target = _duration(row.most_nanoseconds) + (" missed" if missed else "")
    if row.unit == "bytes":
        native = _megabytes(row.sizes["baseline"] / 1024) if "baseline" in row.sizes else "failed"
        return [native, image, target, gramine, "", "", _modelled(row)]
    native = _duration(row.nanoseconds.get("baseline"))
    return [native, image, target, gramine, _number(row.exits), _number(row.traps), _modelled(row)]


def _megabytes(kibibytes: float) -> str:
    return f"{kibibytes * 1024 / 1e6:.1f} MB"


def _speed(bytes_a_second: float | None) -> str:
    return "" if bytes_a_second is None else f"{_number(bytes_a_second / 1e9)} GB/s"


def _speed_cells(row: Measurement) -> list[str]:
    missed = row.least_speed is not None and row.speeds.get("image", 0) < row.least_speed
    native, image = (_speed(row.speeds.get(name)) or "failed" for name in ("baseline", "image"))
    return [native, image, _speed(row.least_speed) + (" missed" if missed else "")]


def _shuffle_cells(row: Measurement) -> list[str]:
    ratio = row.ratios.get("image", math.inf)
    return [
        _duration(row.nanoseconds.get("baseline")),
        "failed" if row.failures else f"{ratio:.3f} ± {row.margin:.3f}",
        "" if row.target is None else f"{row.target}" + (" missed" if ratio > row.target else ""),
        _number(row.shuffles_a_second),
        _duration(row.longest_pause_nanoseconds),
    ]


def _shuffle_cost_cells(row: Measurement) -> list[str]:
    names = ("exits", "added_pages", "removed_pages", "narrowed_pages")
    whole = (row.modelled_nanoseconds or 0) + (row.narrowing_nanoseconds or 0)
    costs = [_modelled(row), _duration(whole), _duration(whole * (row.shuffles_a_second or 0))]
    return [*(f"{round(row.counts[name]):,}" for name in names), *costs]


def _shuffle_text(row: Measurement) -> str:
    if row.failures:
        return f"{row.name:12} failed: {'; '.join(row.failures.values())}"
    parts = [
        (SHUFFLE_HEADING, _shuffle_cells(row)),
        (SHUFFLE_COST_HEADING, _shuffle_cost_cells(row)),
    ]
    times, costs = (
        "; ".join(f"{name}: {cell}" for name, cell in zip(*part, strict=True) if cell)
        for part in parts
    )
    return f"{row.name:12} {times}\n    for one shuffle: {costs}"


def text_line(row: Measurement) -> str:
    if row.shuffle_interval_ms:
        return _shuffle_text(row)
    line = TEXT_LAYOUT.format(row.name, *_cells(row))
    peaks = [
        _megabytes(row.peak_kib[name]) for name in ("baseline", "image") if row.peak_kib.get(name)
    ]
    if row.speeds:
        native, image, target = _speed_cells(row)
        line += f"  {image}, natively {native}" + (f", target {target}" if target else "")
    notes = [f"\n    {column}: {error}" for column, error in row.failures.items()]
    if row.most_modelled_nanoseconds and row.counts:
        counts = ", ".join(f"{_number(count)} {name}" for name, count in row.counts.items())
        notes.append(f"\n    model: {counts}; target {_modelled_target(row)}")
    return "".join([line, f"  peak {', '.join(peaks)}" if peaks else "", *notes])


def update_performance_page(report: dict[str, Any]) -> None:
    """Rewrites each of the page's parts for which the report has rows."""
    rows = [Measurement(**row) for row in report["rows"]]
    backend = report["backend"]
    timing = f"Medians of {report['rounds']} rounds under `{backend}`: {report['machine']}."
    if budgeted := [row for row in rows if row.most_modelled_nanoseconds]:
        _update_modelled(budgeted)
    prices = Prices(**report["prices"]) if "prices" in report else ASSUMED
    method = f"{timing} {model_note(prices)}"
    if shuffling := [row for row in rows if row.shuffle_interval_ms]:
        _update_shuffling(shuffling, f"Under `{backend}`: {report['machine']}.")
    if audits := [row for row in rows if row.name.startswith(AUDIT_PREFIX)]:
        _update_audits(audits, timing)
    rows = [row for row in rows if row not in shuffling + audits]
    if protections := [row for row in rows if row.protects]:
        _update_protections(protections, method)
    if others := [row for row in rows if not row.protects]:
        _update_comparison(others, method)


def _update_modelled(rows: Sequence[Measurement]) -> None:
    cells = [[row.title, *_count_cells(row), _modelled(row), _modelled_target(row)] for row in rows]
    table = markdown_table(("Work", *COUNT_HEADING, HEADING[-1], "Target"), cells)
    replace_generated("performance.md", [table], "generated model")


def _update_shuffling(rows: Sequence[Measurement], method: str) -> None:
    times = [[row.title, *_shuffle_cells(row)] for row in rows]
    costs = [[row.title, *_shuffle_cost_cells(row)] for row in rows if not row.failures]
    paragraphs = [
        method,
        markdown_table(("Work", *SHUFFLE_HEADING), times),
        markdown_table(("One shuffle", *SHUFFLE_COST_HEADING), costs),
    ]
    replace_generated("performance.md", paragraphs, "generated shuffling")


def _update_audits(rows: Sequence[Measurement], method: str) -> None:
    """With no modelled cost: the counts include the server's, which is in no enclave."""
    cells = [[row.title, *_cells(row)[:3]] for row in rows]
    table = markdown_table(("Work", "Baseline", "Ratio", "Target"), cells)
    replace_generated("performance.md", [method, table], "generated audit")


def _update_protections(rows: Sequence[Measurement], method: str) -> None:
    timed = [row for row in rows if row.unit != "bytes"]
    compared = [row for row in timed if row.ratios or row.failures]
    ratios = [[row.title, *_cells(row)[:3], _cells(row)[4], _modelled(row)] for row in compared]
    speeds = [[row.title, *_speed_cells(row)] for row in rows if row.speeds]
    spaces = [[row.title, *_cells(row)[:3]] for row in rows if row.unit == "bytes"]
    starts = [[row.title, *_cells(row)[0:3:2]] for row in timed if row not in compared]
    paragraphs = [
        method,
        markdown_table(("Work", *HEADING[:3], "Exits", HEADING[-1]), ratios),
        markdown_table(("Speed", *HEADING[:3]), speeds),
        markdown_table(("Space at rest", *HEADING[:3]), spaces),
        markdown_table(("Work", "Time", "Target"), starts),
    ]
    replace_generated("performance.md", paragraphs, "generated protections")


def _update_comparison(rows: Sequence[Measurement], method: str) -> None:
    compared = [row for row in rows if row.ratios or row.failures]
    builds = [
        (row.title, _cells(row)[0], _megabytes(row.peak_kib["baseline"]))
        for row in rows
        if row not in compared
    ]
    paragraphs = [
        method,
        "![Time as a ratio to the native run](performance.svg)",
        markdown_table(("Work", *HEADING), ([row.title, *_cells(row)] for row in compared)),
        markdown_table(("Work", "Time", "Peak memory"), builds),
    ]
    for peaks in (row.peak_kib for row in rows if row.name == "true" and not row.failures):
        native, image = _megabytes(peaks["baseline"]), _megabytes(peaks["image"])
        paragraphs.append(
            f"The peak memory of `true` is {native} natively and {image} as an image."
        )
    replace_generated("performance.md", paragraphs)
    # A row whose title needs a remark is no plain comparison with the native run.
    charted = [row for row in compared if "(" not in row.title]
    (DOCS / "performance.svg").write_text("\n".join(_chart(charted)) + "\n")


def _position(ratio: float) -> int:
    share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LABEL_WIDTH + PLOT_WIDTH * min(1, max(0, share)))


def _text(x: int, y: int, text: str, anchor: str, colour: str = "black") -> str:
    return (
        f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{html.escape(text)}</text>'
    )


def _chart(rows: Sequence[Measurement]) -> Iterator[str]:
    """Bars start at 1, the native time, on a logarithmic scale."""
    width, bottom = LABEL_WIDTH + PLOT_WIDTH + 150, TOP + ROW_HEIGHT * len(rows)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="12">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield _text(
        LABEL_WIDTH - 10, 18, "Time without SGX, as a ratio to native; left is faster", "end"
    )
    yield _text(_position(1), 18, "■ sgxrewrite", "start", COLOURS["image"])
    yield _text(_position(5), 18, "■ gramine-direct", "start", COLOURS["gramine"])
    yield _text(width - 10, 18, "On SGX, add about", "end")
    yield _text(width - 10, TOP - 10, "(model; times native)", "end")
    for tick in TICKS:
        colour = "black" if tick == 1 else "#ddd"
        yield f'<path d="M{_position(tick)} {TOP - 4}V{bottom}" stroke="{colour}"/>'
        yield _text(_position(tick), TOP - 10, f"{tick:g}", "middle")
    for index, row in enumerate(rows):
        top = TOP + index * ROW_HEIGHT
        yield _text(LABEL_WIDTH - 10, top + 15, row.title.replace("`", ""), "end")
        if row.modelled_nanoseconds is not None and "baseline" in row.nanoseconds:
            added = _number(row.modelled_nanoseconds / row.nanoseconds["baseline"])
            yield _text(width - 10, top + 15, f"+ {added}", "end", COLOURS["image"])
        for y, (name, colour) in zip((top + 7, top + 16), COLOURS.items(), strict=True):
            if name in row.ratios:
                line = f"M{_position(1)} {y}H{_position(row.ratios[name])}"
                yield f'<path d="{line}" stroke="{colour}" stroke-width="8"/>'
    yield "</svg>"
