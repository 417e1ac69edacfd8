"""Numbers, sizes and offsets from the kernel's headers.

The table names them and kernel.json holds their values, so that a build needs no C compiler of the
host. A question is a C constant, `sizeof STRUCT`, `STRUCT.FIELD`, or `padding STRUCT`.
"""

from __future__ import annotations

import json
from pathlib import Path

from model import Span, TableError

ANSWERS = Path(__file__).with_name("kernel.json")


class Kernel:
    def __init__(self) -> None:
        self.answers: dict[str, list[int]] = {}
        self.headers: list[str] = []  # those of the file that is asking

    @classmethod
    def recorded(cls) -> Kernel:
        kernel = cls()
        for question, answer in json.loads(ANSWERS.read_text()).items():
            kernel.answers[question] = answer if isinstance(answer, list) else [answer]
        return kernel

    def ask(self, question: str) -> list[int]:
        if question not in self.answers:
            raise TableError(f"{ANSWERS.name} lacks `{question}`; run syscall-table/extract.py")
        return self.answers[question]

    def constant(self, name: str) -> int:
        return self.ask(name)[0]

    def size(self, structure: str) -> int:
        return self.ask(f"sizeof {structure}")[0]

    def field(self, structure: str, name: str) -> Span:
        return Span(*self.ask(f"{structure}.{name}"))

    def padding(self, structure: str) -> list[int]:
        """The offsets of the bytes that belong to no field."""
        return self.ask(f"padding {structure}")
