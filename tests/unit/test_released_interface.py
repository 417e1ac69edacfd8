"""Each name, argument, flag, JSON field, manifest key and entry point of a6f6579 is still there."""

import sys

from support import ROOT, run
from support.released import SAMPLES


def is_true(fact, today):
    """What needs less than it did breaks no caller."""
    subject, needs_only, needed = fact.partition(" needs only ")
    if not needs_only:
        return fact in today
    start = subject + needs_only
    now = (each.removeprefix(start) for each in today if each.startswith(start))
    return any(items_of(each) <= items_of(needed) for each in now)


def items_of(listed):
    return set(listed.strip("()").split(", ")) - {""}


def test_needing_more_breaks_callers_and_needing_less_does_not():
    assert is_true("f needs only (a, b)", {"f needs only (a)"})
    assert not is_true("f needs only (a)", {"f needs only (a, b)", "g needs only ()"})


def test_all_that_the_release_offered_is_offered_today():
    described = run(sys.executable, ROOT / "tests/support/interface.py", cwd=ROOT, timeout=500)
    today = set(described.succeeded().stdout.decode().splitlines())
    released = (SAMPLES / "interface.txt").read_text().splitlines()
    lost = [fact for fact in released if not is_true(fact, today)]
    assert released and not lost, "\n".join(["no longer true:", *lost])
