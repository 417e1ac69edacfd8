"""What [secrets] and [tls] demand of the rest of a manifest, so that no secret reaches the host."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.policy_compiler import KEY_BINDINGS, follow_links
from sgxrewrite.manifest.values import BadValue, quoted

KEY_LIMIT = 32  # NAMED_KEY_LIMIT in the runtime
SEAL_KEYS = ("_sgx_mrenclave", "_sgx_mrsigner")
# The starter reaches the host's files or descriptors here, whatever the manifest's rules say.
UNRULED_PATH = re.compile(r"/etc/(hosts|resolv\.conf)|/(proc|dev(?!/shm/))/.*", re.DOTALL)
MOVE_IT = 'move it into a directory of files.temporary, such as "/run/app/"'

# A key of the manifest, and what is wrong with it.
Fault = tuple[str, BadValue]


class PathRule(NamedTuple):
    path: str
    kind: str  # a key under [files]
    key: str = "signer"


def starter_faults(manifest: Manifest, links: Mapping[str, str]) -> Iterator[Fault]:
    """`links` maps each symbolic link in the image to its target."""
    yield from _missing_settings(manifest)
    yield from _key_faults(manifest)
    yield from _variable_faults(manifest)
    places = [("secrets.files", path) for path in manifest.secret_files]
    if manifest.tls_key and manifest.tls_certificate:
        places += [("tls.key", manifest.tls_key), ("tls.certificate", manifest.tls_certificate)]
    taken: dict[str, str] = {}
    for key, path in places:
        real_path = follow_links(path, links)
        rule = _rule_for(real_path, manifest, links) if path.startswith("/") else None
        if UNRULED_PATH.fullmatch(path) or UNRULED_PATH.fullmatch(real_path):
            yield key, BadValue(f"{quoted(path)} is a file of the system", MOVE_IT, path)
        elif fault := _place_fault(manifest, path, rule, key):
            yield key, fault
        if taken.get(real_path) and not manifest.tls_key == manifest.tls_certificate == path:
            yield key, BadValue(f"{quoted(path)} is also in {taken[real_path]}", "rename one", path)
        taken[real_path] = key


def _missing_settings(manifest: Manifest) -> Iterator[Fault]:
    wanted = manifest.secret_keys or manifest.secret_environment or manifest.secret_files
    tables: dict[str, dict[str, object]] = {
        "secrets": {
            "server": manifest.secrets_server,
            "ca": manifest.secrets_ca,
            "keys, environment or files": wanted,
        },
        "tls": {"key": manifest.tls_key, "certificate": manifest.tls_certificate},
    }
    for table, settings in tables.items():
        if any(settings.values()) or (table == "tls" and manifest.tls_names):
            for name in (name for name, value in settings.items() if not value):
                yield table, BadValue(f"it has no {name}", "add that, or remove the table")


def _key_faults(manifest: Manifest) -> Iterator[Fault]:
    if len(manifest.secret_keys) > KEY_LIMIT:
        cause = f"it has more than {KEY_LIMIT} keys"
        yield "secrets.keys", BadValue(cause, "let directories share a key")
    used = {each.key for each in manifest.encrypted_directories}
    for name in manifest.secret_keys:
        if name in KEY_BINDINGS or name in SEAL_KEYS:
            cause = f"the processor makes the key {quoted(name)}"
            yield "secrets.keys", BadValue(cause, "choose another name", name)
        elif name not in used:
            cause = f"no encrypted directory has the key {quoted(name)}"
            remedy = f'add {{ path = "/data/", key = {quoted(name)} }} to files.encrypted'
            yield "secrets.keys", BadValue(cause, remedy, name)


def _variable_faults(manifest: Manifest) -> Iterator[Fault]:
    allowed = manifest.allowed_environment
    for name in manifest.secret_environment:
        if name in manifest.fixed_environment:
            cause = f"{quoted(name)} is also in environment.fixed"
            yield "secrets.environment", BadValue(cause, "take it out there", name)
        elif name in manifest.default_environment:
            cause = f"{quoted(name)} is also in environment.defaults"
            yield "secrets.environment", BadValue(cause, "take it out there", name)
        elif allowed is True or any(_matches(pattern, name) for pattern in allowed):
            remedy = "set environment.allowed to a list that does not cover it"
            cause = f"the host could also set {quoted(name)}"
            yield "secrets.environment", BadValue(cause, remedy, name)


def _matches(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def _rule_for(real_path: str, manifest: Manifest, links: Mapping[str, str]) -> PathRule | None:
    """The most specific. Of two that are equally so, the one that protects less."""
    rules = [
        *(PathRule(path, "allowed") for path in manifest.allowed_files),
        *(PathRule(path, "absent") for path in manifest.absent_files),
        *(PathRule(path, "trusted") for path in manifest.trusted_files),
        *(PathRule(it.path, "encrypted", it.key) for it in manifest.encrypted_directories),
        *(PathRule(path, "temporary") for path in manifest.temporary_directories),
    ]
    covering = []
    for rule in rules:
        top = follow_links(rule.path, links)
        is_tree = rule.path.endswith("/") or rule.kind != "allowed"
        if (is_tree and real_path.startswith(f"{top}/")) or real_path == top:
            covering.append(rule._replace(path=top))
    found = max(covering, key=lambda rule: len(rule.path), default=None)
    is_the_directory = found and found.path == real_path and found.kind != "allowed"
    return None if is_the_directory else found


def _place_fault(manifest: Manifest, path: str, rule: PathRule | None, key: str) -> BadValue | None:
    kind = rule.kind if rule else "allowed" if manifest.profile == "open" else "absent"
    if kind == "encrypted" and key == "tls.key":
        cause = f"other images could read {quoted(path)} there, and then pass for this one"
        return BadValue(cause, MOVE_IT, path)
    if rule and rule.key not in (*KEY_BINDINGS, *SEAL_KEYS, *manifest.secret_keys):
        cause = f"{quoted(path)} needs the key {quoted(rule.key)} before the program starts"
        return BadValue(cause, "add that to secrets.keys, or use a temporary directory", path)
    if kind in {"encrypted", "temporary"} or (kind == "allowed" and key == "tls.certificate"):
        return None
    folder = posixpath.dirname(path)
    remedy = f"add {quoted(folder + '/')} to files.temporary"
    if folder == "/" or (rule and len(rule.path) >= len(folder)):
        remedy = MOVE_IT
    wanted = "a temporary" if key == "tls.key" else "an encrypted or temporary"
    return BadValue(f"{quoted(path)} is not in {wanted} directory", remedy, path)
