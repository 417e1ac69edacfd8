"""Which instructions of an audited server the model is told to trap."""

from sgxrewrite.operations.auditing.instruction_sites import SITE, sites_of_object
from support.small_objects import assemble, function, rewrite_of, symbols


def sites_in(text):
    """The sites' bytes from the opcode on, by their offset in the page; and the unproven ones."""
    program = assemble(text)
    table, unproven = sites_of_object(program.read_bytes(), rewrite_of(program).blob, "program")
    sites = [
        (opcode, context[opcode - start : size])
        for opcode, start, size, context in SITE.iter_unpack(table)
    ]
    return sites, unproven, symbols(program)


def test_each_kind_is_found_behind_its_prefixes():
    body = "rdrand r9w; rdseed rax; rdpid rcx; xgetbv; lsl eax, ebx; .byte 0x66; rdtsc; ret"
    sites, unproven, _ = sites_in(function("_start", body))
    opcodes = ["0fc7f1", "0fc7f8", "0fc7f9", "0f01d0", "0f03c3", "0f31c3"]
    assert ([code[:3].hex() for _, code in sites], unproven) == (opcodes, [])


def test_the_same_bytes_in_an_operand_or_a_table_are_left_alone():
    start = function("_start", "mov eax, 0xf0c70f; lea rsi, [rip + table]; ret")
    table = "table: .byte 0x0f, 0xc7, 0xf0, 6; .type table, @object; .size table, 4"
    assert sites_in(start + table)[:2] == ([], [])


def test_a_site_that_no_path_reaches_is_reported_and_not_patched():
    sites, unproven, names = sites_in(function("_start", "ret; lost: rdrand eax; ret"))
    assert (sites, unproven) == ([], [("rdrand", names["lost"])])


def test_a_copy_in_a_trampoline_is_a_site_too():
    sites, _, _ = sites_in(function("_start", "mov eax, 39; rdrand edi; syscall; ret"))
    assert [code[:3].hex() for _, code in sites] == ["0fc7f7", "0fc7f7"]


def test_a_site_across_two_pages_is_known_by_the_first():
    sites, _, _ = sites_in(function("_start", ".p2align 12; .nops 4095; rdrand eax; ret"))
    assert sites == [(4095, b"\x0f")]
