"""Known jumps into a window: which are patched too, and what is said of the rest."""

import json

import pytest

import sgxrewrite
from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.blob import decode_blob
from support import build_image, cli
from support.rewrite_rules import check_blob
from support.small_objects import LIBRARIES, assemble, function, rewrite_of, symbols

FAR = ".fill 300, 1, 0x50"  # pushes, which are too short to overwrite
WINDOW = "start: mov edi, 39; head: mov eax, edi; site: syscall"

# The function's body, and the labels of the instructions that are replaced.
PATCHED = {
    "a loop without room": (f"{WINDOW}; dec edx; jnz head", "start"),
    "a loop of the site alone": (f"{WINDOW}; jmp site", "start"),
    "a loop with a long instruction": (f"{WINDOW}; more: add ebx, 999; jnz head", "start more"),
    "a long jump back": (f"{WINDOW}; {FAR}; more: jnz head", "start more"),
    "a jump from before": (
        f"more: cmp eax, 999; jz head; .fill 20, 1, 0x50; {WINDOW}",
        "start more",
    ),
    "two ways": (
        f"{WINDOW}; more: add ebx, 999; jz head; {FAR}; last: js site",
        "start more last",
    ),
    "padding that only the jump back reaches": (
        f"{WINDOW}; .fill 110, 1, 0x50; more: jnz head; .fill 110, 1, 0x50;"
        ".byte 15, 31, 0x84, 0, 0, 0, 0, 0",
        "start more",
    ),
    "a second site in the loop": (f"{WINDOW}; xor eax, eax; cpuid; jnz head", "start"),
    "a jump past a call that never returns": (
        f"{WINDOW}; jz 1f; call 2f; 1: jnz head; {FAR}; 2: ud2",
        "start",
    ),
}
# The function's body, and what is said of the site.
LEFT = {
    "a call on the way": (
        f"{WINDOW}; call rbx; test eax, eax; from: jnz head",
        "the `jne` at {from:#x} leads to {head:#x}, and no patch fits",
    ),
    "a call on one of two ways": (
        f"{WINDOW}; jns back; from: call rbx; back: jnz head",
        "the call at {from:#x} returns to {back:#x}",
    ),
    "a jump that has no long form": (f"{WINDOW}; from: loop head", "cannot be copied"),
    "a jump with a prefix": (f"{WINDOW}; from: bnd jmp head", "the `jmp` at {from:#x}"),
    "a function's start": (f".type head, @function; {WINDOW}", "a function starts at {head:#x}"),
    "a jump table": (
        f"{WINDOW}; from: jmp [rax*8 + cases];"
        ".pushsection .rodata; cases: .quad head, 0; .popsection",
        "the computed jump at {from:#x} leads to {head:#x}",
    ),
    "another page": (
        f"{WINDOW}; .fill 4096, 1, 0x50; from: jnz head",
        "the `jne` at {from:#x} leads to {head:#x} from another page",
    ),
    "an exception handler": (
        f"{WINDOW}; ret; from: jmp head",
        "unproven code at {from:#x} may jump to {head:#x}",
    ),
    "a pointer": (f"lea rbx, [rip + head]; {WINDOW}", "a pointer may lead to {head:#x}"),
    "a jump that a site with a prefix follows": (
        f"{WINDOW}; from: jnz head; .byte 0x48; syscall",
        "the `jne` at {from:#x}",
    ),
    "a site with a prefix in the loop": (
        f"{WINDOW}; .byte 0x48; syscall; jnz head",
        "the `jne` at",
    ),
}


def rewritten(text):
    program = assemble(text)
    result, labels = rewrite_of(program), symbols(program)
    check_blob(Elf(program.read_bytes(), "program"), result)
    [site] = [each for each in result.sites if each.address == labels["site"]]
    patches = decode_blob(result.blob).edits.patches
    return site, {patch.stands_for for patch in patches}, labels


@pytest.mark.parametrize("case", PATCHED)
def test_a_way_in_is_patched(case):
    body, expected = PATCHED[case]
    site, replaced, labels = rewritten(function("_start", f"{body}; {FAR}; ret"))
    assert (site.tactic, site.reason) == ("overwrite", "")
    assert replaced == {labels[name] for name in expected.split()}


@pytest.mark.parametrize("case", LEFT)
def test_a_way_that_is_left_is_named(case):
    body, expected = LEFT[case]
    site, replaced, labels = rewritten(function("_start", f"{body}; {FAR}; ret"))
    assert site.tactic == "overwrite" and expected.format_map(labels) in site.reason
    assert replaced == {labels["start"]}


def test_the_way_back_from_a_cold_part_is_found():
    hot = function("_start", f"{WINDOW}; js cold; {FAR}; ret")
    site, replaced, labels = rewritten(hot + function("cold", "push rax; more: jmp head"))
    assert not site.reason and replaced == {labels["start"], labels["more"]}


@pytest.mark.parametrize("name", ["libc.so.6", "ld-linux-x86-64.so.2"])
def test_glibc_has_no_way_to_a_trapping_syscall_or_cpuid(name):
    """Only Intel processors run ld.so's loop round `cpuid`."""
    result = rewrite_of(LIBRARIES / name)
    check_blob(Elf((LIBRARIES / name).read_bytes(), name), result)
    sites = [site for site in result.sites if site.kind in ("syscall", "cpuid")]
    assert sites and [site for site in sites if site.reason] == []


def test_inspect_shows_the_patched_sites_that_can_trap():
    exit_group = "mov eax, 231; whole: syscall; hlt"
    program = assemble(function("_start", f"{WINDOW}; from: loop head; {FAR}; {exit_group}"))
    image, labels = build_image(program), symbols(program)
    assert sgxrewrite.inspect(image).sites == sgxrewrite.SiteCounts(2, 2, 0, partly_patched=1)

    text = cli("inspect", image).succeeded().stdout.decode()
    assert "2 patched, 0 left to trap; 1 of the patched can still trap" in text
    assert (
        f"{labels['site']:#x}, overwrite, but can trap: the `loop` at {labels['from']:#x}" in text
    )
    assert f"{labels['whole']:#x}" not in text

    info = json.loads(cli("inspect", image, "--json").succeeded().stdout)
    assert info["sites"] == {"found": 2, "patched": 2, "trapped": 0, "partly_patched": 1}
    flags = {it["address"]: it["partly_patched"] for file in info["files"] for it in file["sites"]}
    assert flags == {labels["site"]: True, labels["whole"]: False}
