"""Read a signature such as `(fd: fd(read), data: output(u8[size]), size: long) -> count(data)`.

The syntax is Python's. README.md beside this file lists the vocabulary.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from kernel import Kernel
from model import Argument, Signature, Span, TableError

INTEGER_SIZES = {"u8": 1, "u16": 2, "u32": 4, "u64": 8}
LARGEST_TRANSFER = 0x7FFFF000
LARGEST_STRUCTURE = 512
MOST_PATHS = 2
SUCCESS = ("zero", "positive")
PLAIN_TYPES = {
    **dict.fromkeys(("int", "flags", "mode"), Argument("int")),
    **dict.fromkeys(("long", "address"), Argument("long")),
    "reserved": Argument("reserved"),
    "directory": Argument("directory"),
    "fd": Argument("descriptor", use="use_other"),
    "length_word": Argument("length_word"),
    "descriptor_set": Argument("descriptor_set", sends=True, returns=True, when=SUCCESS),
    "signal_mask_pair": Argument("signal_mask_pair"),
}


@dataclass(frozen=True)
class Definition:
    """A signature's text, split into named types and a result."""

    parameters: dict[str, ast.expr]
    result: ast.expr | None

    @classmethod
    def parse(cls, text: str) -> Definition:
        try:
            function = ast.parse(f"def call{text.strip()}: ...").body[0]
        except SyntaxError as error:
            raise TableError(f"cannot read `{text}`: {error.msg}") from None
        assert isinstance(function, ast.FunctionDef)
        parameters = {each.arg: each.annotation or ast.Name("int") for each in function.args.args}
        return cls(parameters, function.returns)

    def extended(self, other: Definition) -> Definition:
        """With a variant's parameters behind, or in place of those of the same name."""
        return Definition(self.parameters | other.parameters, other.result or self.result)


class Term:
    """A type or a result: `word`, or `word(operand, option=value)`."""

    def __init__(self, node: ast.expr) -> None:
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        self.word = ast.unparse(call.func)
        self.operands = call.args
        self.options = {str(each.arg): each.value for each in call.keywords}

    def operand(self, position: int) -> str:
        return ast.unparse(self.operands[position])

    def take(self, option: str) -> str | None:
        value = self.options.pop(option, None)
        return None if value is None else ast.unparse(value)

    def take_list(self, option: str) -> list[str] | None:
        text = self.take(option)
        return None if text is None else [each for each in text.strip("[]").split(", ") if each]

    def finish(self) -> None:
        if self.options:
            raise TableError(f"`{self.word}` has no option `{next(iter(self.options))}`")


def merged_spans(offsets: Iterable[int]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for offset in sorted(set(offsets)):
        if spans and sum(spans[-1]) == offset:
            spans[-1] = Span(spans[-1].offset, spans[-1].size + 1)
        else:
            spans.append(Span(offset, 1))
    return tuple(spans)


def evaluate(kernel: Kernel, text: str) -> int:
    """The value of numbers and constants joined by `|`."""
    value = 0
    for word in text.replace(" ", "").split("|"):
        value |= int(word, 0) if word[0].isdigit() else kernel.constant(word)
    return value


class SignatureReader:
    def __init__(self, kernel: Kernel, aliases: Mapping[str, str], definition: Definition) -> None:
        self.kernel = kernel
        self.result = Term(definition.result or ast.Name("zero"))
        self.terms = {
            name: Term(ast.parse(aliases[node.id], mode="eval").body)
            if isinstance(node, ast.Name) and node.id in aliases
            else Term(node)
            for name, node in definition.parameters.items()
        }

    def read(self) -> Signature:
        arguments = tuple(self.argument(term) for term in self.terms.values())
        result = self.result
        truncation_flags = result.take("truncation")
        signature = Signature(
            arguments,
            result.word,
            bound=self.index(result.operand(0)) if result.operands else 0,
            truncation_flags=self.index(truncation_flags) if truncation_flags else None,
            infallible=result.take("infallible") == "True",
            names=tuple(self.terms),
            types=tuple(term.word for term in self.terms.values()),
        )
        result.finish()
        if signature.types.count("path") > MOST_PATHS:
            raise TableError(f"a call can take at most {MOST_PATHS} paths")
        for index, argument in enumerate(arguments):
            is_bounded = result.word in ("count", "size", "needed") and signature.bound == index
            if argument.filled == "result" and not is_bounded:
                raise TableError("a buffer that the result fills must also bound the result")
        return signature

    def index(self, name: str) -> int:
        if name not in self.terms:
            raise TableError(f"there is no parameter `{name}`")
        return list(self.terms).index(name)

    def argument(self, term: Term) -> Argument:
        if term.word in PLAIN_TYPES and not term.operands and not term.options:
            return PLAIN_TYPES[term.word]
        reader = getattr(self, f"read_{term.word}", None)
        if reader is None:
            raise TableError(f"there is no type `{term.word}`")
        argument: Argument = reader(term)
        term.finish()
        return argument

    def read_fd(self, term: Term) -> Argument:
        return Argument("descriptor", use=f"use_{term.operand(0)}")

    def read_mode(self, term: Term) -> Argument:
        mask = evaluate(self.kernel, term.take("only_with") or "0")
        return Argument("optional", related=self.index("flags"), mask=mask)

    def read_path(self, term: Term) -> Argument:
        intent = term.operand(0)
        follow, nofollow, empty = (term.take(each) for each in ("follow", "nofollow", "empty"))
        switch = nofollow or (follow if follow != "False" else None)
        empty_flag = empty if empty != "True" else None
        return Argument(
            "path",
            use=f"path_{intent}",
            follow=follow is None and intent not in ("create", "remove"),
            may_be_empty=empty == "True",
            related=self.index("flags") if switch or empty_flag else 0,
            mask=evaluate(self.kernel, switch or "0"),
            empty_mask=evaluate(self.kernel, empty_flag or "0"),
        )

    def read_string(self, term: Term) -> Argument:
        return Argument("string", limit=evaluate(self.kernel, term.operand(0)))

    def read_socket_address(self, term: Term) -> Argument:
        use = f"address_{term.operand(0)}"
        return Argument("socket_address", use=use, related=self.index(term.operand(1)))

    def read_signal_mask(self, term: Term) -> Argument:
        return Argument("signal_mask", related=self.index(term.operand(0)))

    def read_vector(self, term: Term) -> Argument:
        sends = term.operand(0) == "input"
        return Argument(
            term.word,
            sends=sends,
            returns=not sends,
            related=self.index(term.operand(1)) if term.word != "message" else 0,
            shortens=term.word == "vector" or not sends,
            when=SUCCESS if term.word == "messages" or not sends else (),
        )

    read_message = read_messages = read_vector

    def size(self, type_name: str) -> int:
        return INTEGER_SIZES.get(type_name) or self.kernel.size(type_name)

    def spans(self, structure: str, fields: list[str] | None) -> tuple[Span, ...] | None:
        if fields is None:
            return None
        if self.size(structure) > LARGEST_STRUCTURE:
            raise TableError(f"`{structure}` is too large to cross field by field")
        spans = (self.kernel.field(structure, name) for name in fields)
        return merged_spans(at for span in spans for at in range(span.offset, sum(span)))

    def unpadded(self, type_name: str) -> tuple[Span, ...] | None:
        padding = [] if type_name in INTEGER_SIZES else self.kernel.padding(type_name)
        return merged_spans(set(range(self.size(type_name))) - set(padding)) if padding else None

    def read_input(self, term: Term) -> Argument:
        sends, returns = term.word != "output", term.word != "input"
        element, _, count = term.operand(0).removesuffix("]").partition("[")
        size = self.size(element) * (int(count) if count.isdigit() else 1)
        sent = self.spans(element, term.take_list("sent"))
        if sent_size := term.take("sent_size"):
            sent = (Span(0, int(sent_size)),)
        filled = term.take("filled")
        buffer = Argument(
            "buffer",
            sends=sends,
            returns=returns,
            filled=filled,
            content=term.take("content"),
            when=tuple(term.take_list("when") or SUCCESS) if returns else (),
            shortens=(term.take("shortens") or str(filled == "result")) == "True",
            best_effort=term.take("best_effort") == "True",
            header_size=int(term.take("header") or 0),
            element_size=size,
            limit=1,
            sent=sent if sent is not None or not sends else self.unpadded(element),
            returned=self.spans(element, term.take_list("returned")),
        )
        return self.counted(buffer, term, count) if count and not count.isdigit() else buffer

    read_output = read_inout = read_input

    def counted(self, buffer: Argument, term: Term, count: str) -> Argument:
        limit = evaluate(self.kernel, term.take("limit") or "0")
        buffer = replace(buffer, limit=limit or LARGEST_TRANSFER // buffer.element_size)
        if (buffer.sent or buffer.returned) and buffer.element_size % 8:
            raise TableError("elements that cross field by field must be whole words")
        extent = Term(ast.parse(count, mode="eval").body)
        if extent.word == "own_size":
            return replace(buffer, extent="first_field", minimum=int(extent.operand(0)))
        if extent.word == "bits":
            return replace(buffer, extent="bits", related=self.index(extent.operand(0)))
        buffer = replace(buffer, extent="argument", related=self.index(count))
        if self.terms[count].word != "length_word":
            return buffer
        return replace(
            buffer, extent="length_word", filled="length_word", when=(*SUCCESS, "failed")
        )

    def read_record(self, term: Term) -> Argument:
        header, direction, element = (term.operand(position) for position in range(3))
        count, pointer, filled = (term.take(each) for each in ("count", "pointer", "filled"))
        returns = direction == "output"
        by_field = returns and filled != "result"
        return Argument(
            "record",
            sends=not returns,
            returns=returns,
            filled=("field" if by_field else "result") if returns else None,
            when=(*SUCCESS, "failed") if returns else (),
            shortens=term.take("shortens") == "True",
            header_size=self.size(header),
            element_size=self.size(element),
            limit=evaluate(self.kernel, term.take("limit") or "0"),
            count_field=self.kernel.field(header, str(count)),
            filled_field=self.kernel.field(header, str(filled or count)) if by_field else None,
            pointer_field=self.kernel.field(header, pointer) if pointer else None,
            sent=self.spans(header, term.take_list("sent") or []),
            returned=self.spans(header, term.take_list("returned") or []),
        )
