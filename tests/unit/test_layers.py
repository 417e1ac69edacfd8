"""Nothing includes, imports or links to anything in a later layer."""

import ast
import functools
import re
from collections import defaultdict
from pathlib import Path

import lief
import pytest

from buildsupport import native
from support import ROOT

# A layer may use those before it. Names joined by | are side by side, and may not use each other.
LAYERS = {
    "runtime-stub": """
        base state boundary crypto cpu|policy marshal image memory files
        filesystems/measured|filesystems/proc|filesystems/devices|filesystems/attestation
        filesystems/memfd|filesystems/encrypted filesystems/types.c threads signals
        interpreter|process shuffle entry""",
    "loader": "base platform sim enclave host serve audit main",
    "sgxrewrite": """
        version.py support edl|elf|encrypted passes|manifest resolve image operations commands
        cli.py|_aliases.py|conformance_cases.py __init__.py|__main__.py""",
}
# Generated sources, by the layer that each is part of.
GENERATED = {
    "syscall_table.c": "runtime-stub/marshal",
    "syscall_handlers.c": "runtime-stub/entry",
    "trace_formats.c": "loader/serve",
}
BELOW_ALL = ("abi", native.GENERATED)
C_PROGRAMS = pytest.mark.parametrize("program", native.PROGRAMS, ids=lambda each: each.name)


def layer_of(path):
    """Its tree, its height in the tree, and its name."""
    path = Path(GENERATED[path.name] if path.is_relative_to(native.GENERATED) else path)
    tree = path.parts[0]
    for height, row in enumerate(LAYERS[tree].split()):
        for name in row.split("|"):
            if path.is_relative_to(Path(tree, name)):
                return tree, height, name
    pytest.fail(f"{path} is in no layer; move it, or give its folder a place in LAYERS")


def may_use(user, used):
    own, other = layer_of(Path(user)), layer_of(Path(used))
    return own == other or (own[0] == other[0] and other[1] < own[1])


@pytest.mark.parametrize(
    ("user", "used", "is_allowed"),
    [
        ("runtime-stub/files/open.c", "runtime-stub/memory/memory.h", True),
        ("runtime-stub/memory/map.c", "runtime-stub/files/file.h", False),
        ("runtime-stub/filesystems/proc/a.c", "runtime-stub/filesystems/devices/b.h", False),
        ("runtime-stub/entry/boot.c", "loader/base/base.h", False),
        ("sgxrewrite/passes/a.py", "sgxrewrite/manifest/b.py", False),
    ],
)
def test_the_rule_itself(user, used, is_allowed):
    assert may_use(user, used) == is_allowed


def includes_of(source, tree):
    folders = (source.parent, Path(tree), Path(), native.GENERATED)
    for name in native.included_names(source):
        found = next(each / name for each in folders if (ROOT / each / name).exists())
        if not any(found.is_relative_to(each) for each in BELOW_ALL):
            yield (ROOT / found).resolve().relative_to(ROOT)


@pytest.mark.parametrize("tree", ["runtime-stub", "loader"])
def test_no_include_points_up(tree):
    sources = native.find(f"{tree}/**/*.[chS]")
    pairs = [(source, used) for source in sources for used in includes_of(source, tree)]
    assert len(pairs) > len(sources)
    assert [f"{user} includes {used}" for user, used in pairs if not may_use(user, used)] == []


def test_the_abi_includes_only_itself():
    names = [name for path in native.find("abi/*.h") for name in native.included_names(path)]
    assert [name for name in names if not (ROOT / "abi" / Path(name).name).exists()] == []


def imports_of(source):
    """Wherever they stand: in a function and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse((ROOT / source).read_text())):
        if isinstance(node, ast.ImportFrom):
            package = source.parts[: -node.level] if node.level else ()
            modules = [(*package, *(node.module or "").split("."), at.name) for at in node.names]
        elif isinstance(node, ast.Import):
            modules = [each.name.split(".") for each in node.names]
        else:
            continue
        for parts in (each for each in modules if each[0] == "sgxrewrite"):
            top = Path(*list(filter(None, parts))[:2])
            choices = (top.with_suffix(".py"), top / "__init__.py", Path("sgxrewrite/__init__.py"))
            yield next(each for each in choices if (ROOT / each).exists())


def test_no_import_points_up():
    sources = native.find("sgxrewrite/**/*.py")
    pairs = [(source, used) for source in sources for used in imports_of(source)]
    assert len(pairs) > len(sources)
    assert [f"{user} imports {used}" for user, used in pairs if not may_use(user, used)] == []


@functools.cache
def references(program):
    """For each symbol that crosses files: the source that defines it, and those that use it."""
    homes, users = {}, defaultdict(set)
    for source in program.sources():
        for command in native.compile_commands(program, source):
            compiled = lief.ELF.parse(str(native.compile_object(command)))
            for symbol in compiled.symtab_symbols:
                if symbol.shndx == 0:
                    users[symbol.name].add(source)
                elif symbol.binding != lief.ELF.Symbol.BINDING.LOCAL:
                    homes[symbol.name] = source
    return {name: (homes[name], users[name]) for name in homes.keys() & users.keys()}


def declared_hooks(program):
    """The names that each hooks.h declares, with that header."""
    return {
        name: header
        for header in native.find(f"{program.folder}/**/hooks.h")
        for name in re.findall(r"(?m)^\w[^(;\n]*?(\w+)(?:\(|;|\[)", (ROOT / header).read_text())
    }


@C_PROGRAMS
def test_only_declared_hooks_are_linked_upwards(program):
    """An `extern`, or a declaration in a low header, would get past the test of includes."""
    hooks = declared_hooks(program)
    upward = [
        (user, name)
        for name, (home, users) in references(program).items()
        for user in users
        if not may_use(user, home)
    ]
    assert len(references(program)) > 100
    stray = [(at, name) for at, name in upward if not (name in hooks and may_use(at, hooks[name]))]
    assert [f"{user} uses {name}" for user, name in stray] == []
    assert hooks.keys() == {name for _, name in upward}


@pytest.mark.parametrize(
    ("function", "only_caller"),
    [
        ("leave_and_await_answer", "boundary/ocall.c"),
        ("leave_and_free_slot", "boundary/ocall.c"),
        ("exitless_post", "boundary/ocall.c"),
        ("ocall_syscall", "marshal/marshal.c"),
    ],
)
def test_there_is_one_way_out_of_the_enclave(function, only_caller):
    _, users = references(native.RUNTIME)[function]
    assert users == {Path("runtime-stub", only_caller)}


def test_the_reading_order_names_every_hook_and_layer():
    page = (ROOT / "docs/internals/reading-order.md").read_text()
    layers = [name.split("/")[-1] for name in re.findall(r"[\w/.]+", LAYERS["runtime-stub"])]
    assert [name for name in (*declared_hooks(native.RUNTIME), *layers) if name not in page] == []
