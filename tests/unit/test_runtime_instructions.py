"""The runtime's machine code, decoded in full."""

import capstone
import lief
import pytest

from buildsupport import native
from support.sgx_probe import assemble

# Intel's manual, "Illegal Instructions Inside an Enclave", and what needs a higher privilege.
ILLEGAL = {
    *("cpuid", "getsec", "rdpmc", "sgdt", "sidt", "sldt", "str", "vmcall", "vmfunc"),
    *("in", "insb", "insw", "insd", "out", "outsb", "outsw", "outsd"),
    *("lcall", "ljmp", "retf", "retfq", "int", "int1", "into", "iret", "iretd", "iretq"),
    *("lds", "les", "lfs", "lgs", "lss", "lar", "lsl", "verr", "verw"),
    *("syscall", "sysenter", "encls", "hlt", "cli", "sti", "swapgs", "xsetbv"),
}
SEGMENT_REGISTERS = {"ds", "es", "ss", "fs", "gs"}


def decode(code, address=0):
    found = list(capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(code, address))
    assert sum(size for _, size, _, _ in found) == len(code), "some bytes are not instructions"
    return [(at, name.split()[-1], operands) for at, _, name, operands in found]


def is_illegal(name, operands):
    return name in ILLEGAL or (
        name in {"mov", "pop"} and operands.split(",")[0] in SEGMENT_REGISTERS
    )


@pytest.fixture(params=[native.RUNTIME.name, native.SHUFFLING_RUNTIME.name], scope="module")
def runtime(request):
    return lief.ELF.parse(str(native.ROOT / native.OUTPUT / request.param))


@pytest.fixture(scope="module")
def instructions(runtime):
    code = [each for each in runtime.segments if each.has(lief.ELF.Segment.FLAGS.X)]
    return [one for each in code for one in decode(bytes(each.content), each.virtual_address)]


@pytest.mark.parametrize("text", ["syscall", "cpuid", "rep outsb", "mov fs, ax", "pop gs", "int 8"])
def test_the_check_knows_an_illegal_instruction(text):
    [(_, name, operands)] = decode(assemble(text))
    assert is_illegal(name, operands)


def test_runtime_has_no_illegal_instruction(instructions):
    assert len(instructions) > 10_000
    assert [each for each in instructions if is_illegal(*each[1:])] == []


def test_every_enclu_is_a_listed_site(runtime, instructions):
    sites = memoryview(bytes(runtime.get_section(".enclu_sites").content)).cast("Q")
    assert sorted(sites) == [address for address, name, _ in instructions if name == "enclu"]


@pytest.mark.parametrize(
    "program", [native.SHUFFLING_RUNTIME, native.LOADER], ids=lambda each: each.name
)
def test_c_code_uses_general_registers_only(program):
    """Both run while the program's vector state is live, and a compiler flag alone is no proof."""
    for source in (each for each in program.sources() if each.suffix == ".c"):
        [command] = native.compile_commands(program, source)
        compiled = lief.ELF.parse(str(native.compile_object(command)))
        for section in compiled.sections:
            if section.has(lief.ELF.Section.FLAGS.EXECINSTR):
                found = decode(bytes(section.content))
                assert not [each for each in found if "mm" in each[2]], (source, section.name)
