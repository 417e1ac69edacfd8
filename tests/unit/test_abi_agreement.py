"""All that sgxrewrite/support/abi.py holds is what the C compiler finds in abi/."""

import ast
import re
import struct
from typing import Annotated, NamedTuple, get_origin

import pytest

from sgxrewrite.support import abi
from support import ROOT, compile_text, run

HEADERS = sorted((ROOT / "abi").glob("*.h"))
# What stands in C for the names that it lacks.
EXPRESSIONS = {
    "UNDIGESTED_SIZE": "sizeof(struct image_trailer) - offsetof(struct image_trailer, digest)",
    "SIGSTRUCT_HEAD_END": "offsetof(struct sgx_sigstruct, modulus)",
    "SIGSTRUCT_BODY_START": "offsetof(struct sgx_sigstruct, miscselect)",
    "SIGSTRUCT_BODY_END": "offsetof(struct sgx_sigstruct, reserved4)",
}
SCALARS = {"WORD": "uint64_t", "STRING_OFFSET": "((struct policy *)0)->application_name"}
MEMBERS = {"table_index": "index", "item_count": "count"}
HELPERS = {"Annotated", "NamedTuple", "Struct", "_layout", "pad", "round_up"}


def record_claims(record, layout):
    """The place and size of each member, under its own name, and the size of the whole."""
    structure, offset, places = record.__doc__, 0, []
    for count, code in re.findall(r"(\d*)([a-zA-Z])", layout.format):
        size = struct.calcsize(f"<{count}{code}")
        places += [] if code == "x" else [(offset, size)]
        offset += size
    yield f"sizeof({structure})", layout.size
    for field, (offset, size) in zip(record._fields, places, strict=True):
        member = MEMBERS.get(field, field)
        yield f"offsetof({structure}, {member})", offset
        yield f"sizeof((({structure} *)0)->{member})", size


def layout_name(record_name):
    return re.sub(r"\B(?=[A-Z])", "_", record_name.removesuffix("Record")).upper()


def claims(names):
    """C expressions with the values that they must have. Fails on a name that it cannot check."""
    records = {layout_name(name): it for name, it in names.items() if name.endswith("Record")}
    assert records.keys() <= names.keys(), "a record has no layout"
    for name, value in names.items():
        if name in SCALARS:
            yield f"sizeof({SCALARS[name]})", value.size
        elif name in records:
            yield from record_claims(records[name], value)
        elif type(value) is int:
            yield EXPRESSIONS.get(name, name), value
        elif type(value) is bytes or name.endswith(("_PATH", "_FOLDER", "_PREFIX")):
            value = value.encode() if type(value) is str else value
            yield f"sizeof {name} - 1", len(value)
            yield from ((f"{name}[{index}]", byte) for index, byte in enumerate(value))
        else:
            is_type = name.endswith("Record") or get_origin(value) is Annotated
            assert is_type or name in HELPERS or name.startswith("__"), f"nothing checks {name}"


def disagreements(names):
    expected = dict(claims(names))
    includes = "".join(f'#include "{path}"\n' for path in HEADERS)
    lines = "".join(f'printf("%lu\\n", (unsigned long)({each}));' for each in expected)
    prelude = "".join(
        f"#include <{name}.h>\n" for name in ("assert", "stdalign", "stdbool", "stddef", "stdio")
    )
    program = compile_text(f"{prelude}{includes}int main(void) {{{lines}}}", "-std=gnu2x")
    found = map(int, run(program).stdout.split())
    return [each for each, value in zip(expected, found, strict=True) if expected[each] != value]


def test_the_module_agrees_with_the_headers():
    assert disagreements(vars(abi)) == []


def test_gdb_finds_each_register_where_the_runtime_keeps_it():
    context = (ROOT / "runtime-stub/state/context.h").read_text()
    registers = re.findall(r"\w+", re.search(r"enum general_register \{(.*?)\}", context, re.S)[1])
    assert [getattr(abi, f"GPR_{name}") for name in registers] == list(range(0, 128, 8))


def test_a_wrong_value_and_swapped_members_are_found():
    class Swapped(NamedTuple):
        """struct image_extent"""

        size: int
        offset: int

    wrong = {"ENTRY_CODE": 8, "IMAGE_MAGIC": b"SGXRWIMH", "ExtentRecord": Swapped}
    assert set(disagreements(vars(abi) | wrong)) == {
        "ENTRY_CODE",
        "IMAGE_MAGIC[7]",
        "offsetof(struct image_extent, offset)",
        "offsetof(struct image_extent, size)",
    }


@pytest.mark.parametrize(
    "addition",
    [{"NEW": struct.Struct("<I")}, {"NEW": (1, 2)}, {"NEW": "a"}, {"NewRecord": abi.BlobRecord}],
)
def test_an_addition_that_cannot_be_checked_fails(addition):
    with pytest.raises(AssertionError):
        list(claims(vars(abi) | addition))


def test_no_other_module_defines_a_name_of_the_headers():
    code = re.sub(r"(?s)/\*.*?\*/", "", "".join(path.read_text() for path in HEADERS))
    names = set(re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", code))
    assert "ENTRY_CODE" in names
    copies = [
        (path.name, node.id)
        for path in (ROOT / "sgxrewrite").rglob("*.py")
        if not path.samefile(abi.__file__)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name)
        and isinstance(node.ctx, ast.Store)
        and node.id.lstrip("_") in names
    ]
    assert copies == []
