"""Writes a manifest as TOML, for a person to review."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import groupby

from sgxrewrite.manifest.manifest import PROFILES, EncryptedDirectory, Manifest
from sgxrewrite.manifest.parser import KEYS

HEADING = "# What one run needed. Review it: other runs may need more, and less may be safer.\n"
ADVICE = {
    "files.trusted": "Copied into the image and measured.",
    "files.allowed": "The host reads and writes these as it likes. Move secrets to `encrypted`.",
    "files.absent": "Looked for and not found.",
    "arguments.fixed": "The program always gets these, first.",
    "arguments.allowed": "The host may add any of these, in any order.",
}


def manifest_text(manifest: Manifest, notes: Mapping[str, str]) -> str:
    """The keys that differ from the profile's defaults. `notes` comment on allowed paths."""
    defaults = PROFILES[manifest.profile]
    settings = {"profile": manifest.profile} | {
        key: value
        for key, (field, _) in KEYS.items()
        if (value := getattr(manifest, field)) != getattr(defaults, field)
        # Fixed arguments change what this one defaults to.
        or (key == "arguments.allowed" and manifest.fixed_arguments)
    }
    text = HEADING
    for table, keys in groupby(settings, lambda key: key.rpartition(".")[0]):
        text += f"\n[{table}]\n" if table else ""
        for key in keys:
            text += f"# {ADVICE[key]}\n" if key in ADVICE else ""
            comments = notes if key == "files.allowed" else {}
            text += f"{key.rpartition('.')[2]} = {_value(settings[key], comments)}\n"
    return text


def _value(value: object, comments: Mapping[str, str]) -> str:
    if isinstance(value, tuple) and value:
        remarks = (f"  # {comments[each]}" if each in comments else "" for each in value)
        lines = (
            f"    {_value(it, {})},{remark}\n" for it, remark in zip(value, remarks, strict=True)
        )
        return f"[\n{''.join(lines)}]"
    if isinstance(value, EncryptedDirectory):
        value = vars(value)
    if isinstance(value, dict):
        pairs = (f"{_value(name, {})} = {_value(each, {})}" for name, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, str):
        return f'"{"".join(map(_escaped, value))}"'
    return json.dumps(value)


def _escaped(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    return character if character.isprintable() else f"\\U{ord(character):08x}"
