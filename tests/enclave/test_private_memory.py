"""Without `memory.shared`, a memfd and an anonymous shared mapping lie inside."""

import pytest

from support import build_image, compile_program, run_image
from support.differential import cases_of, check_case, runtime_program
from support.steps import LOCKED, advised_line

WAYS = ["fork-anonymous", "fork-descriptor", "fork-mapping", "spawn", "send", "two-views"]


@cases_of("memfd.c")
def test_within_a_process_they_behave_as_natively(case, backend):
    check_case(runtime_program("memfd.c"), case, backend, manifest=LOCKED)


@pytest.mark.parametrize("way", WAYS)
def test_sharing_fails_loudly_and_the_line_that_it_names_allows_it(way):
    program = compile_program("files/sharing.c")
    refused = run_image(build_image(program, manifest=LOCKED), way).succeeded()
    assert refused.stdout == (b"EACCES\n" if way in ("send", "two-views") else b"ENOMEM\n")
    [line] = refused.stderr.decode().splitlines()
    allowed = run_image(build_image(program, manifest=LOCKED + advised_line(line)), way)
    assert (allowed.stdout, allowed.stderr) == (b"shared\n", b"")
