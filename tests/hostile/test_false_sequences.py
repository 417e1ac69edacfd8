"""Random sequences of real calls, against a host that tells several lies which fit together."""

import collections
import functools
import re

import pytest

from support import ROOT, build_image, compile_program, run, scratch_folder
from support.hostile_host import FOLDER, lying_loader
from support.steps import LOCKED, files

SOURCES = sorted((ROOT / FOLDER / "sequences").glob("*.c"))
SHARES = {"descriptors": 28, "files": 25, "events": 20, "ranges": 20, "ids": 5, "children": 2}
TALLY = "sgxrewrite: tally|"
# What a stop or an error may say. A crash of the runtime or the loader has status 125 too.
EXPECTED_MESSAGE = re.compile(
    r"^sgxrewrite: the host |does not decrypt|is damaged|is not encrypted|has a later format"
    r"|not written under this name|when its machine stopped|mapping were lost"
    r"|another process (has mapped|wrote)|shared memory cannot lie|a wait passed over"
    r"|shared memory lay there"
    r"|the enclave refused entry"  # after a stop in a vfork child
)


@functools.cache
def image_and_folder(profile):
    folder = scratch_folder()
    (folder / "vault").mkdir()
    (folder / "plain").mkdir()
    (folder / "trusted").write_text("the true bytes\n")
    manifest = profile + files(
        encrypted=[f"{folder}/vault/"], allowed=[f"{folder}/plain/"], trusted=[folder / "trusted"]
    )
    program = compile_program(*SOURCES, "-static-pie", "-w")
    return build_image(program, manifest=manifest), folder


def run_sequences(theme, count, liar="false-sequences", first=1, profile=LOCKED):
    """Returns the loader's lines."""
    sharing = "memory.shared = true\n" if theme == "ranges" else ""
    image, folder = image_and_folder(profile + sharing)
    variables = {"SGXREWRITE_BACKEND": "sim", "LIAR": liar}
    variables |= {"LIAR_FIRST": str(first), "LIAR_COUNT": str(count)}
    outcome = run(lying_loader(), image, theme, env=variables, cwd=folder, timeout=1800)
    return outcome.succeeded().stderr.decode().splitlines()


class Results:
    """`counts[kind][what]` is the number of sequences with that harm, check, trick or end."""

    def __init__(self, theme, count, **options):
        self.counts = collections.defaultdict(collections.Counter)
        self.harms = {}  # each broken rule, with the first seed that broke it
        self.messages = set()
        for line in run_sequences(theme, count, **options):
            if not line.startswith(TALLY):
                self.messages.add(line)
                continue
            _, kind, what, sequences, seed = line.split("|")
            self.counts[kind][what] += int(sequences)
            if kind == "harm":
                self.harms[what] = int(seed)


def fail_with_calls(theme, rule, seed):
    calls = [line for line in run_sequences(theme, 1, first=seed) if not line.startswith(TALLY)]
    pytest.fail("\n".join([f"seed {seed} of {theme} breaks '{rule}':", *calls]), pytrace=False)


def names_in(pattern, *sources):
    return {name for source in sources for name in re.findall(pattern, source.read_text())}


@pytest.mark.parametrize("total", [2000, pytest.param(100_000, marks=pytest.mark.corpus)])
def test_a_false_sequence_ends_in_a_stop_an_error_or_allowed_behaviour(total):
    checks, tricks = set(), set()
    for theme, share in SHARES.items():
        count = total * share // 100
        results = Results(theme, count)
        print(
            theme, *(f"{kind}: {dict(each)}" for kind, each in results.counts.items()), sep="\n  "
        )
        for rule in results.harms:
            fail_with_calls(theme, rule, results.harms[rule])
        assert [line for line in results.messages if not EXPECTED_MESSAGE.search(line)] == []
        assert results.counts["end"].total() == count
        assert results.counts["end"]["finished"] > count / 10
        assert results.counts["lies"]["several"] > count / 10
        checks |= results.counts["check"].keys()
        tricks |= results.counts["trick"].keys()
    # Each rule, a string of three words or more, was put to the test, and each trick was played.
    assert checks == names_in(r'"((?:[\w\',-]+ ){2,}[\w\']+)"', *SOURCES)
    assert tricks == names_in(r'\{"([\w ]+)",', ROOT / FOLDER / "loader/tricks.c")


@pytest.mark.parametrize(
    ("theme", "profile"),
    # Under `open` the ids are Linux's own, so that run holds the model to Linux.
    [*((theme, LOCKED) for theme in SHARES), ("ids", "")],
    ids=[*SHARES, "open-ids"],
)
def test_an_honest_host_breaks_no_rule_and_causes_no_stop(theme, profile):
    count = 20 if theme == "children" else 150
    results = Results(theme, count, liar="true-sequences", profile=profile)
    assert results.harms == {}
    assert results.counts["end"] == {"finished": count}
