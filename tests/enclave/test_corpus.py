"""Real programs match their native runs, and the runner notices when they do not."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import click
import pytest

import sgxrewrite
from corpus import pages
from corpus.benchmark import Row, load_rows, margin_of_median, measure_rows
from corpus.compatibility_page import update_shuffled_results
from corpus.performance_page import text_line
from corpus.pinned import Pin
from corpus.runner import differences, run_workload, with_program_shuffled
from corpus.stage import Stage
from corpus.stress import judge
from corpus.suites import load_suites, parse_results, run_suite
from corpus.workload import KINDS, Workload, load_workloads
from support import ROOT

PAGE = "compatibility.md"


def parameter(workload):
    marks = [] if workload.tier == "quick" else [pytest.mark.corpus]
    if workload.known_difference:
        marks.append(pytest.mark.xfail(reason=workload.known_difference, strict=True))
    return pytest.param(workload, id=workload.name, marks=marks)


@pytest.mark.parametrize("workload", [parameter(workload) for workload in load_workloads()])
def test_same_as_native(workload):
    results = run_workload(workload, ["sim", "strict"])
    assert {each.backend: each.details for each in results if each.verdict != "same"} == {}


@pytest.mark.corpus
@pytest.mark.timeout(1200)
def test_mariadb_finds_room_for_its_8_tib_at_each_of_20_starts(backend):
    [mariadb] = (each for each in load_workloads() if each.name == "mariadb")
    script = """. mariadb.sh
    for round in $(seq 20); do
        serve; test $(sql -e 'select @@innodb_buffer_pool_size_max') = $((8 << 40)); stop
    done"""
    [result] = run_workload(replace(mariadb, run=script, time_limit=500), [backend])
    assert (result.verdict, result.details, result.counters["processes"]) == ("same", [], 20)


@pytest.mark.parametrize("name", ["sed", "mv"])
def test_same_as_native_under_a_learned_manifest(name):
    [workload] = (each for each in load_workloads() if each.name == name)
    [result] = run_workload(workload, ["sim"], learned=True)
    assert (result.verdict, result.details) == ("same", [])


@pytest.mark.corpus
def test_a_shuffled_script_moves_its_interpreter_and_too_few_shuffles_are_noticed():
    setup = "printf '#!/bin/sed -f\\np\\n' > twice; chmod +x twice"
    workload = Workload("twice", "quick", "./twice", "twice prose.txt", setup=setup)
    [result] = run_workload(replace(with_program_shuffled(workload), least_shuffles=9999), ["sim"])
    assert result.details == [f"{result.counters['shuffles']} shuffles, below 9999"]


def test_a_refusal_to_shuffle_is_counted_apart(tmp_path, monkeypatch):
    source = 'asm(".pushsection .wx, \\"awx\\"; ret; .popsection"); main() { return !puts("hi"); }'
    setup = f"echo '{source}' | gcc -w -xc - -o hi"
    writable = with_program_shuffled(Workload("cat", "quick", "./hi", "hi", setup=setup))
    absent = Workload("sed", "quick", "sed", "sed p prose.txt", shuffled=["/usr/bin/cat"])
    results = [asdict(run_workload(each, ["sim"])[0]) for each in (writable, absent)]
    monkeypatch.setattr(pages, "DOCS", Path(shutil.copy(pages.DOCS / PAGE, tmp_path)).parent)
    update_shuffled_results(results)
    page = (tmp_path / PAGE).read_text()
    assert "| `sim` | 2 | 0 | 0 | 1 | 1 |" in page
    assert "| `cat` | Its code is writable. |" in page and "| `sed` | Not yet explained. |" in page


def test_a_learned_image_is_locked(tmp_path):
    image = Stage(Workload("cat", "quick", "cat", "cat prose.txt"), tmp_path).build_learned()
    policy = sgxrewrite.inspect(image).policy
    assert (policy["profile"], policy["files"]["allowed"]) == ("locked", [])
    assert f"{tmp_path}/work/prose.txt" in policy["files"]["trusted"]


@pytest.mark.parametrize(
    ("impostor", "complaint"),
    [
        ("echo other; touch made", "stdout line 1"),
        ("echo hi; touch made; echo noise >&2", "stderr line 1"),
        ("echo hi; touch made; exit 3", "status 3"),
        ("echo hi", "file made"),
        ("echo hi; echo text > made", "file made"),
        ("echo hi; touch made; chmod 600 prose.txt", "file prose.txt"),
    ],
)
def test_each_kind_of_difference_is_noticed(impostor, complaint, tmp_path):
    stage = Stage(Workload("sh", "quick", "sh", "sh -c 'echo hi; touch made'"), tmp_path)
    script = tmp_path / "impostor"
    script.write_text(f"#!/bin/sh\n{impostor}\n")
    script.chmod(0o755)
    [found] = differences(stage.observe(stage.program, "native"), stage.observe(script, "native"))
    assert found.startswith(complaint)


@pytest.mark.parametrize("script", ["cat missing", "cat /dev/null"])
def test_a_workload_that_does_no_work_is_invalid(script):
    [result] = run_workload(Workload("cat", "quick", "cat", script), ["native"])
    assert result.verdict == "invalid"


def test_a_workload_that_never_runs_its_image_fails():
    [result] = run_workload(Workload("cat", "quick", "cat", "echo no cat here"), ["sim"])
    assert result.details == ["no enclave reported its counters"]


@pytest.mark.parametrize(
    ("script", "manifest", "details"),
    [
        ("echo $MARKER | tee vault/note", 'files.encrypted = ["$HOME/vault/"]', []),
        (
            "echo $MARKER | tee vault/note",
            'profile = "open"',
            ["the host can read the marker in vault/note"],
        ),
        (
            "echo $MARKER | tee note; ln -s $MARKER vault/link",
            'files.encrypted = ["$HOME/vault/"]',
            ["the host can read the marker in vault/link"],
        ),
        (
            "echo other | tee vault/note",
            'files.encrypted = ["$HOME/vault/"]',
            ["the native run leaves $MARKER in no file of vault"],
        ),
    ],
)
def test_the_marker_must_be_stored_and_hidden(script, manifest, details):
    workload = Workload("tee", "quick", "tee", script, manifest=manifest, encrypted="vault")
    [result] = run_workload(workload, ["sim"])
    assert result.details == details


def test_the_quick_tier_has_an_application_of_each_kind():
    quick = [
        each for each in load_workloads() if each.tier == "quick" and not each.known_difference
    ]
    assert set(KINDS) - {each.kind for each in quick} == set()


def test_ci_installs_what_the_quick_tier_needs():
    needed = {name for each in load_workloads() if each.tier == "quick" for name in each.packages}
    installed = (ROOT / ".ci/packages.txt").read_text().splitlines()
    assert needed - {*installed} == set()
    assert [each.name for each in load_workloads() if each.tier == "quick" and each.pinned] == []


def test_a_pinned_program_runs_only_at_its_version(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pin = Pin.parse("conda:tool=1.0")
    pin.folder.mkdir(parents=True)
    shutil.copy("/usr/bin/cat", pin.folder)
    pin.receipt.write_text(str(pin))
    workload = Workload("tool", "quick", "$PINNED/tool/cat", "cat $PINNED/tool/.pin")
    [same] = run_workload(replace(workload, pinned=["conda:tool=1.0"]), ["native"])
    [other] = run_workload(replace(workload, pinned=["conda:tool=2.0"]), ["native"])
    assert (same.verdict, other.verdict) == ("same", "invalid")
    assert other.details == [
        "conda:tool=2.0 is not installed; run `python -m corpus packages --install tool`"
    ]


@pytest.mark.parametrize("text", ["conda:tool", "npm:tool=1", "pypi:..=1", "pypi:tool>=1"])
def test_a_pin_needs_a_registry_a_name_and_one_version(text):
    with pytest.raises(click.ClickException, match="conda:NAME=VERSION"):
        Pin.parse(text)


def test_the_corpus_has_300_distinct_programs():
    assert len({workload.program for workload in load_workloads()}) >= 300


def test_a_case_that_ends_its_suite_is_blamed_alone():
    output = (
        "=== RUN   TestA\n--- PASS: TestA (0s)\n=== RUN   TestB\n=== PAUSE TestB\n"
        "=== RUN   TestC\n=== RUN   TestC/part\n    --- FAIL: TestC/part (0s)\n"
        "--- FAIL: TestC (0s)\n"
        "=== RUN   TestD\nfatal error\n"
    )
    results = parse_results(output, {"TestA", "TestB", "TestC", "TestD", "TestE"})
    verdicts = {case: result.verdict for case, result in results.items()}
    assert verdicts == {"TestA": "PASS", "TestC": "FAIL", "TestD": "DIED"}


@pytest.mark.parametrize(
    ("status", "output", "verdict"),
    [
        (0, "stress-ng: metrc: [4] vm 305 1.00", "PASS"),
        (0, "stress-ng: metrc: [4] vm 0 1.00", "SKIP"),
        (0, "stress-ng: info:  [5] vm: skipping stressor\nstress-ng: metrc: [4] vm 1 0.1", "SKIP"),
        (0, "stress-ng: fail:  [5] vm: bad page\nstress-ng: metrc: [4] vm 305 1.00", "FAIL"),
        (2, "stress-ng: metrc: [4] vm 305 1.00", "FAIL"),
    ],
)
def test_a_stressor_passes_only_if_it_did_work_without_a_complaint(status, output, verdict):
    assert judge("vm", status, output) == verdict


@pytest.mark.corpus
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("suite", load_suites(), ids=lambda suite: suite.name)
def test_outside_suite(suite, backend):
    [result] = run_suite(suite, [backend])
    assert [case for case in result.different if not suite.reason_for(case)] == []


def test_the_benchmark_counts_exits_for_each_operation():
    [row] = [row for row in load_rows() if row.name == "pread"]
    [measurement] = measure_rows([replace(row, run="loops pread 5000 4096")], "sim", rounds=1)
    assert measurement.ratios["image"] > 0
    assert 1 <= measurement.exits < 1.1
    assert measurement.counts["exits"] == measurement.exits
    # A start measures and adds some hundreds of pages, which the 5,000 operations share.
    assert 0 < measurement.counts["measured_pages"] < measurement.counts["added_pages"] < 1
    assert 3500 * measurement.exits < measurement.modelled_nanoseconds < 10_000


def test_the_benchmark_counts_a_servers_requests_and_not_its_start():
    [row] = [row for row in load_rows() if row.name == "redis"]
    requests = "redis-cli -p $PORT -r 20 ping; echo 1000 20"
    [measurement] = measure_rows([replace(row, run=requests)], "sim", rounds=1)
    assert 2 <= measurement.exits < 10
    assert measurement.counts["measured_pages"] == 0


def test_the_benchmark_encrypts_a_rows_data_for_the_image_alone():
    row = Row(
        name="stored",
        tier="benchmarks",
        title="",
        program="cat",
        protects=True,
        encrypted="vault",
        manifest='files.encrypted = ["$HOME/vault/"]',
        setup="echo 1000 > vault/figure",
        # One operation if the host can read the figure, and two if it cannot.
        run="echo $(cat vault/figure) $(grep -qx 1000 vault/figure && echo 1 || echo 2)",
    )
    [measurement] = measure_rows([row], "sim", rounds=2)
    assert measurement.nanoseconds == {"baseline": 1000, "image": 500}


@pytest.mark.parametrize(("tuned", "ratio"), [("500", 4), ("4000", 2)])
def test_the_faster_native_run_is_the_baseline(tuned, ratio):
    row = Row(
        name="tuned",
        tier="benchmarks",
        title="",
        program="true",
        protects=True,
        run="echo ${TIME:-1000} 1",
        tuned={"TIME": tuned},
        environment={"TIME": "2000"},
    )
    [measurement] = measure_rows([row], "sim", rounds=1)
    assert measurement.ratios == {"image": ratio}


def test_the_benchmark_gives_space_and_speed_in_their_own_units():
    rows = {row.name: row for row in load_rows()}
    space = replace(rows["space-once"], run=rows["space-once"].run.replace(" 64 ", " 2 "))
    speed = replace(rows["sealed-write"], run="loops write 1 1048576; echo 4194304 2")
    space, speed = measure_rows([space, speed], "sim", rounds=1)
    assert 2 << 20 <= space.sizes["baseline"] < space.sizes["image"]
    assert speed.speeds == {"baseline": 5e8, "image": 5e8}
    assert text_line(speed).endswith("0.5 GB/s, natively 0.5 GB/s, target 1 GB/s missed")


@pytest.mark.parametrize(("count", "margin"), [(5, None), (6, 2.5), (10, 3.5), (100, 10.5)])
def test_the_margin_of_a_median_is_the_sign_tests(count, margin):
    assert margin_of_median(range(count, 0, -1)) == margin


@pytest.mark.corpus
def test_the_benchmark_counts_a_warm_shuffle():
    [row] = [row for row in load_rows() if row.name == "shuffle-10"]
    [measurement] = measure_rows([replace(row, margin=100)], "sim", rounds=1)
    counts = measurement.counts
    assert round(counts["added_pages"]) == counts["removed_pages"] == counts["measured_pages"] == 0
    assert 500 < counts["narrowed_pages"] < 700
    assert measurement.narrowing_nanoseconds == 5000 * counts["narrowed_pages"]
    assert measurement.longest_pause_nanoseconds > 0 and measurement.ratios["image"] > 0
