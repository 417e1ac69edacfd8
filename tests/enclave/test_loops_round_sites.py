"""Loops that jump into a site's window: the native result, and no trap that `inspect` hides."""

import random

import pytest

import sgxrewrite
from sgxrewrite.elf.reader import Elf
from support import assert_same_as_native, build_image, compile_program
from support.rewrite_rules import check_blob
from support.small_objects import assemble, function, rewrite_of, symbols

# Calls each function that an argument names, by its number, and writes the registers after it.
# Meanwhile a timer's signals move the thread between copies and originals.
DRIVER = """
.data
state: .quad 0x0123456789abcdef
action: .quad handler, 0x14000000, restorer, 0  # SA_RESTART | SA_RESTORER
period: .quad 0, 1000, 0, 1000
.text
.type handler, @function; handler: ret
.type restorer, @function; restorer: mov eax, 15; syscall; hlt
.type leaf, @function; leaf: add rbp, rsi; ret
.type _start, @function; _start:
    mov edi, 14; lea rsi, [rip + action]; xor edx, edx; mov r10d, 8; mov eax, 13; syscall
    xor edi, edi; lea rsi, [rip + period]; mov eax, 38; syscall
    lea r12, [rsp + 16]
next:
    mov rax, [r12]; add r12, 8; test rax, rax; jz finish
    movzx eax, byte ptr [rax]; mov r13d, 102; lea r14, [rip + leaf]
    call [rax*8 + functions - 8]
    pushfq; and qword ptr [rsp], 0xc1; push rbp; push rsi; push rdi; push r8; push [rip + state]
    mov edi, 1; mov rsi, rsp; mov edx, 48; mov eax, 1; syscall
    mov rsi, [rsp + 24]; mov rdi, [rsp + 16]; add rsp, 48; jmp next
finish:
    xor edi, edi; mov eax, 60; syscall; hlt
"""
SHORT = [
    "add {a}, {b}",
    "xor {a}, {b}",
    "adc {a}, {b}",
    "cmp {a}, {b}",
    "push {a}; pop {b}",
    "j{condition} {ahead}",
    "j{condition} {ahead}",
    "dec r15d; jle 1f; jmp {anywhere}; 1:",
    "dec r15d; jg {anywhere}",
    "dec r15d; jg {anywhere}",
]
# RCX and the flags after a site must be as they are natively. R13 holds getuid's number.
SITES = [
    "mov eax, r13d; syscall",
    "mov eax, r13d; syscall; adc {a}, rcx",
    "xor eax, eax; cpuid; adc {a}, rbx",
    "rdtsc",
    "rdtscp",
]
RARE = [
    "mov {a}, {number}",
    "add {a}, [rip + state]",
    "xor [rip + state], {a}",
    "lock add [rip + state], {a}",
    "{{disp32}} j{condition} {ahead}",
    "dec r15d; {{disp32}} jg {anywhere}",
    "call r14; mov edx, eax",
    "js 1f; jmp {ahead}; .p2align 3; 1:",
    ".p2align 4",
    "jrcxz 1f; 1:",
]
NO_ROOM = ".fill 65, 2, 0x5850"  # push rax; pop rax
FUNCTION_COUNT = 120


def random_function(generator, name):
    """R15 counts the jumps back, so it ends."""
    count, rarity = generator.randint(4, 24), generator.choice([0, 1, 3])
    lines = [NO_ROOM, "mov r15d, 500; xor eax, eax"]
    for index in range(count):
        first, second = generator.sample(["rbp", "rsi", "rdi", "r8"], 2)
        [steps] = generator.choices([SHORT, SITES, RARE], [8, 2, rarity])
        step = generator.choice(steps).format(
            a=first,
            b=second,
            number=generator.randint(-(2**31), 2**31 - 1),
            condition=generator.choice(["o", "b", "ae", "e", "ne", "s", "np", "l", "g"]),
            ahead=f".L{name}_{min(count, index + generator.randint(1, 4))}",
            anywhere=f".L{name}_{generator.randint(0, count)}",
        )
        if steps is SITES and generator.random() < 0.7:
            lines.append("mov ebx, 7")  # room for a patch, which a jump to the label misses
        lines.append(f".L{name}_{index}: {step}")
    return function(name, "\n".join([*lines, f".L{name}_{count}: {NO_ROOM}; {name}_end: ret"]))


def random_program(seed):
    generator = random.Random(seed)
    names = [f"f{number}" for number in range(1, FUNCTION_COUNT + 1)]
    bodies = "".join(random_function(generator, name) for name in names)
    return assemble(f"{DRIVER}{bodies}.section .rodata\nfunctions: .quad {', '.join(names)}")


def check_random_loops(seed, backend):
    program = random_program(seed)
    check_blob(Elf(program.read_bytes(), "program"), rewrite_of(program))
    labels, files = symbols(program), sgxrewrite.inspect(build_image(program)).files
    sites = [site for file in files for site in file.sites]

    def may_trap(number):
        span = range(labels[f"f{number}"], labels[f"f{number}_end"])
        return any(site.reason for site in sites if site.address in span)

    numbers = range(1, FUNCTION_COUNT + 1)
    assert_same_as_native(program, *map(chr, numbers), backend=backend).succeeded()
    clean = [chr(number) for number in numbers if not may_trap(number)]
    assert len(clean) > FUNCTION_COUNT / 2
    outcome = assert_same_as_native(program, *clean, backend=backend).succeeded()
    assert outcome.total("traps") == 0
    return sites


def test_random_loops(backend):
    assert any(site.partly_patched for site in check_random_loops(0, backend))


@pytest.mark.corpus
@pytest.mark.parametrize("seed", range(1, 13))
def test_more_random_loops(seed, backend):
    check_random_loops(seed, backend)


@pytest.mark.parametrize("case", ["count", "signals", "restart"])
def test_a_loop_without_room_for_a_patch(case, backend):
    program = compile_program("cramped_loop.c")
    outcome = assert_same_as_native(program, case, backend=backend).succeeded()
    assert outcome.stdout and outcome.total("syscall_traps") == 0


def test_a_loop_that_edits_itself_runs_its_new_code(backend):
    program = compile_program("cramped_loop.c")
    assert assert_same_as_native(program, "edit", backend=backend).succeeded().stdout == b"6\n"


def test_the_child_of_a_fork_goes_on_with_the_loop(backend):
    outcome = assert_same_as_native(compile_program("cramped_loop.c"), "fork", backend=backend)
    assert outcome.succeeded().stdout == b"done\n" * 4
