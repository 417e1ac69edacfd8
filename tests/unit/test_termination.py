"""A command that a signal ends dies of that signal, and leaves nothing behind."""

import os
import shutil
import signal
import sys

import pytest

from support import ROOT, run, scratch_folder

# Runs the last argument's statement. The named function sends the signal when it is first called.
SCRIPT = """
import importlib, os, sys
import sgxrewrite, sgxrewrite.cli
module, name, number, statement = sys.argv[1:5]
del sys.argv[1:5]
module = importlib.import_module(module)
original = getattr(module, name)
def signalled(*arguments, **options):
    setattr(module, name, original)
    os.killpg(0, int(number))
    return original(*arguments, **options)
setattr(module, name, signalled)
exec(statement)
"""
MAIN = "sgxrewrite.cli.main()"
UNPACKING = ("sgxrewrite.resolve.tar_layers", "_extract")
BUILD = "build /busybox --root {root} -o app.sgx"
# Where the signal comes, the statement, and the command's arguments.
MOMENTS = {
    "while unpacking": (*UNPACKING, MAIN, BUILD),
    "while writing": ("sgxrewrite.operations.pipeline", "store_entry", MAIN, BUILD),
    "while naming the output": ("sgxrewrite.support.output", "_publish", MAIN, BUILD),
    "in the API": (
        *UNPACKING,
        "sgxrewrite.build('/busybox', 'app.sgx', root=sys.argv[1])",
        "{root}",
    ),
    "in a batch's worker": (
        *("sgxrewrite.operations.batching.store", "store_entry", MAIN),
        "batch /busybox --root {root} -o .",
    ),
    "in run": ("subprocess", "run", MAIN, "run --json /usr/bin/true"),
}


@pytest.fixture(scope="module")
def root():
    folder = scratch_folder()
    shutil.copy("/usr/bin/true", folder / "busybox")
    for library in ("lib64/ld-linux-x86-64.so.2", "lib/x86_64-linux-gnu/libc.so.6"):
        (folder / library).parent.mkdir(parents=True)
        shutil.copy(f"/{library}", folder / library)
    return shutil.make_archive(scratch_folder() / "root", "tar", folder)


def signalled(module, name, statement, arguments, number, root, folder, **options):
    """The status, and the files that are left in the working folder and in $TMPDIR."""
    (temporary := folder / "tmp").mkdir()
    words = (module, name, str(int(number)), statement, *arguments.format(root=root).split())
    environment = {"TMPDIR": str(temporary), "PYTHONPATH": str(ROOT)}
    outcome = run(sys.executable, "-c", SCRIPT, *words, cwd=folder, env=environment, **options)
    assert outcome.stderr == b""
    return outcome.status, [it.name for it in folder.iterdir() if it.is_file()] + os.listdir(
        temporary
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("moment", MOMENTS)
def test_nothing_is_left(moment, number, root, tmp_path):
    assert signalled(*MOMENTS[moment], number, root, tmp_path) == (-number, [])


def test_a_signal_does_not_cut_the_cleaning_short(root, tmp_path):
    ending = signalled("shutil", "rmtree", MAIN, BUILD, signal.SIGTERM, root, tmp_path)
    assert ending == (-signal.SIGTERM, ["app.sgx"])


def test_nohup_still_protects_a_build(root, tmp_path):
    def ignore():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    ending = signalled(*UNPACKING, MAIN, BUILD, signal.SIGHUP, root, tmp_path, preexec_fn=ignore)
    assert ending == (0, ["app.sgx"])
