"""Only what control is shown to reach is patched, however much other bytes look like code."""

import cProfile
import pstats

import pytest

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.rewrite import rewrite_elf
from support import assert_same_as_native, compile_text
from support.rewrite_rules import check_blob
from support.small_objects import assemble, function, rewrite_of, symbols, without_sections

CODE = "mov eax, 39; syscall; ret"
DATA = f"data: {CODE}; data_end:"
SITE = "mov eax, 39; site: syscall"
READER = function("reader", "lea rsi, [rip + data]; ret")
LAST = function("last", "ret")
RELATIVE_JUMP = (
    "lea rdx, [rip + cases]; movsxd rax, dword ptr [rdx + rdi*4]; add rax, rdx; {} jmp rax"
)
PUSHES = ".fill 300, 1, 0x50"


def start(body):
    return function("_start", body)


def rodata(text):
    return f"\n.pushsection .rodata; .p2align 3; {text}; .popsection\n"


# Each has bytes from `data` to `data_end` that never run, and no use of their address betrays them.
NEVER_RUN = {
    "after a function": start("ret") + DATA + LAST,
    "after a function that ends in a call": start("call last") + DATA + LAST,
    "after a return": start(f"ret; {DATA}"),
    "after a jump": start(f"jmp 1f; {DATA} 1: ret"),
    "after ud2": start(f"ud2; {DATA}"),
    "after hlt": start(f"hlt; {DATA}"),
    "after exit": start(f"mov eax, 60; syscall; {DATA}"),
    "after exit_group": start(f"push 231; pop rax; xor edi, edi; syscall; {DATA}"),
    "after int 0x80": start(f"mov eax, 1; int 0x80; {DATA}"),
    "after a call that never returns": start(f"call die; {DATA}")
    + function("die", "call last; call halt; ret")
    + function("halt", "1: jmp 1b")
    + LAST,
    "after a call through a pointer": start(f"push rax; call rdx; {DATA}"),
    "with a frame of its own, after such a call": start(
        "push rax; call rdx; data: push rbp; mov eax, 39; syscall; pop rbp; ret; data_end:"
    ),
    "that a call jumps over": start(f"call 1f; {DATA} 1: pop rsi; ret"),
    "that is a callee's argument": start(f"call skip; {DATA} ret")
    + function("skip", "add qword ptr [rsp], 8; ret"),
    "within a function's symbol": start("call it; ret")
    + f".type it, @function; it: ret; {DATA} .size it, . - it",
    "that other data calls": start("ret") + f"call data; ret; {DATA}" + LAST,
    "that calls a function": start("ret") + f"data: call last; {CODE}; data_end:" + LAST,
    "after an absolute jump table": start(f"jmp [rdi*8 + cases]; {DATA} one: ret")
    + rodata("cases: .quad one, 0"),
    "after a relative one, with notrack": start(
        RELATIVE_JUMP.format("notrack") + f"; {DATA} 1: ret"
    )
    + rodata("cases: .long 1b - cases, 0"),
}
# These would be taken for code or padding, were their address not used.
READ = {
    "after a callee that may return": start(f"call last; {DATA}") + LAST,
    "after a system call of unknown number": start(f"mov eax, edi; syscall; {DATA}"),
    "after a branch that is always taken": start(f"xor eax, eax; jz 1f; {DATA} 1: ret"),
    "after a call and its padding": start(f"call last; .p2align 4; {DATA}") + LAST,
    "that is no-ops": start("site: syscall; ret; data: .fill 13, 1, 0x90; data_end:") + LAST,
    "that is INT3s": start("site: syscall; ret") + "data: .fill 13, 1, 0xcc; data_end:" + LAST,
    "that is a long no-op": start("site: syscall; ret")
    + "data: .byte 15, 31, 0x84, 0, 0, 0, 0, 0; data_end:"
    + LAST,
}
USES = {
    "lea": READER,
    "a load": function("reader", "movzx eax, byte ptr [rip + data + 1]; ret"),
    "an immediate": function("reader", "mov esi, offset data; ret"),
    "an index": function("reader", "movzx eax, byte ptr [rdi + data]; ret"),
    "a pointer": "\n.data\n.p2align 3\n.quad data\n",
}


def variants(text, *flags):
    """With symbols, stripped, and without even sections."""
    stripped = assemble(text, *flags, "-s")
    return assemble(text, *flags), stripped, without_sections(stripped)


def touches_data(program, labels):
    result = rewrite_of(program)
    check_blob(Elf(program.read_bytes(), "program"), result)
    patches = decode_blob(result.blob).edits.patches if result.blob else []
    return any(labels["data"] - len(it.code) < it.address < labels["data_end"] for it in patches)


def assert_data_is_left_alone(text, *flags):
    programs = variants(text, *flags)
    for program in programs:
        assert not touches_data(program, symbols(programs[0]))


@pytest.mark.parametrize("case", NEVER_RUN)
def test_data_is_not_patched(case):
    assert_data_is_left_alone(NEVER_RUN[case])


@pytest.mark.parametrize("case", READ)
def test_bytes_whose_address_is_used_are_not_patched(case):
    unread = assemble(READ[case])
    assert touches_data(unread, symbols(unread))
    for use in USES.values():
        program = assemble(READ[case] + use)
        assert not touches_data(program, symbols(program)), use


@pytest.mark.parametrize("packing", ["nopack-relative-relocs", "pack-relative-relocs"])
def test_a_relocated_pointer_counts_as_a_use(packing):
    text = READ["after a callee that may return"] + USES["a pointer"]
    assert_data_is_left_alone(text, f"-Wl,-pie,--no-dynamic-linker,-z,{packing}")


@pytest.mark.parametrize("call", ["{}@PLT", "[rip + {}@GOTPCREL]"])
@pytest.mark.parametrize(("callee", "returns"), [("abort", False), ("getpid", True)])
def test_an_import_that_never_returns_is_known_by_its_name(call, callee, returns):
    body = f"push rbx; call {call.format(callee)}; data: {SITE}; pop rbx; ret; data_end:"
    text = ".intel_syntax noprefix; .globl main\n" + function("main", body)
    program = compile_text(text, "-Wl,-z,noexecstack", suffix=".s")
    assert touches_data(program, symbols(program)) == returns


def test_a_jump_table_ends_where_the_next_table_starts():
    text = start(f"jmp [rdi*8 + cases]; {DATA} one: mov rsi, [rdi*8 + templates]; ret")
    assert_data_is_left_alone(text + rodata("cases: .quad one; templates: .quad data"))


def test_padding_must_lead_to_code():
    text = start("site: syscall; ret") + "data: .fill 13, 1, 0x90; .quad 1, 2; data_end:" + LAST
    assert_data_is_left_alone(text)


@pytest.mark.parametrize("size", [".size data, 8", ""])
def test_an_objects_symbol_outweighs_an_unwind_entry(size):
    program = assemble(start("ret") + function("it", f".type data, @object; {DATA} {size}"))
    assert not touches_data(program, symbols(program))


def test_code_that_is_read_or_is_part_of_other_code_keeps_its_bytes():
    for body in (
        f"mov bl, [rip + data]; data: mov eax, 39; data_end: syscall; {PUSHES}; ret",
        f"jz data + 1; data: mov eax, 0xc3909090; data_end: syscall; {PUSHES}; ret",
    ):
        assert_data_is_left_alone(start(body))


def test_a_doubted_site_in_a_function_is_reported():
    [site] = rewrite_of(assemble(NEVER_RUN["after a return"])).sites
    assert site.tactic == "trap" and "may be data" in site.reason


BARE = f".p2align 4; bare: {SITE}; ret\n"
# In each, control gets to `site`.
REACHED = {
    "the entry point": f"_start: {SITE}; hlt",
    "a call": start("call bare; ret") + BARE,
    "a jump from a function far away": start("ret") + BARE + LAST + function("far", "jmp bare"),
    "a chain of calls": start("call one; ret") + BARE + LAST + "one: call bare; ret",
    "a call through a register just loaded": "_start: lea rax, [rip + bare]; call rax; hlt\n"
    + BARE,
    "the end of an unwind entry": start("mov eax, 39") + "site: syscall; ret",
    "a function's cold part": start(f"jz cold; ret; back: {SITE}; ret")
    + function("cold", "jmp back"),
    "a callee that returns": start(f"call last; {SITE}; ret") + LAST,
    "a frame that is released": start(f"push rbx; call rdx; {SITE}; pop rbx; ret"),
    "a result that is used": start(f"call rdx; mov edi, eax; {SITE}; hlt"),
    "a path that joins proven code": start(f"jz 1f; call rdx; {SITE}; 1: ret"),
    "a retpoline": start(f"push rbx; call thunk; {SITE}; pop rbx; ret")
    + function("thunk", "call 2f; 1: pause; jmp 1b; 2: mov [rsp], rax; ret"),
    "a branch over data": start(f"jmp 1f; .byte 6, 7; 1: {SITE}; ret"),
    **{
        f"an absolute table's {prefix} jmp": start(
            f"{prefix} jmp [rdi*8 + cases]; one: ret; two: {SITE}; ret"
        )
        + rodata("cases: .quad one, two")
        for prefix in ("", "notrack")
    },
    **{
        f"a relative table's {prefix} jmp": start(
            RELATIVE_JUMP.format(prefix) + f"; cases: .long 1f - cases, 2f - cases; 1: ret;"
            f"2: {SITE}; ret"
        )
        for prefix in ("", "notrack")
    },
}


@pytest.mark.parametrize("case", REACHED)
def test_a_site_that_control_reaches_is_patched(case):
    programs = variants(REACHED[case])
    for program in programs:
        patched = [site.address for site in rewrite_of(program).sites if site.patched]
        assert patched == [symbols(programs[0])["site"]]


def test_a_functions_symbol_is_evidence_and_a_mere_label_is_none():
    for symbol, count in ((".type bare, @function", 1), (".globl bare", 0)):
        assert len(rewrite_of(assemble(start("ret") + BARE + symbol)).sites) == count


def calls_made_for(count):
    """The work for `count` sites and functions that no table describes and nothing proves."""
    sites = f"sites: .rept {count}; {CODE}; .endr\n"
    callers = f".rept {count}; 1: call sites; call bare; ret; nop; .byte 0x50"
    callers += rodata(".quad 1b") + ".endr"
    program = assemble(start("call bare; ret") + BARE + sites + LAST + callers, "-s")
    profile = cProfile.Profile()
    profile.runcall(rewrite_elf, Elf(program.read_bytes(), "program"))
    return pstats.Stats(profile).total_calls


def test_a_search_in_vain_does_not_take_quadratic_work():
    _with_imports, small, large = map(calls_made_for, (1, 200, 400))
    assert large < 2.2 * small


WITHOUT_TABLES = r"""
#define GETPID ({ long id; __asm__ volatile("syscall" : "=a"(id) : "a"(39) : "rcx", "r11"); id; })
#include <stdio.h>
__attribute__((constructor)) static void first(void) { GETPID; }
__attribute__((destructor)) static void last(void) { GETPID; }
int main(int count, char **words) {
    puts(words[0]);
    switch (count) {
    case 1: return GETPID;
    case 2: return puts("2");
    case 3: return GETPID + 1;
    case 4: return putchar(4);
    case 5: return getchar();
    }
}
"""


@pytest.mark.parametrize("flags", ["-O0 -pie", "-O0 -no-pie -fno-pie", "-O2 -fcf-protection"])
def test_main_and_initialisers_are_found_without_unwind_tables(flags):
    program = compile_text(WITHOUT_TABLES, *flags.split(), "-s", "-fno-asynchronous-unwind-tables")
    assert [site.patched for site in rewrite_of(program).sites] == [True] * 4


PRINTER = r"""
#include <stdio.h>
#define TABLE(name) #name ": mov $39, %eax; syscall; ret\n"
#define FUNCTION(body) ".p2align 4; .cfi_startproc\n" body ".cfi_endproc\n"
__asm__(".text\n" FUNCTION("ret\n") TABLE(between) FUNCTION("ret\n" TABLE(within))
        FUNCTION("push %rax; call abort@PLT\n" TABLE(after_abort))
        "calling: mov $39, %eax; syscall; jmp fflush@PLT\n"
        FUNCTION("get_pid: push $39; pop %rax; syscall; ret; filler: .fill 10, 1, 0x90\n")
        FUNCTION("ret\n"));
extern const unsigned char between[], within[], after_abort[], calling[], filler[];
long get_pid(void);
int main(void) {
    const unsigned char *tables[] = {between, within, after_abort, calling, filler};
    for (int index = 0; index < 5 * 8; index++) printf("%02x", tables[index / 8][index % 8]);
    return get_pid() <= 0;
}
"""


@pytest.mark.parametrize("command", ["gcc -pie", "gcc -no-pie -s", "musl-gcc -static -s"])
def test_a_program_reads_its_tables_of_code_unchanged(command):
    compiler, *flags = command.split()
    program = compile_text(PRINTER, *flags, compiler=compiler)
    assert_same_as_native(program, backend="sim").succeeded()


# It is the last thing before the C library, calls that, and only data holds its address.
LIKE_A_CALLBACK = r"""
#include <stdio.h>
extern const unsigned char template[];
const unsigned char *volatile pointer = template;
int main(void) {
    for (int index = 0; index < 8; index++) printf("%02x", pointer[index]);
    return puts("") < 0;
}
__asm__(".text; template: mov $39, %eax; syscall; jmp puts@PLT");
"""


@pytest.mark.parametrize("flags", ["", "-s", "-s -fno-asynchronous-unwind-tables"])
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_programs_table_is_not_taken_for_a_callback_of_its_library(compiler, flags):
    options = ("-static", "-fno-toplevel-reorder", *flags.split())
    program = compile_text(LIKE_A_CALLBACK, *options, compiler=compiler)
    assert_same_as_native(program, backend="sim").succeeded()
