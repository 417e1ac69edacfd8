"""The last commit, installed outside the checkout in two ways. It needs a package index."""

import hashlib
import os
import shutil
import sys

import pytest

from support import ROOT, run, run_image
from support.released import KEY

LIBZ = "/usr/lib/x86_64-linux-gnu/libz.so.1"
TIME_LIMIT = 1200
pytestmark = pytest.mark.timeout(2 * TIME_LIMIT)


def pip(*arguments, **variables):
    command = (sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments)
    run(*command, env={"PYTHONPATH": None, **variables}, timeout=TIME_LIMIT).succeeded()


def install(folder, requirement, **variables):
    """Into a new environment, with the dependencies that the package declares."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv").succeeded()
    pip("--python", folder / "venv", "install", "--no-compile", requirement, **variables)


def use(folder):
    """Returns the digests of the installed native parts, and of what the tool makes."""
    env = {"XDG_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": None, "PATH": os.devnull}
    build = ("build", "/usr/bin/sqlite3", "-o", "app.sgx", "--key", KEY)
    split = ("split", LIBZ, "--edl", ROOT / "examples/zlib/zlib.edl", "-o", ".", "--key", KEY)
    for command in (build, split, ("verify", "app.sgx"), ("syscalls", "read")):
        run(folder / "venv/bin/sgxrewrite", *command, env=env, cwd=folder).succeeded()
    assert run_image(folder / "app.sgx", ":memory:", "select 6*7").stdout == b"42\n"
    paths = [*folder.glob("venv/**/sgxrewrite/native/*"), *folder.glob("*")]
    return {it.name: hashlib.sha256(it.read_bytes()).hexdigest() for it in paths if it.is_file()}


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder, clone, wheels = map(tmp_path_factory.mktemp, ("wheel", "clone", "wheels"))
    run("git", "clone", ROOT, clone).succeeded()
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels, clone)
    [wheel] = wheels.glob("*.whl")
    install(folder, wheel)
    shutil.rmtree(clone)
    return use(folder)


def test_a_wheel_has_every_part_and_builds_working_images(from_wheel):
    parts = {"starter", "observer", "loader-audit", "runtime-shuffling"}
    assert {*parts, "app.sgx", "libz.so.1", "libz.so.1.sgx"} < from_wheel.keys()


@pytest.mark.corpus
def test_a_git_url_gives_the_same_bytes(from_wheel, tmp_path):
    folder, clone = tmp_path / "git", tmp_path / "clone"
    run("git", "clone", ROOT, clone).succeeded()
    # This build starts from nothing, with a compiler of its own. The wheel's may use the objects
    # that the checkout compiled: the two still share none, and only one is slow.
    objects = tmp_path / "sha256-0"  # as some build systems name folders, and as an object is named
    empty_caches = {"SGXREWRITE_OBJECTS": objects, "ZIG_GLOBAL_CACHE_DIR": tmp_path / "zig"}
    install(folder, f"git+{clone.as_uri()}", **empty_caches)
    assert list(objects.glob("*.o"))
    shutil.rmtree(clone)
    assert use(folder) == from_wheel
