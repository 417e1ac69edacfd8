"""The rules of entry and exit, each against a loader that breaks it."""

import functools
import re

import capstone
import lief
import pytest

from support import ROOT, build_image, compile_program, run, run_image
from support.hostile_host import FOLDER, assert_stopped, lying_loader

LIAR_WON = 99
MANY_INTERRUPTS = {"SGXREWRITE_STRICT_INTERRUPT_PERIOD": "3"}
RUNTIME_BASE = 0x400000000
ENCLAVE_END = 1 << 46


def victim():
    return compile_program(ROOT / FOLDER / "victim.c", "-static", "-w")


@functools.cache
def native_output(*arguments):
    return run(victim(), *arguments).succeeded().stdout


def attack(behaviour, *arguments, backend="sim", manifest=None, **variables):
    image = build_image(victim(), manifest=manifest)
    environment = {"LIAR": behaviour, **variables}
    return run_image(
        lying_loader(), image, *arguments, backend=backend, env=environment, timeout=60
    )


def assert_unharmed(behaviour, *arguments, sign=b"", **options):
    """`sign` is what the liar prints once it has really tried."""
    outcome = attack(behaviour, *arguments, **options).succeeded()
    assert outcome.stdout == native_output(*arguments)
    assert sign in outcome.stderr
    return outcome


def test_hostile_registers_and_flags_at_entry_reach_nothing():
    assert_unharmed("honest", "thread", backend="strict")


def test_no_marker_leaves_and_no_poisoned_fpu_state_enters(backend):
    assert_unharmed("marker", backend=backend, SGXREWRITE_STRICT_INTERRUPT_PERIOD="0")


def test_no_marker_is_left_anywhere_in_host_memory():
    assert_unharmed("marker", LIAR_SEARCHES_ALL="1")


def test_a_marker_far_from_the_staging_area_is_found():
    outcome = attack("marker", b"\xa5" * 8, LIAR_SEARCHES_ALL="1")  # stays on the loader's stack
    assert outcome.status == LIAR_WON
    assert outcome.stderr.endswith(b"the marker is in host memory\n")
    assert b"in OCALL" not in outcome.stderr


def test_a_marker_that_the_program_writes_is_found():
    outcome = attack("marker", "tell")
    assert outcome.status == LIAR_WON
    assert b"the marker is in host memory" in outcome.stderr


@pytest.mark.parametrize("when", ["before-start", "during-ocall", "new-thread", "ended-thread"])
def test_entries_out_of_order_are_refused(when, backend):
    assert_unharmed(when, "thread", sign=b"refused", backend=backend)


@pytest.mark.parametrize("behaviour", ["when-interrupted", "interrupt-as-fault"])
@pytest.mark.parametrize("seed", ["1", "2"])
def test_entries_at_a_random_instruction_are_refused(behaviour, seed):
    variables = {**MANY_INTERRUPTS, "SGXREWRITE_STRICT_SEED": seed}
    assert_unharmed(behaviour, sign=b"refused", backend="strict", **variables)


def test_a_fault_counts_once(backend):
    assert_unharmed("fault-twice", sign=b"replayed", backend=backend)


def test_an_interrupt_does_not_act_on_a_fault_record(backend):
    assert_unharmed("fault-as-interrupt", sign=b"disguised", backend=backend)


def test_a_forged_fault_arrives_as_a_sent_signal():
    outcome = attack("signal", LIAR_SIGNAL="11").succeeded()
    assert outcome.stdout.endswith(b"faults: 1, sent signals: 1\n")


def test_a_locked_image_drops_a_signal_that_it_does_not_name():
    outcome = attack("signal", manifest='profile = "locked"', LIAR_SIGNAL="11").succeeded()
    assert outcome.stdout.endswith(b"faults: 1, sent signals: 0\n")


@pytest.mark.parametrize("signal", ["0", "9", "65", "4294967295"])
def test_a_signal_that_cannot_be_caught_stops_the_enclave(signal):
    assert_stopped(attack("signal", LIAR_SIGNAL=signal), "signal")


@pytest.mark.parametrize(
    "field", ["boot", "process", "strings", "directory", "image", "blob_table"]
)
@pytest.mark.parametrize("address", [RUNTIME_BASE, ENCLAVE_END - 8, 2**64 - 8, 0])
def test_an_address_inside_wrapping_or_unaligned_stops_the_enclave(field, address):
    if (field, address) == ("image", ENCLAVE_END - 8):
        address -= 1 << 30  # only the blobs behind it are read
    outcome = attack("address", LIAR_FIELD=field, LIAR_ADDRESS=str(address))
    assert_stopped(outcome, "not its own")


@pytest.mark.parametrize("field", ["thread", "staging"])
@pytest.mark.parametrize("address", [RUNTIME_BASE, ENCLAVE_END - 8, 2**64 - 8, 0])
def test_without_a_block_outside_the_program_never_starts(field, address):
    outcome = attack("address", LIAR_FIELD=field, LIAR_ADDRESS=str(address))
    assert outcome.status not in (0, LIAR_WON)
    assert outcome.stdout == b""


def test_the_clock_never_steps_back():
    assert_unharmed("clock", "clock", sign=b"stepped back")


def test_a_descriptor_that_is_open_already_stops_the_enclave():
    assert_stopped(attack("descriptor"), "open already")


def test_host_memory_is_touched_in_aligned_words_only():
    log = assert_unharmed("accesses").stderr.decode()
    accesses = [(int(rip, 16), int(low)) for rip, low in re.findall(r"access (\w+) (\d)", log)]
    assert len(accesses) > 20
    runtime = lief.parse(ROOT / "sgxrewrite/native/runtime")
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    for rip, misalignment in accesses:
        code = bytes(runtime.get_content_from_virtual_address(rip, 15))
        instruction = next(decoder.disasm(code, rip))
        sizes = {each.size for each in instruction.operands if each.type == capstone.CS_OP_MEM}
        assert (misalignment, sizes) == (0, {8}), instruction


@pytest.mark.parametrize(
    "check", ["require_untrusted_range", "require_possible", "ocall", "ocall_syscall"]
)
def test_nothing_runs_ahead_of_a_check(check):
    listing = run("objdump", f"--disassemble={check}", ROOT / "build/runtime.debug").succeeded()
    assert b"lfence" in listing.stdout
