"""Landlock holds as natively, or says that it is turned off."""

import errno
import functools

import pytest

from support import build_image, compile_text, invoke, run, run_image, scratch_folder
from support.differential import cases_of, check_case, runtime_program
from support.steps import LOCKED, files

VERSION = """
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) { return syscall(SYS_landlock_create_ruleset, 0, 0, 1) > 0 ? 0 : errno; }
"""


@functools.cache
def trusted_folders():
    folders = [scratch_folder() / "trusted"]
    folders.append(folders[0].with_name("trusted2"))
    for folder in folders:
        folder.mkdir()
        (folder / "a").write_text("text")
    return [f"{folder}/" for folder in folders]


@cases_of("landlock.c")
def test_rules_bind_every_kind_of_file(case, backend):
    folders = trusted_folders()
    options = {"manifest": files(trusted=folders), "env": {"TRUSTED": folders[0].rstrip("/")}}
    check_case(runtime_program("landlock.c"), case, backend, **options)


def test_a_thin_image_still_reaches_its_store(tmp_path):
    program, case = runtime_program("landlock.c"), "children_and_new_programs_are_bound"
    invoke("batch", program, "-o", tmp_path / "out").succeeded()
    options = {"env": {"TRUSTED": trusted_folders()[0].rstrip("/")}, "cwd": tmp_path}
    inside = run_image(tmp_path / "out" / "landlock.sgx", case, **options).succeeded()
    assert inside.stdout == run(program, case, **options).stdout


@pytest.mark.parametrize(
    ("manifest", "status"),
    [(None, 0), (LOCKED, errno.EOPNOTSUPP), (files(temporary=["/scratch/"]), errno.EOPNOTSUPP)],
    ids=["open", "locked", "temporary"],
)
def test_it_is_off_where_it_could_not_hold(manifest, status):
    assert run_image(build_image(compile_text(VERSION), manifest=manifest)).status == status
