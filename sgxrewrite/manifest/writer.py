"""Writes a manifest as TOML, for a person to review."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from sgxrewrite.manifest.manifest import PROFILES, EncryptedDirectory, Manifest
from sgxrewrite.manifest.parser import KEYS

HEADING = (
    "# Drafted by `sgxrewrite learn`. Each comment marks something that is left to the host.\n"
)
WIDTH = 100
RISKS = {
    "files.allowed": "the host reads and writes these; move secrets to `encrypted`",
    "code.generated": "code that the program makes runs unmeasured",
    "code.insecure_unmeasured": "the host can take over the enclave",
    "code.insecure_exec_outside": "programs can run outside any enclave",
    "arguments.allowed": "the host may add any of these, in any order",
    "environment.allowed": "the host chooses their values",
    "network.connect": "the host sees the bytes and chooses who answers; use TLS",
    "network.listen": "the host sees the bytes and chooses who calls; use TLS",
    "signals.allowed": "the host may send these at any moment",
    "syscalls.allowed": "the host keeps the data of these calls",
    "memory.shared": "the host reads and writes all shared memory",
}


def manifest_text(manifest: Manifest, notes: Mapping[str, str]) -> str:
    """The keys that are stated, or differ from the profile's. `notes` comment on allowed paths."""
    defaults = PROFILES[manifest.profile]
    if manifest.fixed_arguments:
        defaults = replace(defaults, allowed_arguments=())
    settings = {"profile": manifest.profile} | {
        key: value
        for key, (field, _) in KEYS.items()
        if (value := getattr(manifest, field)) != getattr(defaults, field)
        or field in manifest.stated_fields
    }
    text = HEADING
    for table, keys in groupby(settings, lambda key: key.rpartition(".")[0]):
        text += f"\n[{table}]\n" if table else ""
        for key in keys:
            text += _setting(key, settings[key], notes if key == "files.allowed" else {})
    return text


def _setting(key: str, value: object, notes: Mapping[str, str]) -> str:
    name = key.rpartition(".")[2]
    risk = f"  # {RISKS[key]}" if key in RISKS and value else ""
    if not isinstance(value, tuple):
        return f"{name} = {_value(value)}{risk}\n"
    line = f"{name} = [{', '.join(map(_value, value))}]"
    if len(line) <= WIDTH and notes.keys().isdisjoint(value):
        return f"{line}{risk}\n"
    lines = [f"{name} = [{risk}"]
    for note, items in groupby(value, notes.get):
        remark = f"  # {note}" if note else ""
        lines += (f"    {row}{remark}" for row in _rows(f"{_value(it)}," for it in items))
    return "\n".join([*lines, "]\n"])


def _rows(words: Iterable[str]) -> list[str]:
    rows: list[str] = []
    for word in words:
        if rows and len(f"    {rows[-1]} {word}") <= WIDTH:
            rows[-1] += f" {word}"
        else:
            rows.append(word)
    return rows


def _value(value: object) -> str:
    if isinstance(value, EncryptedDirectory):
        value = vars(value)
    if isinstance(value, dict):
        pairs = (f"{_value(name)} = {_value(each)}" for name, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, str):
        return f'"{"".join(map(_escaped, value))}"'
    return json.dumps(value)


def _escaped(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    return character if character.isprintable() else f"\\U{ord(character):08x}"
