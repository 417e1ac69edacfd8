"""The manifest that an image states in JSON for `inspect`, checked against the measured one."""

from __future__ import annotations

import dataclasses
import posixpath
import stat
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sgxrewrite.image.description import field_types, typed
from sgxrewrite.manifest.assurance import reasons_not_locked
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.policy_compiler import compile_policy, follow_links
from sgxrewrite.manifest.policy_versions import VERSIONS, current_version
from sgxrewrite.manifest.starter_rules import starter_faults
from sgxrewrite.manifest.starter_settings import starter_settings
from sgxrewrite.manifest.values import BadValue
from sgxrewrite.support import abi

if TYPE_CHECKING:
    from sgxrewrite.image.reader import Image


def state_policy(manifest: Manifest) -> dict[str, Any]:
    """The catalog, the compiled manifest and the SIGSTRUCT record the other fields."""
    fields = dataclasses.asdict(manifest)
    return {name: value for name, value in fields.items() if name in current_version().fields}


def read_stated_policy(image: Image) -> Manifest:
    """The statement is not measured, so it counts only if it compiles to the measured bytes."""
    stated, version = image.description.policy, VERSIONS[image.manifest.version]
    if not stated.keys() <= version.fields:
        raise ValueError("the policy that it states has a setting that is not measured")
    _check_strings(stated)
    types = field_types(Manifest)
    fields = {name: typed(each, types[name], f"stated {name}") for name, each in stated.items()}
    variables = (*fields.get("fixed_environment", ()), *fields.get("default_environment", ()))
    if any("=" in name for name in variables):
        raise ValueError("the policy that it states has a name with = in it")
    identity, compiled = image.sigstruct.identity, image.manifest
    manifest = Manifest(
        trusted_files=tuple(_trusted_paths(image)),
        keep_file_times=any(entry.modified for entry in image.entries.values()),
        included_code=(),
        product_id=identity.product_id,
        version=identity.version,
        memory_limit=compiled.memory_limit or None,
        address_space=None if image.sgx1 else compiled.enclave_size,
        thread_limit=compiled.thread_limit,
        sgx1_heap_size=compiled.sgx1_heap_size or None,
        sgx1_threads=compiled.built_threads if image.sgx1 else None,
        **fields,
    )
    links = {path: it.link_target for path, it in image.entries.items() if it.link_target}
    _check_starter(manifest, image, links)
    policy = compile_policy(manifest, image.program_path, links, version)
    if policy.rstrip(b"\0") != image.policy.rstrip(b"\0"):
        raise ValueError("the policy that it states is not the measured one")
    if identity.locked and reasons_not_locked(manifest):
        raise ValueError("its SIGSTRUCT says that it is locked, and its measured policy is not")
    return _with_plain_paths(manifest, links)


def _check_strings(value: object) -> None:
    """Refuses what would compile to the same bytes as other strings, and so could pose as them."""
    if isinstance(value, str) and "\0" in value:
        raise ValueError("the policy that it states holds a NUL")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    for each in value if isinstance(value, list) else ():
        _check_strings(each)


def _check_starter(manifest: Manifest, image: Image, links: Mapping[str, str]) -> None:
    try:
        for _, fault in starter_faults(dataclasses.replace(manifest, trusted_files=()), links):
            raise fault
        starter_settings(manifest)
    except BadValue as fault:
        raise ValueError(f"`build` refuses the policy that it states: {fault.cause}") from None
    if manifest.needs_starter and abi.STARTER_PATH not in image.entries:
        raise ValueError("its policy needs a starter, and it has none")


def _with_plain_paths(manifest: Manifest, links: Mapping[str, str]) -> Manifest:
    """A rule is measured as the path that it leads to, so /var/log/../../ is shown as /."""

    def plain(path: str) -> str:
        if path.startswith("/") and ".." not in path.split("/"):
            return path
        return follow_links(path, links) + "/" * path.endswith("/") or "/"

    return dataclasses.replace(
        manifest,
        allowed_files=tuple(map(plain, manifest.allowed_files)),
        absent_files=tuple(map(plain, manifest.absent_files)),
        temporary_directories=tuple(map(plain, manifest.temporary_directories)),
        encrypted_directories=tuple(
            dataclasses.replace(it, path=plain(it.path)) for it in manifest.encrypted_directories
        ),
    )


def _trusted_paths(image: Image) -> Iterator[str]:
    """The data that every caller gets from the image: whole trees, and files outside them."""
    for path, entry in sorted(image.entries.items()):
        if path != "/" and image.entries[posixpath.dirname(path)].flags & abi.ENTRY_COMPLETE:
            continue
        if entry.flags & abi.ENTRY_COMPLETE:
            yield posixpath.join(path, "")
        elif stat.S_ISREG(entry.mode) and entry.flags & ~abi.ENTRY_MAPPABLE == abi.ENTRY_VISIBLE:
            yield path
