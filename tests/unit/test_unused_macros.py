"""Every macro of the C and assembly sources is used by some code."""

import re

from buildsupport import native
from support import ROOT

DEFINING_FOLDERS = ("abi", "companions", "loader", "runtime-stub")
USING_FOLDERS = (*DEFINING_FOLDERS, "buildsupport", "sgxrewrite", "syscall-table", "tests")
DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
C_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def texts(folders, *suffixes):
    patterns = (f"{folder}/**/*.{suffix}" for folder in folders for suffix in suffixes)
    return [(ROOT / path).read_text() for path in native.find(*patterns)]


def c_code(folders):
    return [C_COMMENT.sub("", text) for text in texts(folders, "[chS]", "ld")]


def unused_macros(defining, using):
    words = set(re.findall(r"\w+", DEFINITION.sub("", "\n".join(using))))
    return sorted(set(DEFINITION.findall("\n".join(defining))) - words)


def test_a_definition_alone_is_no_use():
    source = "#define SPARE 1\n#define PART 2\n#define WHOLE (PART + 1)\nint x = WHOLE;\n"
    assert unused_macros([source], [source, "#define SPARE 3"]) == ["SPARE"]


def test_no_macro_is_unused():
    native.generate_table()
    using = [*c_code((*USING_FOLDERS, native.GENERATED)), *texts(USING_FOLDERS, "py", "toml")]
    assert unused_macros(c_code(DEFINING_FOLDERS), using) == []
