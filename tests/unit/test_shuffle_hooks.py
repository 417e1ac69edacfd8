"""What an image that shuffles finds in each object: unwinders, hooks, and switches of stacks."""

import shutil
from pathlib import Path

import pytest

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.rewrite import rewrite_elf
from sgxrewrite.passes.shuffle.hooks import find_needs
from sgxrewrite.passes.shuffle.plan import header_of
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError
from support import compile_text
from support.small_objects import LIBRARIES, assemble, function, make_library, symbols

SAVES = "push rbp; push rbx; push r12; push r13"
RESTORES = "pop r13; pop r12; pop rbx; pop rbp; ret"
SWITCHES = {
    "by an argument": f"{SAVES}; mov rax, rsp; mov rsp, rdi; {RESTORES}",
    "behind a pointer": f"{SAVES}; mov [rdi], rsp; mov rsp, [rsi]; {RESTORES}",
    "through a register": f"{SAVES}; mov [rdi], rsp; mov rax, [rsi + 8]; mov rsp, rax; {RESTORES}",
    "after a pop": "push rdi; nop; pop rdx; mov rsp, [rdx + 0xa0]; ret",
    "by exchange": f"{SAVES}; xchg [rdi], rsp; {RESTORES}",
    "by a callback's result": f"{SAVES}; mov rdi, rsp; call rsi; mov rsp, rax; {RESTORES}",
    "by a shift": f"{SAVES}; mov rax, [rdi]; add rsp, rax; add rbp, rax; {RESTORES}",
    "to a fresh stack": f"{SAVES}; mov rbx, rsp; lea rsp, [rdi + rsi]; call rdx; ud2",
    "unoptimised": "push rbp; mov rbp, rsp; mov [rbp - 8], rdi; mov rax, [rbp - 8];"
    "mov rsp, rax; ret",
}
RESTORER_TEST = "movabs rcx, 0x50f0000000fc0c7; cmp [rdx + 1], rcx; ret"
LAYOUT = "mov qword ptr [rbx + 0xa0], 0; mov rdx, [rbx + 0x98]; lea rsi, [rbx + 0xa8]"
OWN_FRAMES = """
#include <alloca.h>
#include <setjmp.h>
jmp_buf back;
__attribute__((noinline)) void use(void *volatile place) { if (!place) longjmp(back, 1); }
int main(int count, char **words) {
    _Alignas(64) char aligned[64];
    for (int i = 0; i < count; i++) { char varying[count + i]; use(varying); use(aligned); }
    use(alloca(count));
    return setjmp(back);
}
"""


def elf_of(path):
    return Elf(Path(path).read_bytes(), str(path))


@pytest.mark.parametrize("has_unwind_entry", [True, False])
@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_of_stacks_is_flagged(name, has_unwind_entry):
    body = function("switch", SWITCHES[name]) if has_unwind_entry else SWITCHES[name]
    elf = elf_of(
        assemble(function("_start", "lea rdi, [rsp + 8]; ret") + body, "-Wl,--eh-frame-hdr")
    )
    assert header_of(rewrite_elf(elf, with_hooks=True).blob).flags == abi.REWRITE_SWITCHES_STACKS
    assert not rewrite_elf(elf).blob


@pytest.mark.parametrize(
    "command",
    [
        ("gcc", "-O0"),
        ("gcc", "-O2", "-static"),
        ("musl-gcc", "-Os", "-static"),
        pytest.param(("clang", "-O0"), marks=pytest.mark.corpus),
        pytest.param(("clang", "-O2"), marks=pytest.mark.corpus),
    ],
    ids=" ".join,
)
def test_alloca_realigned_frames_and_longjmp_are_no_switch(command):
    program = compile_text(OWN_FRAMES, *command[1:], compiler=command[0])
    assert find_needs(elf_of(program)).stack_switch is None


@pytest.mark.parametrize(
    "name",
    [
        *("libc.so.6", "ld-linux-x86-64.so.2", "libgcc_s.so.1", "libstdc++.so.6"),
        *("libcrypto.so.3", "libssl.so.3", "libsqlite3.so.0"),
        *(pytest.param(it, marks=pytest.mark.corpus) for it in ("nginx", "redis-server")),
    ],
)
def test_common_objects_switch_no_stacks(name):
    path = LIBRARIES / name if ".so" in name else shutil.which(name)
    assert find_needs(elf_of(path)).stack_switch is None


def test_a_hook_passes_over_instructions_that_are_too_short():
    body = f"push rbx; mov rbx, rdi; later: {LAYOUT}; {RESTORER_TEST}"
    program = assemble(function("_start", body), "-Wl,--eh-frame-hdr")
    result = rewrite_elf(elf_of(program), with_hooks=True)
    assert result.hooks == ("unwinder",)
    [patch] = decode_blob(result.blob).edits.patches
    assert patch.address == symbols(program)["later"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"mov rbx, rdi; {LAYOUT.replace('0x98', '0x90')}", "unknown layout"),
        (f"mov rbx, rsi; {LAYOUT}", "unknown layout"),
        (f"mov rbx, rdi; mov eax, edx; {LAYOUT}", "no room for the hook"),
    ],
)
def test_an_unwinder_that_cannot_be_hooked_is_refused(body, cause):
    elf = elf_of(assemble(function("_start", f"{body}; {RESTORER_TEST}"), "-Wl,--eh-frame-hdr"))
    with pytest.raises(SgxRewriteError, match=cause):
        rewrite_elf(elf, with_hooks=True)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("libgcc_s.so.1", "int other;", "unknown layout"),
        ("libtrace.so", "void _ULx86_64_step(void) {}", "with libunwind"),
        ("libcxx.so", 'char message[] = "libunwind: %s - %s";', "LLVM's libunwind"),
    ],
)
def test_another_unwinder_is_refused(name, text, cause, tmp_path):
    with pytest.raises(SgxRewriteError, match=cause):
        find_needs(elf_of(make_library(tmp_path / name, text)))
