"""The table against the kernel's headers, its page, and `sgxrewrite syscalls`."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest

from sgxrewrite.manifest.manifest import SYSCALL_GROUPS, Manifest
from sgxrewrite.manifest.report import unprotected
from sgxrewrite.support.syscalls import load_table
from support import ROOT, error_line, invoke

sys.path.append(str(ROOT / "syscall-table"))
extract, kernel, model, page, reader, signatures, verdicts = (
    importlib.import_module(name)
    for name in ("extract", "kernel", "model", "page", "reader", "signatures", "verdicts")
)


def numbers_in(header):
    found = re.findall(r"#define __NR_(\w+) (\d+)", Path(header).read_text())
    return {name: int(number) for name, number in found}


def test_every_call_of_the_headers_has_its_number():
    ours = {call.name: call.number for call in load_table()}
    assert ours == numbers_in(extract.PINNED_HEADERS[0] / "asm/unistd_64.h")
    machines = numbers_in(next(Path("/usr/include").glob("**/asm/unistd_64.h")))
    assert {name: ours[name] for name in machines.keys() & ours.keys()}.items() <= machines.items()


def test_sizes_offsets_and_constants_are_those_of_the_headers():
    assert kernel.ANSWERS.read_text() == extract.extract(), "run syscall-table/extract.py"


def test_an_ioctl_that_encodes_its_size_agrees_with_its_entry():
    # Their numbers say long or size_t, and the kernel moves an int.
    misnumbered = {"FS_IOC_GETFLAGS", "FS_IOC_SETFLAGS", "FS_IOC_GETVERSION"}
    misnumbered |= {"BLKBSZGET", "BLKBSZSET"}
    [ioctl] = (call for call in reader.read_table() if call.name == "ioctl")
    sized = [each for each in ioctl.variants if each.key >> 30 and each.name not in misnumbered]
    assert len(sized) > 15
    for variant in sized:
        argument = variant.signature.arguments[2]
        if argument.kind in ("buffer", "record"):
            size = argument.header_size or argument.element_size
            assert size == variant.key >> 16 & 0x3FFF, variant.name


def test_enough_calls_work_and_the_rest_say_why():
    assert sum(call.works for call in load_table()) >= 310
    assert all(call.errno and call.note for call in load_table() if not call.works)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("", "lacks add_key;"), ("add_key read ", "read is there twice"), ("rseq ", "does not work")],
)
def test_a_call_without_one_verdict_does_not_build(change, complaint):
    text = verdicts.VERDICTS.read_text().replace("add_key ", change)
    with pytest.raises(model.TableError, match=complaint):
        verdicts.add_verdicts(reader.read_table(), text)


def test_what_is_left_to_the_host_is_listed_by_inspect_and_the_security_page():
    subjects = {call.locked_as for call in load_table() if call.locked == "listed"}
    security = (ROOT / "docs/guide/security.md").read_text().lower()
    assert len(subjects) > 5
    for subject in subjects:
        assert any(line.startswith(subject) for line in unprotected(Manifest())), subject
        assert f"\n| {subject}" in security


def test_a_manifest_can_name_each_group_that_is_refused():
    refused = {call.locked_as for call in load_table() if call.works and call.locked == "refused"}
    assert refused == set(SYSCALL_GROUPS)


def test_the_page_is_current():
    assert page.PAGE.read_text() == page.page(), "run syscall-table/page.py"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("(fd: handle)", "no type `handle`"),
        ("(data: input(u8[length]))", "no parameter `length`"),
        ("(data: input(u8, shorten=True))", "no option `shorten`"),
        ("(data: output(u8[size], filled=result), size) -> int", "must also bound the result"),
        ("(data: input(no_such_structure))", "run syscall-table/extract.py"),
        ("(fd", "cannot read"),
    ],
)
def test_a_mistake_in_an_entry_is_named(text, complaint):
    with pytest.raises(model.TableError, match=complaint):
        definition = signatures.Definition.parse(text)
        signatures.SignatureReader(kernel.Kernel.recorded(), {}, definition).read()


def test_the_command_lists_every_call():
    lines = invoke("syscalls").succeeded().stdout.decode().splitlines()
    assert lines[0].split() == ["0", "read", "forwarded"]
    assert re.fullmatch(rf"\d+ of {len(lines) - 1} calls work\.", lines[-1])
    refused = json.loads(invoke("syscalls", "--refused", "--json").stdout)["syscalls"]
    assert {"name": "rseq", "errno": "ENOSYS"}.items() <= {c["name"]: c for c in refused}[
        "rseq"
    ].items()
    assert {call["disposition"] for call in refused} == {"refused"}


def test_the_command_shows_variants_and_suggests_names():
    assert b"TIOCGWINSZ" in invoke("syscalls", "16").succeeded().stdout
    assert "did you mean openat?" in error_line(invoke("syscalls", "opnat"))


def test_a_forwarded_call_cannot_share_a_handler():
    table = reader.TableReader(kernel.Kernel.recorded())
    table.files["events"]["shared_handlers"]["poll"] += " read"
    with pytest.raises(model.TableError, match="read shares a handler"):
        table.read()


def test_every_handler_is_in_the_table():
    sources = "".join(path.read_text() for path in (ROOT / "runtime-stub").rglob("*.c"))
    handled = {call.name for call in load_table() if call.disposition in ("wrapped", "inside")}
    assert set(re.findall(r"SYSCALL_HANDLER\((\w+)\)", sources)) <= handled
