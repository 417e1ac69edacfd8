"""The model of power cuts, on native programs: it must lose what may be lost, and nothing else."""

import sys
from random import Random

import pytest

from support import run, scratch_folder
from support.power_cut.disk import SHARES, Disk
from support.power_cut.scripts import SCRIPTS, Steps, random_script, steps_program
from support.power_cut.trials import Recording, cut_power

REPLACE = """open 0 a; write 0 0 3000 1; fsync 0; syncdir .
    open 1 new; write 1 0 3000 2; fsync 1; rename new a; syncdir ."""


def plain(script):
    return Steps(steps_program(), scratch_folder(), script, plain=True)


def record_python(code, **files):
    folder = scratch_folder()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    recording = Recording(folder)
    code = f"import os; a = os.open('a', os.O_RDWR | os.O_CREAT)\n{code}"
    run(*recording.command, sys.executable, "-ISc", code, cwd=folder).succeeded()
    return recording.finish()


def outcomes(recording):
    """All that cuts at the end leave, each as a set of (path, size, each sector's first byte)."""
    disk, random = Disk(recording.before + recording.events), Random(0)
    trees = [disk.after_cut(share(disk.unsynced(), random)) for share in SHARES * 100]
    return {
        frozenset(
            (path, inode.size, bytes(inode.sectors[each][0] for each in sorted(inode.sectors)))
            for path, inode in tree.items()
            if path
        )
        for tree in trees
    }


def test_sectors_and_sizes_are_kept_independently():
    recording = record_python("os.write(a, b'n' * 1024); os.pwrite(a, b'l', 0)", a=b"o" * 512)
    contents = {(512, b""), (1024, b""), (1024, b"n")}
    assert outcomes(recording) == {
        frozenset({("a", size, first + second)})
        for first in (b"o", b"n", b"l")
        for size, second in contents
    }


def test_a_synchronous_write_keeps_only_itself():
    code = "os.write(a, b'n'); os.pwritev(a, [b's'], 512, os.RWF_DSYNC)"
    found = outcomes(record_python(code, a=b"o" * 1024))
    assert found == {frozenset({("a", 1024, b"os")}), frozenset({("a", 1024, b"ns")})}


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("os.fsync(a)", {"b", "ab"}),
        ("os.rename('b', 'c')", {"b", "c", "ab", "ac"}),
        ("os.rename('a', 'c'); os.unlink('b')", {"", "a", "b", "c", "ab", "bc"}),
        ("os.fsync(os.open('.', 0)); os.unlink('b')", {"a", "ab"}),
    ],
)
def test_names_are_kept_by_their_directorys_sync_and_renames_are_atomic(code, names):
    found = outcomes(record_python(code, b=b""))
    assert {"".join(sorted(path for path, *_ in tree)) for tree in found} == names


@pytest.mark.parametrize(
    "code",
    [
        "import mmap; mmap.mmap(a, 1)",
        "os.copy_file_range(a, a, 1, 0, 1)",
        "os.rename('a', f'{os.getcwd()}.moved')",
        "import contextlib\nwith contextlib.suppress(OSError): os.removexattr(a, 'user.a')",
    ],
)
def test_a_call_that_the_model_does_not_know_is_an_error(code):
    with pytest.raises(AssertionError, match="does not know"):
        record_python(code, a=b"old")


def test_a_change_that_was_not_recorded_is_an_error():
    recording = Recording(folder := scratch_folder())
    run(*recording.command, steps_program(), "0 open 0 a", cwd=folder).succeeded()
    (folder / "a").write_text("unseen")
    with pytest.raises(AssertionError, match="the replay gives other files"):
        recording.finish()


def test_racing_threads_and_children_are_recorded_in_order():
    code = """if True:
        import threading
        def scribble(letter):
            for turn in range(50):
                os.write(a, letter * 100), os.pwrite(a, letter * 700, turn)
        child = os.fork()
        letters = (b"a", b"b") if child else (b"c", b"d")
        for letter in letters:
            threading.Thread(target=scribble, args=(letter,)).start()"""
    assert [event[0] for event in record_python(code).events].count("write") == 400


@pytest.mark.corpus
@pytest.mark.parametrize("name", [name for name in SCRIPTS if name != "mappings"])
def test_a_plain_directory_keeps_its_promises(name):
    """The recorder cannot see a native program's stores through a mapping."""
    cut_power(plain(SCRIPTS[name]), {}, None).assert_no_loss()


@pytest.mark.corpus
@pytest.mark.parametrize("seed", range(10))
def test_a_plain_directory_keeps_the_promises_of_random_scripts(seed):
    script = random_script({}, Random(seed), 40)
    cut_power(plain(script), {}, 200, recoveries=10, seed=seed).assert_no_loss()


@pytest.mark.parametrize(
    ("omitted", "loss"), [("fsync 1", "a: its size is 0"), ("syncdir .", "no outcome has just")]
)
def test_a_program_that_omits_a_sync_loses_data(omitted, loss):
    class Careless(Steps):
        def recover(self, tree, said):
            claimed = [line.replace("0 pretend ", "0 ") for line in said]
            return super().recover(tree, claimed)

    script = REPLACE.replace(omitted, f"pretend {omitted}")
    tally = cut_power(Careless(steps_program(), scratch_folder(), script, plain=True), {}, None)
    assert any(loss in each for each in tally.losses)


def test_with_its_syncs_that_program_loses_nothing():
    cut_power(plain(REPLACE), {}, None).assert_no_loss()
