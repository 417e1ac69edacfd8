"""The tactics, and rewritten code against the original on the real processor."""

import random
import struct

import pytest

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.apply import apply_rewrite
from sgxrewrite.passes.blob import decode_blob
from support import assert_same_as_native, run
from support.rewrite_rules import check_blob
from support.small_objects import assemble, executable_file, function, rewrite_of, symbols

FAR = ".fill 300, 1, 0x50; ret"  # pushes, which are too short to overwrite
RESTORER = ".byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0; site: syscall; hlt"
NEXT = ".type {0}, @function; {0}:"  # padding counts only before proven code
PADDED = f"ret; .p2align 4; {NEXT.format('other')} ret"

# The function's body, then the tactic, and the label at which its window starts.
CASES = {
    "the nearest long instruction": (
        "mov edi, 1; here: mov eax, 60; push rax; site: syscall; ret",
        ("overwrite", "here"),
    ),
    "padding after a short one": (f"push rax; site: syscall; {PADDED}", ("padding", "site")),
    "padding rather than a window that is jumped into": (
        f"mov eax, 60; site: syscall; jz site; {PADDED}",
        ("padding", "site"),
    ),
    "a window that is jumped into rather than nothing": (
        f"here: mov eax, 60; site: syscall; jz site; {FAR}",
        ("overwrite", "here"),
    ),
    "padding that only an earlier instruction reaches": (
        f"jmp 1f; .p2align 4; 1: .fill 122, 1, 0x50; here: xor eax, eax; push rax; site: syscall;"
        f"{FAR}",
        ("padding", "here"),
    ),
    "a relay through small padding": (
        "site: syscall; .fill 90, 1, 0x50; jmp 1f; .p2align 4; 1: .fill 96, 1, 0x50;" + PADDED,
        ("padding", "site"),
    ),
    "the address field of a live no-op": (
        f"site: syscall; .byte 15, 31, 0x84, 0, 0, 0, 0, 0; {FAR}",
        ("padding", "site"),
    ),
    "plain no-ops after a return": (
        f"site: syscall; ret; .fill 13, 1, 0x90; {NEXT.format('other')} ret",
        ("padding", "site"),
    ),
    "no padding that is jumped to": (
        "site: syscall; jz 1f; ret; 1: .fill 11, 1, 0x90;" + NEXT.format("other") + "ret",
        ("trap", None),
    ),
    "no padding that a computed jump may reach": (
        "site: syscall; jmp rax; .fill 12, 1, 0x90;" + NEXT.format("other") + "ret",
        ("trap", None),
    ),
    "padding in a function whose computed jump is an absolute table's": (
        "site: syscall; jmp [rax*8 + cases]; .fill 7, 1, 0x90; last: ret;"
        ".pushsection .rodata; cases: .quad last, 0; .popsection",
        ("padding", "site"),
    ),
    "padding in a function whose computed jump is a relative table's": (
        "site: syscall; lea rdx, [rip + cases]; movsxd rax, dword ptr [rdx + rax*4]; add rax, rdx;"
        "jmp rax; .fill 14, 1, 0x90; last: ret;"
        ".pushsection .rodata; cases: .long last - cases, 0; .popsection",
        ("padding", "site"),
    ),
    "no window across a move to SS": (
        f"mov eax, 1; mov ss, eax; site: syscall; {FAR}",
        ("trap", None),
    ),
    "no copy of an EIP-relative operand": (
        f"lea eax, [eip + 64]; site: syscall; {FAR}",
        ("trap", None),
    ),
    "no window across a call": (
        f"mov eax, 1; call rdx; site: syscall; pop rax; {FAR}",
        ("trap", None),
    ),
    "no window across a return": (
        f"jz site; mov eax, 1; ret; site: syscall; {FAR}",
        ("trap", None),
    ),
    "no window across a site": (f"mov eax, 1; cpuid; site: syscall; {FAR}", ("trap", None)),
    "no overwriting of a locked instruction": (
        f"jz 1f; lock; 1: inc dword ptr [rax + 256]; site: syscall; {FAR}",
        ("trap", None),
    ),
    "no jump across two pages": (
        f".fill 4093, 1, 0x50; mov eax, 1; site: syscall; {FAR}",
        ("trap", None),
    ),
    "no site with a prefix": ("mov eax, 60; site: .byte 0x48; syscall; ret", ("trap", None)),
    "no signal restorer that only its bytes mark": (RESTORER, ("trap", None)),
    "a signal restorer that an FDE marks": (
        f".cfi_signal_frame; {RESTORER}",
        ("overwrite", "_start"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_tactic(case):
    body, (tactic, window) = CASES[case]
    program = assemble(function("_start", body))
    result, labels = rewrite_of(program), symbols(program)
    check_blob(Elf(program.read_bytes(), "program"), result)
    [site] = [each for each in result.sites if each.address == labels["site"]]
    assert site.tactic == tactic
    if window is None:
        assert site.reason and "may be data" not in site.reason
    else:
        assert {patch.stands_for for patch in decode_blob(result.blob).edits.patches} == {
            labels[window]
        }


def test_code_that_is_relocated_or_writable_is_left_alone():
    text = function("_start", "movabs rax, offset _start; syscall; ret")
    for flags in (["-Wl,-N"], ["-Wl,-pie,-z,notext,--no-dynamic-linker"]):
        [site] = rewrite_of(assemble(text, *flags)).sites
        assert (site.tactic, site.reason) == ("trap", "its code is written to at run time")


# The gate stands in for the runtime's: it counts, makes the call, and returns to RCX.
HARNESS = """
.data
state: .fill 8, 8, 0x0123456789abcdef
resume: .quad 0
gate_calls: .quad 0
.text
gate:
    mov [rip + resume], rcx
    mov rcx, [rip + gate_calls]; lea rcx, [rcx + 1]; mov [rip + gate_calls], rcx
    .byte 0x48; syscall
    mov rcx, [rip + resume]
    jmp rcx
report:
    pushfq; push rax; push rbx; push rcx; push rdx; push rsi; push rdi; push r8; push [rip + state]
    mov edi, 1; mov rsi, rsp; mov edx, 72; mov eax, edi; .byte 0x48; syscall
    add rsp, 64; popfq; lea rsi, [rax + 9]; ret
finish:
    mov edi, 2; lea rsi, [rip + gate_calls]; mov edx, 8; mov eax, 1; .byte 0x48; syscall
    xor edi, edi; mov eax, 60; .byte 0x48; syscall; hlt
"""
STEPS = [
    "add {a}, {b}",
    "xor {a}, {b}",
    "cmp {a}, {b}",
    "adc {a}, {number}",
    "mov {a}, {number}",
    "add {a}, [rip + state]",
    "xor [rip + state], {a}",
    "lea {a}, [rip + state]",
    "add qword ptr [rip + state], {number}",
    "cmp byte ptr [rip + state], 7",
    "add word ptr [rip + state], 0x1234",
    "lock add [rip + state], {a}",
    "movq xmm0, [rip + state]; movq {a}, xmm0",
    "push {a}; pop {b}",
    "j{condition} {label}",
    "{{disp32}} j{condition} {label}",
    "jmp {label}; .p2align 4",
    ".p2align 4",
    "push 102; pop rax; syscall",  # getuid
    "push 102; pop rax; j{condition} {label}; syscall",
    "mov eax, 102; sub {a}, {b}; syscall",
]


def random_function(generator, name):
    """Branches lead forwards only, so it ends."""
    count = generator.randint(5, 60)
    lines = []
    for index in range(count):
        first, second = generator.sample(["rbx", "rdx", "rsi", "rdi", "r8"], 2)
        step = generator.choice(STEPS).format(
            a=first,
            b=second,
            number=generator.randint(-(2**31), 2**31 - 1),
            condition=generator.choice(["o", "b", "ae", "e", "ne", "s", "np", "l", "g"]),
            label=f".L{name}_{min(count, index + generator.randint(1, 4))}",
        )
        lines.append(f".L{name}_{index}: {step}")
    return function(name, "\n".join([*lines, f".L{name}_{count}: ret"]))


def random_program(seed):
    generator = random.Random(seed)
    names = [f"f{index}" for index in range(100)]
    calls = "".join(f"call {name}; call report;" for name in names * 4)
    bodies = "".join(random_function(generator, name) for name in names)
    return assemble(HARNESS + bodies + function("_start", f"{calls} jmp finish"))


@pytest.mark.parametrize("seed", range(4))
def test_rewritten_code_computes_what_the_original_does(seed):
    program = random_program(seed)
    data, result = program.read_bytes(), rewrite_of(program)
    check_blob(Elf(data, "program"), result)
    assert {site.tactic for site in result.sites} >= {"overwrite", "padding"}

    rewritten = bytearray(apply_rewrite(data, result.blob))
    gate_pointers = Elf(bytes(rewritten), "rewritten").loads[-1].offset
    struct.pack_into("<Q", rewritten, gate_pointers, symbols(program)["gate"])
    outcome = run(executable_file("rewritten", rewritten)).succeeded()
    assert outcome.stdout == run(program).succeeded().stdout
    assert int.from_bytes(outcome.stderr, "little") > 1000, "the gate was used"


def test_the_runtime_applies_every_kind_of_patch(backend):
    assert_same_as_native(random_program(0), backend=backend).succeeded()


def test_binutils_reads_an_exported_object():
    original = "/lib64/ld-linux-x86-64.so.2"
    with open(original, "rb") as file:
        exported = executable_file("ld.so", apply_rewrite(file.read(), rewrite_of(original).blob))
    assert run("readelf", "-lS", exported).succeeded().stderr == b""
    listing = run("objdump", "-d", exported).succeeded().stdout
    edits = decode_blob(rewrite_of(original).blob).edits
    assert f"jmp    {edits.address_map[0][0]:x} ".encode() in listing
