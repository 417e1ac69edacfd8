"""Which functions move, where they can be entered, and why the others are pinned."""

import functools
from pathlib import Path

import pytest

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.result import Rewrite
from sgxrewrite.passes.rewrite import rewrite_elf
from sgxrewrite.passes.shuffle import reasons
from sgxrewrite.passes.shuffle.rewrite import NotShuffled, shuffled_rewrite
from support import compile_text
from support.plan_rules import check_against_objdump, check_plan
from support.small_objects import (
    LIBRARIES,
    assemble,
    changed_copy,
    function,
    symbols,
    without_sections,
)

MOVES = ""
WORK = "mov eax, 1; mov edx, 2"
FAR = ".fill 200, 1, 0x90"
TABLE = ".pushsection .rodata; .p2align 2; @table: .long @one - @table, @two - @table; .popsection"
ARMS = f"@one: {WORK}; @two: {WORK}; ret"
LOAD = "lea rdx, [rip + @table]; movsxd rax, [rdx + rdi * 4]"
LABELS = ".pushsection .data; .p2align 3; @table: .quad @one, @two; .popsection"
SETJMP = "mov [rdi], rbx; mov rdx, [rsp]; mov [rdi + 8], rdx; ret"
PUSH = "push rbx; .cfi_adjust_cfa_offset 8"


def pair(first, second):
    """The case's own function, and another behind it."""
    return f"{first}\n.cfi_endproc\n{function('@other', second)}".removesuffix(".cfi_endproc\n")


def before_bare_code(first, code):
    return f"{first}\n.cfi_endproc\n{FAR}; @bare: {code}; {FAR}; .cfi_startproc; {WORK}; ret"


# A function's body and its fate. `@` starts a name of the case's own, and `@one` and `@two` must
# be entries if they move. The last column is the fate of `@other`.
CASES = {
    "a relative table": (f"{LOAD}; add rax, rdx; jmp rax; {ARMS}; {TABLE}", MOVES),
    "a table whose sum is a lea": (
        f"{LOAD}; lea rcx, [rdx + rax]; jmp rcx; {ARMS}; {TABLE}",
        MOVES,
    ),
    "a table whose case waits on the stack": (
        f"{LOAD}; add rax, rdx; mov [rsp - 8], rax; jmp [rsp - 8]; {ARMS}; {TABLE}",
        MOVES,
    ),
    "a table whose address waits on the stack": (
        "lea rdx, [rip + @table]; mov [rsp - 8], rdx; mov rcx, [rsp - 8];"
        f"movsxd rax, [rcx + rdi * 4]; add rax, rcx; notrack jmp rax; {ARMS}; {TABLE}",
        MOVES,
    ),
    "a table without optimising": (
        "lea rdx, [rdi * 4]; lea rax, [rip + @table]; mov eax, [rdx + rax]; cdqe;"
        f"lea rdx, [rip + @table]; add rax, rdx; jmp rax; {ARMS}; {TABLE}",
        MOVES,
    ),
    "a table that an array's offset points into": (
        f"lea rsi, [rip + @table + 4]; {LOAD}; add rax, rdx; jmp rax; {ARMS}; {TABLE}",
        MOVES,
    ),
    "a table that leads into a cold part": (
        pair(f"{LOAD}; add rax, rdx; jmp rax; @one: ret; {TABLE}", f"{WORK}; @two: {WORK}; ret"),
        MOVES,
        MOVES,
    ),
    "stored labels": (f"lea rax, [rip + @table]; jmp [rax + rdi * 8]; {ARMS}; {LABELS}", MOVES),
    "labels one and two bytes apart": (
        f"lea rax, [rip + @table]; jmp [rax + rdi * 8]; @one: push rax; @two: xor eax, eax;"
        f"@three: {WORK}; {WORK}; ret; {LABELS}; .pushsection .data; .quad @three; .popsection",
        MOVES,
    ),
    "a label that can only trap": (f"jmp [rdi]; @one: cld; @two: {WORK}; ret; {LABELS}", MOVES),
    "a stored label without a jump": (f"{WORK}; {ARMS}; {LABELS}", reasons.LABEL_STORED),
    "differences of labels": (
        "lea rdx, [rip + @table]; movsxd rax, [rdx + rdi * 4]; lea rcx, [rip + @]; add rax, rcx;"
        f"jmp rax; {ARMS}; .pushsection .rodata; @table: .long @one - @, @two - @; .popsection",
        reasons.COMPUTED_JUMP,
    ),
    "a stride into another function": (
        pair("lea rax, [rip + @other]; shl edi, 4; add rax, rdi; jmp rax", f"{WORK}; ret"),
        reasons.COMPUTED_JUMP,
        reasons.COMPUTED_TARGET,
    ),
    "a call past another function's start": (
        pair("lea rax, [rip + @other]; add rax, 5; call rax; ret", f"{WORK}; ret"),
        reasons.COMPUTED_JUMP,
        reasons.COMPUTED_TARGET,
    ),
    "a pointer that glibc hides": (
        "mov rax, [rdi]; ror rax, 17; xor rax, fs:[0x30]; jmp rax",
        MOVES,
    ),
    "a difference of functions": (
        pair("lea rax, [rip + @other]; lea rdx, [rip + @]; sub rax, rdx; ret", f"{WORK}; ret"),
        MOVES,
        MOVES,
    ),
    "a label that is handed out": (
        f"lea rax, [rip + 1f]; mov [rdi], rax; 1: {WORK}; ret",
        reasons.LABEL_TAKEN,
    ),
    "data that does not decode": (f"{WORK}; ret; .byte 6, 7", reasons.UNDECODABLE),
    "data that decodes": (f"{WORK}; ret; .long 0xc3505050", reasons.UNREACHED),
    "a load from a function": (
        pair("mov eax, [rip + @other + 1]; ret", f"{WORK}; ret"),
        MOVES,
        reasons.READ_AS_DATA,
    ),
    "a load through a function's address": (
        pair("lea rcx, [rip + @other]; mov eax, [rcx + 1]; ret", f"{WORK}; ret"),
        MOVES,
        reasons.READ_AS_DATA,
    ),
    "an object's symbol": (f".type @in, @object; {WORK}; @in: {WORK}; ret", reasons.READ_AS_DATA),
    "a jump into an instruction": (f"jz 1f + 1; 1: {WORK}; ret", reasons.SPLIT_INSTRUCTION),
    "a jump past a lock prefix": ("jz 1f + 1; 1: lock inc dword ptr [rdi]; ret", MOVES),
    "a call of the next instruction": ("call 1f; 1: pop rax; ret", reasons.CALLS_ITS_BODY),
    "a retpoline": (
        "call 2f; 1: pause; lfence; jmp 1b; 2: mov [rsp], rax; ret",
        reasons.CALLS_ITS_BODY,
    ),
    "a transaction": (pair(f"xbegin @other; xend; ret; {FAR}", f"{WORK}; ret"), MOVES, MOVES),
    "operands behind VEX and EVEX, and before immediates": (
        "vpshufd ymm0, [rip + cell], 5; vpaddd zmm1, zmm2, [rip + cell];"
        "vblendvps xmm0, xmm1, [rip + cell], xmm3; mov word ptr [rip + cell], 0x505;"
        "cmp dword ptr [rip + cell], 0x5050505; pshufd xmm0, [rip + cell], 13; ret",
        MOVES,
    ),
    "an operand that counts from EIP": (f"mov eax, [eip + 64]; {WORK}; ret", reasons.UNDECODABLE),
    "traps": (f"jz 1f; int3; {WORK}; ud2; 1: hlt", MOVES),
    **{
        instruction: (f"{WORK}; {instruction}; ret", reasons.ILLEGAL)
        for instruction in ("syscall", "rdtsc", "int 0x80", "in al, dx", "wrgsbase rax", "pop fs")
    },
    "running into the next function": (pair(WORK, f"{WORK}; ret"), MOVES, MOVES),
    "running into pinned code": (pair(WORK, "cpuid; ret"), reasons.TIED, reasons.ILLEGAL),
    "a last call that may return": (pair("call rdi", "cpuid; ret"), reasons.TIED, reasons.ILLEGAL),
    "a last call that cannot": (pair("call dies", "cpuid; ret"), MOVES, reasons.ILLEGAL),
    "a short jump to pinned code": (
        pair("jmp @other", "cpuid; ret"),
        reasons.TIED,
        reasons.ILLEGAL,
    ),
    "a short jump from pinned code": (
        pair("int 4; jmp @two", f"@one: {WORK}; @two: {WORK}; ret"),
        reasons.ILLEGAL,
        MOVES,
    ),
    "a jump from code without an unwind entry": (
        before_bare_code(f"@one: {WORK}; @two: {WORK}; ret", "jmp @two"),
        MOVES,
    ),
    "a jump from behind bytes that do not decode": (
        pair(f"@one: {WORK}; @two: {WORK}; ret", f"jmp 1f; .byte 6; 1: {FAR}; jmp @two"),
        MOVES,
        reasons.UNDECODABLE,
    ),
    "calling what reads its return address": (
        pair("call @other; ret", f"{PUSH}; mov rax, [rsp + 8]; ud2"),
        reasons.RETURN_ADDRESS_KEPT,
        MOVES,
    ),
    "calling what reads another word": (
        pair("call @other; ret", f"{PUSH}; mov rax, [rsp]; ud2"),
        MOVES,
        MOVES,
    ),
    "calling what only fences on it": (
        pair("call @other; ret", "lock or qword ptr [rsp], 0; ret"),
        MOVES,
        MOVES,
    ),
    "calling what jumps to a reader": (
        pair("call @other; ret", "xor esi, esi; jmp keeper"),
        reasons.RETURN_ADDRESS_KEPT,
        MOVES,
    ),
    "calling a reader through a pointer": (
        "call [rip + @slot]; ret; .pushsection .data; @slot: .quad keeper; .popsection",
        reasons.RETURN_ADDRESS_KEPT,
    ),
    "calling a reader without an unwind entry": (
        before_bare_code("call @bare; ret", "test esi, esi; jz 1f; ret; 1: pop [rdi]; ud2"),
        reasons.RETURN_ADDRESS_KEPT,
    ),
}
NAMES = {case: f"case{number}_" for number, case in enumerate(CASES)}
KINDS = {"fixed": (), "relocated": ("-pie",), "packed": ("-pie", "-Wl,-z,pack-relative-relocs")}


@functools.cache
def planned(path):
    elf = Elf(Path(path).read_bytes(), str(path))
    result = shuffled_rewrite(elf, ordinary := rewrite_elf(elf))
    return elf, check_plan(elf, ordinary, result), result.shuffle


def fate(report, address):
    return next((each.reason for each in report.pinned if each.address == address), MOVES)


@functools.cache
def all_cases(kind):
    parts = [".intel_syntax noprefix\n.globl _start\n.data\ncell: .quad 0\n.text\n"]
    parts += [function("_start", f"{WORK}; ud2"), function("dies", f"{WORK}; ud2")]
    parts += [function("keeper", SETJMP), function("apart", f"{FAR}; ret")]
    for case, (body, *_) in CASES.items():
        text = body.replace("@object", "%object").replace("@", NAMES[case])
        parts.append(function(NAMES[case], text))
        # The rewriter's jumps go into this one's padding, and not into the next case's.
        parts.append(function(f"{NAMES[case]}apart", f"{FAR}; ret"))
    flags = ("-nostdlib", *(KINDS[kind] or ("-static", "-no-pie")))
    path = compile_text("".join(parts), *flags, suffix=".s")
    return symbols(path), *planned(path)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_the_fate_of_a_function(case, kind):
    addresses, _, layout, report = all_cases(kind)
    name, (_, *fates) = NAMES[case], CASES[case]
    if fates == [reasons.LABEL_STORED] and kind == "fixed":
        fates = [MOVES]  # nothing tells those words from numbers
    for own, expected in zip((name, f"{name}other"), fates, strict=False):
        assert fate(report, addresses[own]) == expected
        assert layout.moves(addresses[own]) == (expected == MOVES)
    for label in filter(None, (addresses.get(name + each) for each in ("one", "two", "three"))):
        assert (label in layout.entries) == layout.moves(label)


@pytest.mark.parametrize("kind", KINDS)
def test_objdump_finds_the_same_fields_in_the_cases(kind):
    _, elf, layout, report = all_cases(kind)
    assert check_against_objdump(elf, layout, report.pinned) > 20


def test_functions_that_run_into_each_other_are_one_unit():
    addresses, _, layout, _ = all_cases("fixed")
    for case, are_joined in (("running into the next function", True), ("a transaction", False)):
        first, second = (layout.unit_at(addresses[NAMES[case] + each]) for each in ("", "other"))
        assert (first == second) == are_joined


def test_an_entry_gets_the_longest_jump_that_fits():
    addresses, _, layout, _ = all_cases("relocated")
    name = NAMES["labels one and two bytes apart"]
    opcodes = [layout.text_at(addresses[name + each], 1) for each in ("one", "two", "three")]
    assert opcodes == [b"\x50", b"\xeb", b"\xff"]
    assert layout.text_at(addresses[NAMES["a label that can only trap"] + "one"], 1) == b"\x06"


COMPILED = r"""
extern "C" { int _setjmp(void *), puts(const char *), vfork(); void *malloc(unsigned long); }
struct Guard { ~Guard() { puts("out"); } };
#define KEPT extern "C" __attribute__((noinline, used))
KEPT int jumps(void *buffer) { return _setjmp(buffer) + 1; }
KEPT int forks() { return vfork() + 1; }
KEPT void *whence() { return __builtin_return_address(0); }
KEPT int asks() { return whence() != 0; }
KEPT int catches(int n) { Guard g;
                          try { if (puts("in")) throw n; } catch (int m) { n += m; } return n; }
KEPT int chooses(int n) {
    switch (n) { case 0: return puts("a"); case 1: n = puts("b"); case 2: n *= puts("c"); break;
                 case 3: return catches(n); case 4: __builtin_trap(); case 5: malloc(puts("d")); }
    return n;
}
KEPT int interprets(const char *code) {
    static void *const steps[] = {&&print, &&stop};
    goto *steps[*code++]; print: puts(code); goto *steps[*code++]; stop: return *code;
}
int main() {}
"""
BUILDS = [
    pytest.param(
        compiler, flags, id=f"{compiler} {flags}", marks=[pytest.mark.corpus] * (index > 0)
    )
    for compiler in ("g++", "clang++")
    for index, flags in enumerate(
        (
            "-O2",
            "-O0",
            "-Os -fno-plt",
            "-O2 -fno-pie -no-pie",
            "-O2 -static",
            "-O2 -fPIC -shared -fcf-protection -Wl,-z,ibtplt",
            "-O2 -Wl,-z,noseparate-code",
        )
    )
]


@pytest.mark.parametrize(("compiler", "flags"), BUILDS)
def test_what_compilers_make(compiler, flags):
    path = compile_text(COMPILED, "-w", *flags.split(), suffix=".cpp", compiler=compiler)
    addresses, (elf, layout, report) = symbols(path), planned(path)
    check_against_objdump(elf, layout, report.pinned)
    # Nothing may rest on sections or on the full symbol table.
    for each in (report, planned(without_sections(path))[2]):
        for name in ("jumps", "forks", "asks"):
            assert fate(each, addresses[name]) == reasons.RETURN_ADDRESS_KEPT
        for name in ("whence", "chooses", "interprets"):
            assert fate(each, addresses[name]) == MOVES
        # A static program's `_Unwind_Resume` is seen to read its return address.
        assert fate(each, addresses["catches"]) == MOVES or "-static" in flags
    assert {"jumps", "forks", "asks"} <= {each.name for each in report.pinned}


@pytest.mark.parametrize(
    "name", [pytest.param("libsqlite3.so.0", marks=pytest.mark.corpus), "libssl.so.3"]
)
def test_nearly_all_of_a_library_moves(name):
    report = planned(LIBRARIES / name)[2]
    assert report.moved_bytes >= 0.95 * report.code_bytes


@pytest.mark.corpus
@pytest.mark.parametrize(
    "path",
    [
        *(LIBRARIES / each for each in ("libsqlite3.so.0", "libssl.so.3", "libcrypto.so.3")),
        *(LIBRARIES / each for each in ("libc.so.6", "libstdc++.so.6", "libgmp.so.10")),
        *(Path("/usr/bin", each) for each in ("perl", "python3", "busybox", "luajit")),
    ],
    ids=lambda path: path.name,
)
def test_objdump_finds_the_same_fields(path):
    elf, layout, report = planned(path)
    assert check_against_objdump(elf, layout, report.pinned) > 1000


def refusal(path):
    with pytest.raises(NotShuffled) as error:
        shuffled_rewrite(Elf(Path(path).read_bytes(), "object"), Rewrite())
    assert "[shuffle]" in error.value.remedy
    return error.value.cause


PLAIN = function("_start", f"{WORK}; ud2")


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("_start: ud2", (), "no unwind tables"),
        (function("_start", "syscall; ud2"), (), "none of its code can move"),
        (PLAIN, ("-Wl,-N",), "writable"),
        (f"{PLAIN}.lcomm big, 0x7ff00000", (), "more than 2 GiB"),
        (f"{PLAIN}caml_program: ret", (), "OCaml"),
    ],
)
def test_a_refusal_gives_its_reason(text, flags, cause):
    assert cause in refusal(assemble(text, *flags))


def test_text_relocations_are_refused():
    text = f".intel_syntax noprefix\n{function('here', 'ret')}.quad here\n"
    path = compile_text(text, "-nostdlib", "-shared", "-Wl,-z,notext", suffix=".s")
    assert "text relocations" in refusal(path)


def test_too_much_code_is_refused_unread():
    path = assemble(PLAIN, "-Wl,-z,noseparate-code")
    size = 129 << 20
    grown = changed_copy(path, 64 + 32, "<QQ", size, size)
    with open(grown, "r+b") as file:
        file.truncate(size)
    assert "the limit is 128 MiB" in refusal(grown)


def test_the_room_shrinks_to_stay_within_reach():
    planned(assemble(f"{PLAIN}.lcomm big, 0x7e000000"))
