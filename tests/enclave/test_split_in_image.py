"""What `build` does with a split library's proxy. test_audit_procedures.py has the audits."""

import functools
import shutil

import pytest

import sgxrewrite
from support import error_line, invoke, run_image, scratch_folder
from support.ledger import SONAME, build_server, split_ledger, split_zlib

ADDRESS = f"unix:@sgxrewrite-procedures/{SONAME}"


@functools.cache
def built():
    folder = scratch_folder()
    split_ledger(folder).succeeded()
    build_server(folder, "--depfile", "app.d").succeeded()
    return folder


def copy_of_built(tmp_path):
    return shutil.copytree(built(), tmp_path / "copy")


def identity(folder):
    return sgxrewrite.inspect(folder / "app.sgx").mrenclave


def test_inspect_shows_the_library_and_its_address():
    info = sgxrewrite.inspect(built() / "app.sgx")
    assert "long ledger_add(long amount);" in info.procedures[SONAME]
    assert list(info.settings()["network.connect"]) == [ADDRESS]
    assert "except under audit" in info.unprotected[0]
    [real] = [it for it in info.files if it.path.endswith(f"/files{built_path()}")]
    assert not (real.code or real.visible or real.mappable)
    shown = invoke("inspect", built() / "app.sgx").succeeded().stdout.decode()
    assert f"procedures   {SONAME}, which the observer runs:" in shown
    assert f"{SONAME}.sgx" in (built() / "app.d").read_text()


def built_path():
    return sgxrewrite.inspect(built() / "split" / f"{SONAME}.sgx").library


@pytest.mark.corpus
def test_outside_an_audit_the_first_call_says_what_to_do(tmp_path, backend):
    folder = copy_of_built(tmp_path)
    build_server(folder, manifest='profile = "locked"\narguments.fixed = ["once"]').succeeded()
    line = error_line(run_image(folder / "app.sgx", backend=backend), 125)
    assert f"{SONAME}: ledger_add: " in line and "`sgxrewrite audit record`" in line


@pytest.mark.corpus
def test_the_identity_covers_the_librarys_settings_but_not_its_signature(tmp_path):
    folder = copy_of_built(tmp_path)
    split_ledger(folder, "--unsigned").succeeded()
    build_server(folder).succeeded()
    assert identity(folder) == identity(built())
    split_ledger(folder, manifest='environment.fixed = { COLOUR = "red" }').succeeded()
    build_server(folder).succeeded()
    assert identity(folder) != identity(built())


@pytest.mark.corpus
def test_a_proxy_needs_its_own_image(tmp_path):
    folder = copy_of_built(tmp_path)
    split_zlib(folder)
    shutil.copy(folder / "split/libz.so.1.sgx", folder / f"split/{SONAME}.sgx")
    assert "another interface than its proxy" in error_line(build_server(folder))
    (folder / f"split/{SONAME}.sgx").unlink()
    assert "without its image; keep the two files" in error_line(build_server(folder))


@pytest.mark.corpus
def test_split_warns_of_a_manifest_that_lets_the_host_choose_code(tmp_path):
    outcome = split_ledger(tmp_path, manifest='environment.allowed = ["LD_PRELOAD"]').succeeded()
    assert b"warning" in outcome.stderr and b"LD_PRELOAD" in outcome.stderr
