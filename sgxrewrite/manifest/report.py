"""A policy as `build` and `inspect` show it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from sgxrewrite.manifest.manifest import Allowed, Manifest, allowed_syscall_groups
from sgxrewrite.manifest.parser import KEYS
from sgxrewrite.support.errors import printable


def describe_policy(manifest: Manifest) -> dict[str, Any]:
    """Every setting under its manifest key, defaults included, ready for JSON."""
    fields = dataclasses.asdict(manifest)
    description: dict[str, Any] = {}
    for key, (field, _) in KEYS.items():
        table, _, name = key.rpartition(".")
        value = fields[field]
        target = description.setdefault(table, {}) if table else description
        target[name] = list(value) if isinstance(value, tuple) else value
    return description


def unprotected(manifest: Manifest) -> list[str]:
    """One line for each thing that the policy leaves to the host."""
    return [printable(line) for line in _unprotected(manifest)]


def _unprotected(manifest: Manifest) -> Iterator[str]:
    if manifest.learning_log:
        yield "everything: this image only records what the program uses"
    if manifest.insecure_unmeasured_code:
        yield "code: the host's files may run inside, unmeasured (insecure_unmeasured)"
    if manifest.insecure_exec_outside:
        yield "exec: other programs run outside any enclave (insecure_exec_outside)"
    files: Allowed = True if manifest.profile == "open" else manifest.allowed_files
    yield from _passed("files", files, "all that are not measured or encrypted")
    yield "standard streams and other inherited descriptors"
    if manifest.profile == "locked" and not manifest.insecure_exec_outside:
        yield "pipes and socket pairs: sizes, timing, end of file, and which process reads what"
        yield "event counters: their values"
    else:
        yield "pipes, socket pairs and event counters: their bytes, even between two enclaves"
    if manifest.working_directory is None:
        yield "working directory: the host chooses it"
    yield from _passed("arguments", manifest.allowed_arguments, "any")
    yield from _passed("environment", manifest.allowed_environment, "any variable")
    yield from _passed("network, outgoing", manifest.connect, "any address")
    yield from _passed("network, listening", manifest.listen, "any address")
    yield from _passed("signals from the host", manifest.host_signals, "any")
    yield from _passed("system calls on the host's objects", allowed_syscall_groups(manifest), "")
    if manifest.generated_code:
        yield "generated code: it runs, and is not measured"
    if manifest.shared_memory:
        yield "memory shared between processes: it is the host's"
    if manifest.encrypted_directories:
        yield "encrypted files: their names, sizes, access patterns, and rollback"
    if manifest.temporary_directories:
        yield "temporary files: their names, sizes, access patterns, and rollback within a run"
    if manifest.secrets_server:
        yield "the key broker: that it is asked, its answers' sizes, and its certificate's expiry"
    yield "signals: when they arrive, and whether"
    yield "processes: their ids, names, rights, limits and exit statuses"
    yield "time: clocks and timers"
    yield "the machine: its name, memory and mounts"


def _passed(subject: str, allowed: Allowed, everything: str) -> Iterator[str]:
    if allowed:
        yield f"{subject}: {everything if allowed is True else ', '.join(allowed)}"
