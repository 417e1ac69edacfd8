"""Read the TOML files into one list of calls."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from kernel import Kernel
from model import Call, Disposition, Selector, Signature, TableError, Variant
from signatures import Definition, SignatureReader, evaluate
from verdicts import VERDICTS, add_verdicts

FOLDER = Path(__file__).resolve().parent
SECTIONS = {
    *get_args(Disposition),
    *("headers", "types", "groups", "variants", "shared_handlers", "notes"),
}


def read_files() -> dict[str, dict[str, Any]]:
    paths = sorted(set(FOLDER.glob("*.toml")) - {VERDICTS})
    files = {path.stem: tomllib.loads(path.read_text()) for path in paths}
    for subsystem, content in files.items():
        if unknown := content.keys() - SECTIONS:
            raise TableError(f"{subsystem}.toml has an unknown section `{unknown.pop()}`")
    return files


class TableReader:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.files = read_files()
        self.aliases = self.merged("types")
        self.groups = self.merged("groups")
        self.calls: dict[str, Call] = {}
        self.common: dict[str, Definition] = {}

    def merged(self, section: str) -> dict[str, str]:
        return {
            key: value
            for content in self.files.values()
            for key, value in content.get(section, {}).items()
        }

    def read(self) -> list[Call]:
        for subsystem, content in self.files.items():
            self.enter(subsystem)
            for call in self.calls_of(subsystem, content):
                if self.calls.setdefault(call.name, call) is not call:
                    raise TableError(f"{call.name} has two entries")
        for subsystem, content in self.files.items():
            self.enter(subsystem)
            for name, variants in content.get("variants", {}).items():
                self.add_variants(self.calls[name], variants)
        for owner, names in self.merged("shared_handlers").items():
            for name in names.split():
                if self.calls[name].disposition not in ("wrapped", "inside"):
                    raise TableError(f"{name} shares a handler, but is neither wrapped nor inside")
                self.calls[name].handler_of = owner
        for names, note in self.merged("notes").items():
            for name in names.split():
                self.calls[name].note = " ".join(note.split())
        return sorted(self.calls.values(), key=lambda call: call.number)

    def enter(self, subsystem: str) -> None:
        self.kernel.headers = self.files[subsystem].get("headers", [])

    def calls_of(self, subsystem: str, content: Mapping[str, Any]) -> Iterator[Call]:
        for disposition in ("forwarded", "wrapped", "inside"):
            for name, entry in content.get(disposition, {}).items():
                call = Call(name, self.kernel.constant(f"__NR_{name}"), subsystem, disposition)
                if isinstance(entry, str):
                    call.signature = self.signature(name, Definition.parse(entry))
                else:
                    self.add_selector(call, entry)
                yield call
        for refusal in content.get("refused", []):
            reason = " ".join(refusal["reason"].split())
            for name in refusal["calls"].split():
                number = self.kernel.constant(f"__NR_{name}")
                yield Call(name, number, subsystem, "refused", errno=refusal["errno"], note=reason)

    def signature(self, name: str, definition: Definition) -> Signature:
        try:
            return SignatureReader(self.kernel, self.aliases, definition).read()
        except TableError as error:
            raise TableError(f"{name}: {error}") from None

    def add_selector(self, call: Call, entry: Mapping[str, str]) -> None:
        common = self.common[call.name] = Definition.parse(entry["common"])
        *first, last = (list(common.parameters).index(name) for name in entry["select"].split())
        mask = evaluate(self.kernel, entry.get("mask", "0xffffffff"))
        call.selector = Selector(first[0] if first else None, last, mask)
        otherwise = entry["otherwise"]
        if otherwise.startswith("("):
            call.signature = self.signature(call.name, common.extended(Definition.parse(otherwise)))
        else:
            call.errno = otherwise

    def expanded(self, names: str) -> Iterator[str]:
        for name in names.split():
            yield from self.expanded(self.groups[name[1:]]) if name.startswith("@") else [name]

    def add_variants(self, call: Call, variants: Mapping[str, str]) -> None:
        for text, names in variants.items():
            definition = self.common[call.name].extended(Definition.parse(text))
            signature = self.signature(call.name, definition)
            level = ""
            for name in self.expanded(names):
                if name.endswith(":"):  # the first key of the names that follow
                    level = name[:-1]
                    continue
                key = evaluate(self.kernel, level or "0") << 32
                key |= evaluate(self.kernel, name) & 0xFFFFFFFF
                call.variants.append(Variant(f"{level}:{name}".lstrip(":"), key, signature))
        call.variants.sort(key=lambda variant: variant.key)


def read_table() -> list[Call]:
    calls = TableReader(Kernel.recorded()).read()
    add_verdicts(calls, VERDICTS.read_text())
    for call in calls:
        for earlier, later in zip(call.variants, call.variants[1:], strict=False):
            if earlier.key == later.key:
                raise TableError(f"{call.name}: {earlier.name} and {later.name} are one variant")
    return calls
