"""Which bytes count as sites, in real objects of every kind. objdump is the second opinion."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

from sgxrewrite.elf.reader import Elf, ElfError
from sgxrewrite.passes.find_functions import Ranges
from sgxrewrite.passes.go_tables import SIGNATURE, find_go_functions
from sgxrewrite.passes.rewrite import rewrite_elf
from support import compile_text, run, scratch_folder
from support.rewrite_rules import check_blob
from support.small_objects import (
    LIBRARIES,
    assemble,
    changed_copy,
    function,
    objdump_sites,
    rewrite_of,
    symbols,
    without_sections,
)

HELLO = """
#include <stdio.h>
#include <unistd.h>
int main(void) {
    long pid;
    __asm__ volatile("syscall" : "=a"(pid) : "a"(39) : "rcx", "r11");
    return printf("%d\\n", pid == getpid()) < 0;
}
"""
KINDS = {
    "pie": ("gcc", "-pie"),
    "fixed address": ("gcc", "-no-pie"),
    "static": ("gcc", "-static"),
    "static pie": ("gcc", "-static-pie"),
    "musl": ("musl-gcc", "-pie"),
    "static musl": ("musl-gcc", "-static"),
}
C_LIBRARIES = [LIBRARIES / "libc.so.6", "/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"]


def found_sites(path):
    return {(site.address, site.kind) for site in rewrite_of(path).sites}


@pytest.mark.parametrize("path", [*C_LIBRARIES, "/usr/bin/busybox"])
def test_nearly_every_syscall_is_patched(path):
    result = rewrite_of(path)
    assert found_sites(path) <= objdump_sites(path)
    syscalls = {address for address, kind in objdump_sites(path) if kind == "syscall"}
    patched = syscalls & {site.address for site in result.sites if site.patched}
    # musl has no unwind tables, so nothing vouches for a few of its callbacks.
    assert len(patched) >= (0.97 if "musl" in str(path) else 0.99) * len(syscalls) > 40
    check_blob(Elf(Path(path).read_bytes(), "object"), result)


@pytest.mark.parametrize("kind", KINDS)
def test_sites_are_found_without_symbols_or_sections(kind):
    compiler, flag = KINDS[kind]
    program = compile_text(HELLO, flag, compiler=compiler)
    stripped = compile_text(HELLO, flag, "-s", compiler=compiler)
    assert objdump_sites(program)
    for variant in (program, stripped, without_sections(stripped)):
        assert found_sites(variant) == objdump_sites(program)


def installed_objects():
    for folder in ("/usr/bin", "/usr/sbin", LIBRARIES):
        for path in sorted(Path(folder).iterdir()):
            if path.is_file() and not path.is_symlink() and os.access(path, os.R_OK):
                with contextlib.suppress(ElfError):
                    yield path, Elf(path.read_bytes(), str(path))


@pytest.mark.corpus
def test_nearly_all_system_calls_of_the_installed_functions_are_proven():
    """objdump's linear sweep is right within nearly every function that `.eh_frame` describes."""
    expected = patched = 0
    for path, elf in installed_objects():
        result = rewrite_elf(elf)
        check_blob(elf, result)
        if any(site.kind == "syscall" for site in result.sites):
            functions = described_functions(path)
            swept = {
                at for at, kind in objdump_sites(path) if kind == "syscall" and at in functions
            }
            expected += len(swept)
            patched += len(swept & {site.address for site in result.sites if site.patched})
    assert patched >= 0.99 * expected > 500


def described_functions(path):
    frames = run("readelf", "--debug-dump=frames,no-follow-links", path).succeeded().stdout
    found = re.findall(rb"pc=([0-9a-f]+)\.\.([0-9a-f]+)", frames)
    return Ranges(range(int(start, 16), int(end, 16)) for start, end in found)


def check_tables_are_left_alone(path):
    """These keep cipher tables in .text, some of whose bytes look like sites."""
    elf = Elf(Path(path).read_bytes(), "object")
    functions = described_functions(path)
    undescribed = [site for site in rewrite_of(path).sites if site.address not in functions]
    # Their only code without an FDE that holds a site probes the processor, and stands together.
    assert {site.kind for site in undescribed} <= {"cpuid", "rdtsc"}
    addresses = [site.address for site in undescribed]
    assert max(addresses, default=0) - min(addresses, default=0) < 2048
    for site in undescribed:
        assert b"\x0f\xa2" in elf.read(addresses[0] - 1024, 2048), site
    check_blob(elf, rewrite_of(path))


@pytest.mark.parametrize("name", ["libcrypto.so.3", "libgcrypt.so.20"])
def test_no_data_is_patched_in_crypto_libraries(name):
    check_tables_are_left_alone(LIBRARIES / name)
    assert set() < found_sites(LIBRARIES / name) <= objdump_sites(LIBRARIES / name)


def test_a_linear_sweep_would_patch_libcryptos_data():
    assert objdump_sites(LIBRARIES / "libcrypto.so.3") - found_sites(LIBRARIES / "libcrypto.so.3")


def test_no_data_is_patched_in_node():
    node = Path(shutil.which("node")).resolve()
    libraries = [path for path in LIBRARIES.glob("libnode.so.*") if not path.is_symlink()]
    for path in [node] if node.stat().st_size > 1 << 20 else libraries:
        check_tables_are_left_alone(path)


DATA = {
    "a shuffle mask": ".byte 0, 13, 10, 7, 4, 1, 14, 11, 8, 15, 5, 2, 12, 9, 6, 3",
    "decodable bytes that never return": "mov eax, 1; syscall; add eax, ebx",
    "a privileged instruction": "mov eax, 1; syscall; out dx, al; ret",
    "a branch into an instruction": "jne 1f + 1; 1: mov eax, 1; syscall; ret",
    "an object's symbol": ".type it, @object; it: mov eax, 1; syscall; ret; .size it, . - it",
}


@pytest.mark.parametrize("data", DATA)
def test_data_between_functions_is_no_site(data):
    text = function("_start", "ret") + DATA[data] + "\n" + function("last", "ret")
    assert rewrite_of(assemble(text)).sites == ()


@pytest.mark.parametrize("table", ["mov eax, 1; syscall; ret", ".byte 6; mov eax, 1; syscall"])
def test_data_inside_a_function_is_no_site(table):
    body = f"mov edi, [rip + table]; mov eax, 60; site: syscall; hlt; table: {table}"
    program = assemble(function("_start", body))
    assert found_sites(program) == {(symbols(program)["site"], "syscall")}


def test_bytes_inside_another_instruction_are_no_site():
    assert rewrite_of(assemble(function("_start", "mov eax, 0xa20f050f; ret"))).sites == ()


def test_an_instruction_that_capstone_lacks_hides_only_its_own_path():
    body = "jz 1f; .byte 0x0f, 0x01, 0xe8; ret; 1: mov eax, 60; site: syscall; hlt"
    program = assemble(function("_start", body))
    assert [site.patched for site in rewrite_of(program).sites] == [True]


@pytest.mark.parametrize(
    ("body", "claims"),
    [("wrgsbase rax", True), ("wrgsbase r9d", True), ("wrfsbase rax; rdgsbase rax", False)],
)
def test_a_claim_on_gs_is_flagged(body, claims):
    result = rewrite_of(assemble(function("_start", f"{body}; ret")))
    assert (result.claims_gs, bool(result.blob)) == (claims, claims)


@pytest.mark.parametrize("flags", [[], pytest.param(["-buildmode=pie"], marks=pytest.mark.corpus)])
def test_every_site_of_a_stripped_go_program_is_patched(flags):
    folder = scratch_folder()
    (folder / "main.go").write_text('package main\nimport "os"\nfunc main() { os.Exit(0) }\n')
    command = ("go", "build", *flags, "-ldflags=-s -w", "-o", "main", "main.go")
    run(*command, cwd=folder, env={"CGO_ENABLED": "0"}, timeout=500).succeeded()
    for program in (folder / "main", without_sections(folder / "main")):
        assert found_sites(program) == objdump_sites(folder / "main")
        assert [site for site in rewrite_of(program).sites if site.reason] == []
    data = (folder / "main").read_bytes()
    functions = find_go_functions(Elf(data, "main"))
    field = data.index(b"\xf1" + SIGNATURE) + 24
    for stated_base in (functions[0].start, functions[0].start + 16, 1 << 63):
        changed = changed_copy(folder / "main", field, "<Q", stated_base)
        assert find_go_functions(Elf(changed.read_bytes(), "main")) == functions
