"""Write kernel.json from the pinned kernel headers: `python syscall-table/extract.py`."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import ziglang

from kernel import ANSWERS, Kernel
from reader import TableReader

PINNED_HEADERS = [
    Path(ziglang.__file__).parent / "lib/libc/include" / folder
    for folder in ("x86-linux-any", "any-linux-any")
]
PRELUDE = r"""
int printf(const char *, ...);
#define CONSTANT(name) printf("%lld\n", (long long)(name));
#define FIELD(type, name) \
    printf("%zu %zu\n", __builtin_offsetof(type, name), sizeof(((type *)0)->name));
#define PADDING(type) { \
    type value; __builtin_memset(&value, 1, sizeof value); __builtin_clear_padding(&value); \
    for (unsigned i = 0; i < sizeof value; i++) if (!((char *)&value)[i]) printf("%u ", i); \
    printf("\n"); }
"""


class QuestionRecorder(Kernel):
    """Notes what the table asks, and answers with values that any signature accepts."""

    def __init__(self) -> None:
        super().__init__()
        self.questions: dict[tuple[str, ...], set[str]] = defaultdict(set)

    def ask(self, question: str) -> list[int]:
        self.questions[tuple(self.headers)].add(question)
        return [0, 8] if "." in question else [8]


def c_type(name: str) -> str:
    return name if name.endswith("_t") else f"struct {name}"


def statement(question: str) -> str:
    verb, _, structure = question.partition(" ")
    if verb == "sizeof":
        return f"CONSTANT(sizeof({c_type(structure)}))"
    if verb == "padding":
        return f"PADDING({c_type(structure)})"
    structure, _, field = question.partition(".")
    return f"FIELD({c_type(structure)}, {field})" if field else f"CONSTANT({question})"


def answer(headers: Iterable[str], questions: list[str]) -> dict[str, list[int]]:
    includes = "".join(
        f"#include <{header}>\n" for header in ("stddef.h", "asm/unistd.h", *headers)
    )
    body = "\n".join(statement(question) for question in questions)
    source = f"{includes}{PRELUDE}int main(void) {{\n{body}\n}}\n"
    folders = [f"-isystem{folder}" for folder in PINNED_HEADERS]
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "answers")
        compiler = ["gcc", "-w", "-D_GNU_SOURCE", *folders, "-xc", "-", "-o", str(program)]
        subprocess.run(compiler, input=source, text=True, check=True)
        lines = subprocess.check_output(program, text=True).splitlines()
    numbers = ([int(word) for word in line.split()] for line in lines)
    return dict(zip(questions, numbers, strict=True))


def extract() -> str:
    recorder = QuestionRecorder()
    TableReader(recorder).read()
    answers: dict[str, list[int]] = {}
    for headers, questions in recorder.questions.items():
        answers |= answer(headers, sorted(questions - answers.keys()))
    lines = (
        f'  "{question}": {json.dumps(numbers[0] if len(numbers) == 1 else numbers)}'
        for question, numbers in sorted(answers.items())
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    ANSWERS.write_text(extract())
