"""Compiles a manifest's policy to the measured form of abi/policy.h.

Released images depend on these exact bytes: read policy_versions.py before you change any.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping

from sgxrewrite.manifest.addresses import parse_address
from sgxrewrite.manifest.manifest import (
    SIGNAL_NUMBERS,
    SYSCALL_GROUPS,
    Allowed,
    Manifest,
    allowed_syscall_groups,
)
from sgxrewrite.manifest.policy_versions import PolicyVersion, current_version
from sgxrewrite.manifest.starter_settings import starter_settings
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.syscalls import syscall_numbers

# No key of a manifest's can have this name.
TEMPORARY_KEY = "(temporary)"
KEY_BINDINGS = {
    "signer": abi.KEY_SIGNER,
    "mrenclave": abi.KEY_ENCLAVE,
    TEMPORARY_KEY: abi.KEY_TEMPORARY,
}
LINK_LIMIT = 40


def compile_policy(
    manifest: Manifest,
    program_path: str,
    links: Mapping[str, str],
    version: PolicyVersion | None = None,
) -> bytes:
    """`links` maps each symbolic link in the image to its target.

    Lists whose order means nothing are sorted, so that their order is not measured.
    """
    version = version or current_version()
    body = _Body(version.header_size)
    variables = _assignments(_unreachable_defaults(manifest) | manifest.fixed_environment)
    defaults = "".join(f"{each}\0" for each in _assignments(manifest.default_environment))
    signals = SIGNAL_NUMBERS if manifest.host_signals is True else manifest.host_signals
    # The body is laid out in the order of these arguments. For an earlier version a later
    # field has its default, which must add nothing to the body.
    header = abi.PolicyRecord(
        paths=body.add_list(_path_rules(manifest, links, version, body)),
        connect=body.add_list(_address_rules(manifest.connect, body)),
        listen=body.add_list(_address_rules(manifest.listen, body)),
        fixed_arguments=body.add_strings(manifest.fixed_arguments),
        allowed_arguments=body.add_strings(_listed(manifest.allowed_arguments)),
        fixed_variables=body.add_strings(variables),
        allowed_variables=body.add_strings(_listed(manifest.allowed_environment)),
        application_name=body.add_string(
            manifest.application_name or posixpath.basename(program_path)
        ),
        working_directory=body.add_string(manifest.working_directory),
        learning_log=body.add_string(manifest.learning_log),
        starter_settings=body.add_string(starter_settings(manifest)),
        default_variables=body.add_string(defaults or None),
        shuffled_objects=body.add_strings(sorted({*manifest.shuffled_objects})),
        shuffle_interval_ms=manifest.shuffle_interval_ms if manifest.shuffled_objects else 0,
        shuffle_calls=manifest.shuffle_calls if manifest.shuffled_objects else 0,
        flags=_flags(manifest) & ((1 << version.flag_count) - 1),
        host_signals=sum({1 << (SIGNAL_NUMBERS[name] - 1) for name in signals}),
        denied_syscalls=_denied_syscalls(manifest).to_bytes(64, "little"),
    )
    return abi.POLICY.pack(*header)[: version.header_size] + body.content


class _Body:
    """What follows the header. Offsets count from the start of the header."""

    def __init__(self, header_size: int) -> None:
        self._header_size = header_size
        self.content = bytearray()

    def _add(self, data: bytes) -> int:
        offset = self._header_size + len(self.content)
        self.content += data + bytes(-len(data) % 4)
        return offset

    def add_string(self, text: str | None) -> int:
        return 0 if text is None else self._add(os.fsencode(text) + b"\0")

    def add_list(self, records: list[bytes]) -> bytes:
        record = abi.PolicyListRecord(offset=self._add(b"".join(records)), item_count=len(records))
        return abi.POLICY_LIST.pack(*record)

    def add_strings(self, texts: Iterable[str]) -> bytes:
        return self.add_list([abi.STRING_OFFSET.pack(self.add_string(text)) for text in texts])


def _listed(allowed: Allowed) -> list[str]:
    return [] if allowed is True else sorted(set(allowed))


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(variables.items())]


def _unreachable_defaults(manifest: Manifest) -> dict[str, str]:
    """Those that the host may not override. The runtime sets them, and the loader the rest."""
    if manifest.allowed_environment is True:
        return {}
    names = manifest.allowed_environment
    prefixes = tuple(each[:-1] for each in names if each.endswith("*"))
    defaults = manifest.default_environment.items()
    return {it: value for it, value in defaults if it not in names and not it.startswith(prefixes)}


def _flags(manifest: Manifest) -> int:
    flags = {
        abi.POLICY_LOCKED: manifest.profile == "locked",
        abi.POLICY_ANY_FILE: manifest.profile == "open",
        abi.POLICY_ANY_CONNECT: manifest.connect is True,
        abi.POLICY_ANY_LISTEN: manifest.listen is True,
        abi.POLICY_ANY_ARGUMENT: manifest.allowed_arguments is True,
        abi.POLICY_ANY_VARIABLE: manifest.allowed_environment is True,
        abi.POLICY_GENERATED_CODE: manifest.generated_code,
        abi.POLICY_SHARED_MEMORY: manifest.shared_memory,
        abi.POLICY_UNMEASURED_CODE: manifest.insecure_unmeasured_code,
        abi.POLICY_EXEC_OUTSIDE: manifest.insecure_exec_outside,
        **{SYSCALL_GROUPS[name]: True for name in allowed_syscall_groups(manifest)},
    }
    return sum(flag for flag, is_set in flags.items() if is_set)


def _denied_syscalls(manifest: Manifest) -> int:
    return sum({1 << syscall_numbers()[name] for name in manifest.denied_syscalls})


def follow_links(path: str, links: Mapping[str, str]) -> str:
    """The path as the runtime will see it: without a trailing slash, so the root is ""."""
    resolved, rest, followed = "", path.split("/"), 0
    while rest:
        name = rest.pop(0)
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif (target := links.get(f"{resolved}/{name}")) is not None:
            followed += 1
            if followed > LINK_LIMIT:
                raise SgxRewriteError(path, "its symbolic links form a loop", "name the real path")
            resolved = "" if target.startswith("/") else resolved
            rest = target.split("/") + rest
        elif name not in {"", "."}:
            resolved += f"/{name}"
    return resolved


def _probes(manifest: Manifest, links: Mapping[str, str], version: PolicyVersion) -> set[str]:
    """Also as they are spelled, since that is how a socket's name is matched."""
    if manifest.profile != "locked":
        return set()
    hosts = {path: follow_links(path, links) for path in manifest.host_paths}
    trees = tuple(f"{real}/" for path, real in hosts.items() if path.endswith("/"))
    probes = set()
    for path in version.probes:
        spellings = {path, follow_links(path, links)}
        if spellings.isdisjoint(hosts.values()) and not any(
            it.startswith(trees) for it in spellings
        ):
            probes |= spellings
    return probes


def _path_rules(
    manifest: Manifest, links: Mapping[str, str], version: PolicyVersion, body: _Body
) -> list[bytes]:
    plain = {abi.PATH_ALLOWED: manifest.allowed_files, abi.PATH_ABSENT: manifest.absent_files}
    rules = {
        (follow_links(path, links), path.endswith("/"), protection, "signer")
        for protection, paths in plain.items()
        for path in paths
    }
    rules |= {
        (follow_links(each.path, links), True, abi.PATH_ENCRYPTED, each.key)
        for each in manifest.encrypted_directories
    }
    rules |= {
        (follow_links(path, links), True, abi.PATH_ENCRYPTED, TEMPORARY_KEY)
        for path in manifest.temporary_directories
    }
    rules |= {(it, False, abi.PATH_ABSENT, "signer") for it in _probes(manifest, links, version)}
    records = []
    # Where links make two rules meet, the stricter one comes first and so wins.
    for path, is_tree, protection, key in sorted(
        rules, key=lambda rule: (-len(os.fsencode(rule[0])), -rule[2], rule)
    ):
        binding = KEY_BINDINGS.get(key, abi.KEY_NAMED)
        record = abi.PathRuleRecord(
            key_name=body.add_string(key if binding == abi.KEY_NAMED else None),
            path=body.add_string(path),
            length=len(os.fsencode(path)),
            is_tree=is_tree,
            protection=protection,
            key_binding=binding,
        )
        records.append(abi.PATH_RULE.pack(*record))
    return records


def _address_rules(allowed: Allowed, body: _Body) -> list[bytes]:
    records = (
        abi.AddressRuleRecord(
            family=rule.family,
            prefix_bits=rule.network.prefixlen,
            first_port=rule.first_port,
            last_port=rule.last_port,
            address=rule.network.network_address.packed,
            name=body.add_string(rule.name),
        )
        for rule in map(parse_address, _listed(allowed))
    )
    return [abi.ADDRESS_RULE.pack(*record) for record in records]
