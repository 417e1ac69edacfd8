"""A private mapping of a host file is copied from the host's view of it, once."""

import pytest

from sgxrewrite.support import abi
from support import build_image, compile_text, run_image
from support.hostile_host import assert_stopped, lying_loader, syscall_number

READER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
    int fd = open("file", O_RDWR);
    char *mapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0);
    volatile char *grown = mremap(mapped, 4096, 8192, MREMAP_MAYMOVE);
    putchar(*grown);
    pwrite(fd, "b", 1, 0);
    mprotect((char *)grown, 4096, PROT_NONE);
    mprotect((char *)grown, 4096, PROT_READ);
    fflush(stdout);
    int child = fork();
    putchar(*grown);
}
"""


@pytest.fixture
def image(tmp_path):
    (tmp_path / "file").write_text("a")
    return build_image(compile_text(READER, "-static", "-w"))


def test_what_the_program_has_checked_stays_as_it_was(image, tmp_path, backend):
    assert run_image(image, cwd=tmp_path, backend=backend).succeeded().stdout == b"aaa"


@pytest.mark.parametrize("call", ["mmap", "mremap"])
@pytest.mark.parametrize("address", [0x400000, abi.RUNTIME_BASE, 2**63 - abi.PAGE_SIZE])
def test_a_view_that_is_not_the_hosts_stops_the_enclave(image, tmp_path, call, address):
    lie = {"LIAR": "result", "LIAR_RESULT": str(address), "LIAR_NUMBER": str(syscall_number(call))}
    outcome = run_image(lying_loader(), image, cwd=tmp_path, env=lie)
    assert_stopped(outcome, "the host passed an address that is not its own")
    assert outcome.stdout == b""
