"""Write the table as the C data of loader/serve/trace/trace_formats.h."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence

from model import Argument, Call, Selector, Signature
from runtime_table import braced

LETTERS = {
    **dict.fromkeys(("int", "fd"), "d"),
    **dict.fromkeys(("long", "reserved"), "l"),
    "path": "f",
    "string": "s",
    "flags": "x",
    "mode": "o",
    "directory": "@",
    "socket_address": "a",
}
ERRNO_NAMES = {**errno.errorcode, errno.EOPNOTSUPP: "EOPNOTSUPP", errno.EDEADLK: "EDEADLK"}


def letter(type_name: str, argument: Argument, index: int) -> str:
    is_counted_next = argument.extent == "argument" and argument.related == index + 1
    if is_counted_next and argument.element_size == 1 and not argument.header_size:
        return "w" if argument.sends else "r" if argument.filled == "result" else "p"
    return "2" if argument.content == "descriptors" else LETTERS.get(type_name, "p")


def letters(signature: Signature, selector: Selector | None = None) -> str:
    pairs = enumerate(zip(signature.types, signature.arguments, strict=True))
    chosen = [letter(type_name, argument, index) for index, (type_name, argument) in pairs]
    if selector:
        chosen[selector.last] = "k"
    is_address = signature.result == "any" and "address" in signature.types
    return f'"{"".join(chosen)}:{"x" if is_address else "l"}"'


def rows(call: Call) -> Iterator[list[object]]:
    for variant in call.variants:
        selector = call.selector
        assert selector
        name = variant.name.rpartition(":")[2]
        is_named = call.errno and not name[0].isdigit()
        first = 0xFF if selector.first is None else selector.first
        key = [first, selector.last, hex(selector.mask), hex(variant.key)]
        shape = letters(variant.signature, selector if is_named else None)
        yield [call.number, *key, shape, f'"{name}"']
    if call.signature:
        yield [call.number, 0xFF, 0, 0, 0, letters(call.signature), '""']


def trace_source(calls: Sequence[Call]) -> list[str]:
    return [
        '#include "serve/trace/trace_formats.h"',
        "const struct trace_format trace_formats[] = {",
        *(f"    {braced(row)}," for call in calls for row in rows(call)),
        "};",
        "const size_t trace_format_count = sizeof trace_formats / sizeof *trace_formats;",
        "const char errno_names[ERRNO_NAME_COUNT][16] = {",
        *(f'    [{number}] = "{name}",' for number, name in sorted(ERRNO_NAMES.items())),
        "};",
    ]
