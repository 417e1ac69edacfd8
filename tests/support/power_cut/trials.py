"""Record a workload once, and try many power cuts of that recording.

A workload has a `folder` and two methods. `record(state, random, again)` goes on from a state, and
returns a `Recording`. `recover(state, said)` opens the folder after a cut, asserts that it holds
all that the run from that state had acknowledged, and returns the state that it found.
"""

import contextlib
import itertools
import pickle
import sys
from dataclasses import dataclass, field
from random import Random

import pytest

from support import scratch_folder
from support.power_cut import recorder
from support.power_cut.disk import Disk, first_names, restore, shares_that_differ


class Recording:
    def __init__(self, folder):
        files = scratch_folder()
        self.folder, self.said, self.log = folder, files / "said", files / "log"
        self.said.touch()
        self.command = (sys.executable, "-IS", recorder.__file__, folder, self.said, self.log)

    def finish(self):
        """Once `command` has ended. The model must arrive at the real folder."""
        self.before, self.events = pickle.loads(self.log.read_bytes())
        self.log.unlink()
        self.said.unlink()
        self.result = Disk(self.before + self.events).without_cut()
        with contextlib.closing(recorder.Folder(self.folder)) as folder:
            real = Disk(folder.events).without_cut()
        assert first_names(self.result) == first_names(real), "the replay gives other names"
        differing = [path for path in real if real[path] != self.result[path]]
        assert not differing, "the replay gives other files"
        return self

    def moments(self):
        """Where a cut can fall: before each call, which covers a sync's inside, and at the end."""
        silent = {"said", "new", "mode"}
        calls = [index for index, event in enumerate(self.events) if event[0] not in silent]
        return [*calls, len(self.events)]

    def disks(self, moments, names_in_order):
        disk = Disk(self.before, names_in_order)
        for done, moment in itertools.pairwise([0, *moments]):
            disk.replay(self.events[done:moment])
            yield moment, disk


@dataclass
class Tally:
    cuts: int = 0
    later_cuts: int = 0
    losses: list = field(default_factory=list)

    def assert_no_loss(self):
        total = self.cuts + self.later_cuts
        print(f"{self.cuts} cuts, {self.later_cuts} more in recoveries, {len(self.losses)} losses")
        if self.losses:
            pytest.fail("\n".join([f"{len(self.losses)} of {total} cuts:", *self.losses[:8]]))


def crashes(recording, count, random, names_in_order):
    """`count` of (title, tree, said), or with None each share at each moment."""
    cuts = [
        (moment, share)
        for moment, disk in recording.disks(recording.moments(), names_in_order)
        for share in shares_that_differ(disk.unsynced())
    ]
    if count is not None:
        cuts = random.sample(cuts * (count // len(cuts) + 1), count)
    moments, shares = zip(*sorted(cuts, key=lambda cut: cut[0]), strict=True)
    for (moment, disk), share in zip(recording.disks(moments, names_in_order), shares, strict=True):
        said = [event[1] for event in recording.events[:moment] if event[0] == "said"]
        title = f"{share.__name__} kept at event {moment}, after {[s[:60] for s in said[-2:]]}"
        yield title, disk.after_cut(share(disk.unsynced(), random)), said


def cut_power(workload, state, cuts, *, recoveries=0, seed=0, names_in_order=False):
    """Try `cuts` cuts. After `recoveries` of them the workload goes on, with five cuts more."""
    random, tally, survivors = Random(seed), Tally(), []

    def attempt(title, tree, start, said):
        restore(tree, workload.folder)
        try:
            return workload.recover(start, said)
        except AssertionError as error:
            reason = " ".join(str(error).partition("\nassert ")[0].split())
            tally.losses.append(f"seed {seed}, {title}: {reason[:600]}")
            return None

    recording = workload.record(state, random)
    for title, tree, said in crashes(recording, cuts, random, names_in_order):
        tally.cuts += 1
        if (found := attempt(title, tree, state, said)) is not None:
            survivors.append((title, tree, found))
    for first, tree, found in random.sample(survivors, min(recoveries, len(survivors))):
        restore(tree, workload.folder)  # as it was before the recovery
        recovery = workload.record(found, random, again=True)
        for title, later, said in crashes(recovery, 5, random, names_in_order):
            tally.later_cuts += 1
            attempt(f"{first}; then {title}", later, found, said)
    restore(recording.result, workload.folder)
    return tally


def tiers(quick, long):
    """Parametrise by the number of cuts, and of the recoveries that are cut again."""
    return pytest.mark.parametrize(
        ("cuts", "recoveries"),
        [
            pytest.param(*quick, id="quick"),
            pytest.param(*long, id="long", marks=pytest.mark.corpus),
        ],
    )
