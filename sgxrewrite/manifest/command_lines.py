"""Reads an interpreter's arguments, to find where its program comes from."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from sgxrewrite.manifest.interpreters import Interpreter


@dataclass
class CommandLine:
    options: set[str] = field(default_factory=set)
    has_program: bool = False
    scripts: list[str] = field(default_factory=list)  # the files that the program is in
    options_ended: bool = False


def read_command_line(interpreter: Interpreter, arguments: Iterable[str]) -> CommandLine:
    line, words = CommandLine(), deque(arguments)
    operands_to_skip = interpreter.leading_operands
    while words and not (line.has_program and interpreter.takes_more == "never"):
        word = words.popleft()
        if word == "--" and not line.options_ended:
            line.options_ended = True
        elif word[:1] in {"-", "+"} and len(word) > 1 and not line.options_ended:
            _read_option(interpreter, word, words, line)
        elif operands_to_skip:
            operands_to_skip -= 1
        else:
            _read_operand(interpreter, word, line)
            if interpreter.takes_more != "as options":
                line.options_ended = True
                break
    return line


def _read_operand(interpreter: Interpreter, word: str, line: CommandLine) -> None:
    when = interpreter.operand_is_inline
    is_inline = when if isinstance(when, bool) else bool(line.options & set(when.split()))
    if not line.has_program and not is_inline:
        line.scripts.append(word)
    line.has_program = True


def _read_option(interpreter: Interpreter, word: str, words: deque[str], line: CommandLine) -> None:
    gives_program = f"{interpreter.inline} {interpreter.from_file}".split()
    valued = [*gives_program, *interpreter.valued.split()]
    if word.startswith("--") or word in valued:
        name, _, rest = word.partition("=")
        parts = [(name, rest)]
    else:
        parts = [(word[0] + word[at], word[at + 1 :]) for at in range(1, len(word))]
    for option, rest in parts:
        line.options.add(option)
        if option in valued and (rest or words):
            value = rest or words.popleft()
            line.has_program |= option in gives_program
            line.scripts += [value] if option in interpreter.from_file.split() else []
        if option in valued or option in interpreter.attached.split():
            return
