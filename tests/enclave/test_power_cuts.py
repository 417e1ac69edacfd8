"""Modelled power cuts of a small program, whose every byte in an encrypted directory is known."""

import fcntl
import re
import shutil
from pathlib import Path
from random import Random

import pytest

from support import build_image, run_image, scratch_folder
from support.power_cut.promises import Content
from support.power_cut.scripts import SCRIPTS, Steps, random_script, steps_program
from support.power_cut.trials import cut_power, tiers
from support.released import KEY, unpack

RELEASED_HOST = Path("/tmp/sgxrewrite-released-sample")
RELEASED_CONTENT = Content().written(0, b"first\n").written(130 * 4096, b"last\n")
RELEASED_IDENTITY = 'application = { name = "sample ledger", product_id = 7, version = 3 }'
# Each of these is the first change to a file that needs renewal.
RENEWALS = """
    open 0 file; write 0 3 5000 1; write 0 532000 1000 2; fsync 0; close 0
    open 0 d/shortened; truncate 0 4; close 0; open 0 d/emptied truncate; write 0 0 10 3; close 0
    open 0 d/mapped; map 0 8192; store 0 2 5000 4; msync 0; unmap 0; close 0
    rename d/moved moved; link d/linked linked; rename d e; syncdir .
    open 0 e/appended append; append 0 100 5; fsync 0"""
KILLED_RENEWALS = "open 0 file truncate; close 0;" + "".join(
    f"""1 open 0 d/f{calls}; doom {calls}; 1 write 0 3 5000 1; doom 0; 1 kill
    open 0 d/f{calls}; read 0; write 0 4000 200 2; close 0;"""
    for calls in range(2, 18)
)
renewals = pytest.mark.parametrize(
    ("script", "cuts", "recoveries"),
    [
        pytest.param(RENEWALS, 12, 1, id="quick"),
        pytest.param(RENEWALS, None, 50, id="long", marks=pytest.mark.corpus),
        pytest.param(
            KILLED_RENEWALS,
            1000,
            10,
            id="killed",
            marks=pytest.mark.corpus,
        ),
    ],
)


def old_files(script):
    """Those that it names in `d`, which it may rename as `e`, and one that it leaves alone."""
    return sorted({f"d/{name}" for name in ["idle", *re.findall(r" [de]/(\w+)", script)]})


def image_for(folder, settings="", *options):
    manifest = f'{settings}\nfiles.encrypted = ["{folder}/"]'
    return build_image(steps_program(), *options, manifest=manifest)


@pytest.fixture(scope="module")
def shared_vault():
    return scratch_folder()


@pytest.fixture
def vault(shared_vault):
    """Always the same path, so that one image serves."""
    shutil.rmtree(shared_vault)
    shared_vault.mkdir()
    return shared_vault


@pytest.fixture
def released_vault(tmp_path, script):
    """The released sample, with more files that the released image has made."""
    unpack(tmp_path)
    with RELEASED_HOST.with_suffix(".lock").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        shutil.rmtree(RELEASED_HOST, ignore_errors=True)
        shutil.copytree(tmp_path / "host", RELEASED_HOST)
        vault = RELEASED_HOST / "signer"
        (vault / "d").mkdir()
        steps = [word for path in old_files(script) for word in ("put", vault / path)]
        run_image(tmp_path / "ledger.sgx", *steps).succeeded()
        yield vault
        shutil.rmtree(RELEASED_HOST)


@tiers(quick=(6, 0), long=(None, 30))
@pytest.mark.parametrize("name", SCRIPTS)
def test_what_was_synced_is_kept_and_the_rest_is_old_or_new(name, vault, cuts, recoveries):
    workload = Steps(image_for(vault), vault, SCRIPTS[name])
    cut_power(workload, {}, cuts, recoveries=recoveries).assert_no_loss()


@pytest.mark.parametrize(
    ("seed", "cuts", "recoveries"),
    [(0, 10, 2), *(pytest.param(seed, 300, 20, marks=pytest.mark.corpus) for seed in range(1, 11))],
)
def test_random_scripts_keep_their_promises(vault, seed, cuts, recoveries):
    workload = Steps(image_for(vault), vault, random_script({}, Random(seed), 30))
    cut_power(workload, {}, cuts, recoveries=recoveries, seed=seed).assert_no_loss()


@renewals
def test_an_interrupted_migration_loses_nothing(released_vault, script, cuts, recoveries):
    def version():
        return (released_vault / "file").read_bytes()[:1024].partition(b"SGXRWENC")[2][0]

    assert version() == 1
    image = image_for(released_vault, RELEASED_IDENTITY, "--key", KEY)
    workload = Steps(image, released_vault, script)
    before = workload.show()
    assert all(before[path][1] == RELEASED_CONTENT for path in ("file", *old_files(script)))
    cut_power(workload, before, cuts, recoveries=recoveries).assert_no_loss()
    assert version() == 2


@renewals
def test_an_interrupted_move_to_a_later_versions_key_loses_nothing(vault, script, cuts, recoveries):
    earlier, later = (image_for(vault, f"application.version = {number}") for number in (1, 2))
    fill = "".join(
        f"open 0 {path}; write 0 0 9000 1; write 0 530000 3000 2; fsync 0; write 0 9 9 3; close 0;"
        for path in ("file", *old_files(script))
    )
    maker = Steps(earlier, vault, "")
    maker.take(f"mkdir d; {fill}")
    workload = Steps(later, vault, script)
    cut_power(workload, maker.show(), cuts, recoveries=recoveries).assert_no_loss()
    assert run_image(earlier, "0 open 0 file", "0 read 0", cwd=vault).status == 1
