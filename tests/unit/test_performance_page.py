"""The page of figures, from given reports."""

import shutil
from dataclasses import asdict

import pytest

from corpus import pages, performance_page
from corpus.benchmark import Measurement

COUNTS = {
    "exits": 2,
    "added_pages": 3,
    "removed_pages": 4,
    "measured_pages": 5,
    "narrowed_pages": 6,
}
RELEASED_ROW = {
    "name": "map",
    "title": "Maps",
    "target": None,
    "exits": 2,
    "traps": 0,
    "nanoseconds": {"baseline": 8000, "image": 4000},
    "ratios": {"image": 0.5},
}


@pytest.fixture
def document(tmp_path, monkeypatch):
    for kind in ("md", "svg"):
        shutil.copy(pages.DOCS / f"performance.{kind}", tmp_path)
    for module in (pages, performance_page):
        monkeypatch.setattr(module, "DOCS", tmp_path)

    def write(row):
        report = {"backend": "sim", "rounds": 1, "machine": "any", "rows": [row]}
        performance_page.update_performance_page(report)
        return [(tmp_path / f"performance.{kind}").read_text() for kind in ("md", "svg")]

    return write


@pytest.mark.parametrize(("most", "target"), [(240e3, "240 µs"), (200e3, "200 µs missed")])
def test_the_modelled_cost_stands_beside_a_time_that_beats_native(document, most, target):
    row = Measurement(
        **RELEASED_ROW, counts=COUNTS, modelled_nanoseconds=240e3, most_modelled_nanoseconds=most
    )
    page, chart = document(asdict(row))
    assert "| Maps | 8 µs | 0.5 |  |  | 2 | 0 | 240 µs |" in page
    assert f"| Maps | 2 | 3 | 4 | 5 | 6 | 240 µs | {target} |" in page
    assert "These prices are assumed, not measured." in page
    assert ">+ 30<" in chart
    assert performance_page.text_line(row).endswith(f"6 narrowed_pages; target {target}")


def test_a_report_without_counts_of_pages_shows_no_modelled_cost(document):
    page, chart = document(RELEASED_ROW)
    assert "| Maps | 8 µs | 0.5 |  |  | 2 | 0 |  |" in page
    assert ">+ " not in chart


def test_a_floor_stands_beside_its_target(document):
    page, _ = document({**RELEASED_ROW, "target": 1.2, "ratios": {"image": 1.5, "floor": 1.4}})
    assert "| Maps | 8 µs | 1.5 | 1.2 missed (floor 1.4) |" in page


@pytest.mark.parametrize(("ratio", "target"), [(1.021, "1.023"), (1.024, "1.023 missed")])
def test_a_shuffled_row_has_its_margin_and_a_price_for_narrowing(document, ratio, target):
    row = {**RELEASED_ROW, "target": 1.023, "ratios": {"image": ratio}, "margin": 0.004}
    row |= {"shuffle_interval_ms": 100, "shuffles_a_second": 10, "longest_pause_nanoseconds": 7e5}
    row |= {"counts": COUNTS, "modelled_nanoseconds": 240e3, "narrowing_nanoseconds": 30e3}
    page, chart = document(row)
    assert f"| Maps | 8 µs | {ratio} ± 0.004 | {target} | 10 | 700 µs |" in page
    assert "| Maps | 2 | 3 | 4 | 6 | 240 µs | 270 µs | 2.7 ms |" in page
    assert "Maps" not in chart


@pytest.mark.parametrize(("ratio", "target"), [(1.4, "1.43"), (1.5, "1.43 missed")])
def test_an_audit_row_changes_only_its_own_part(document, ratio, target):
    row = {**RELEASED_ROW, "name": "audit-maps", "target": 1.429, "ratios": {"image": ratio}}
    page, chart = document(row | {"protects": True})
    before, part = page.split("<!-- generated audit -->")
    assert f"| Maps | 8 µs | {ratio} | {target} |\n" in part
    assert "| Maps |" not in before
    assert "Maps" not in chart
