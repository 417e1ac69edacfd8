"""Reads a TOML manifest. Every fault is an error that names its line."""

from __future__ import annotations

import codecs
import dataclasses
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any

from sgxrewrite.manifest import starter_values, values
from sgxrewrite.manifest.lines import Key, find_line, too_deep_line
from sgxrewrite.manifest.manifest import PROFILES, Manifest
from sgxrewrite.manifest.shuffle_rules import shuffle_faults
from sgxrewrite.manifest.starter_rules import starter_faults
from sgxrewrite.manifest.starter_values import resources_by
from sgxrewrite.manifest.values import BadValue, all_or_list_of, list_of, quoted
from sgxrewrite.support import abi
from sgxrewrite.support.errors import AnyPath, SgxRewriteError, explain_os_errors, printable

SIZE_LIMIT = 8 << 20

# Each key, the field of `Manifest` that it sets, and its check.
KEYS: dict[str, tuple[str, Callable[[object], object]]] = {
    "profile": ("profile", values.profile),
    "working_directory": ("working_directory", values.working_directory),
    "application.name": ("application_name", values.name),
    "application.product_id": ("product_id", values.number(0, 0xFFFF)),
    "application.version": ("version", values.number(0, 0xFFFF)),
    "files.trusted": ("trusted_files", list_of(values.path)),
    "files.keep_times": ("keep_file_times", values.boolean),
    "files.allowed": ("allowed_files", list_of(values.path)),
    "files.absent": ("absent_files", list_of(values.path)),
    "files.encrypted": ("encrypted_directories", list_of(values.encrypted_directory)),
    "files.temporary": ("temporary_directories", list_of(values.temporary_directory)),
    "code.include": ("included_code", list_of(values.path)),
    "code.generated": ("generated_code", values.boolean),
    "code.insecure_unmeasured": ("insecure_unmeasured_code", values.boolean),
    "code.insecure_exec_outside": ("insecure_exec_outside", values.boolean),
    "arguments.fixed": ("fixed_arguments", list_of(values.text)),
    "arguments.allowed": ("allowed_arguments", all_or_list_of(values.text)),
    "environment.fixed": ("fixed_environment", values.variables),
    "environment.defaults": ("default_environment", values.variables),
    "environment.allowed": ("allowed_environment", all_or_list_of(values.variable_name)),
    "network.connect": ("connect", all_or_list_of(values.address)),
    "network.listen": ("listen", all_or_list_of(values.address)),
    "signals.allowed": ("host_signals", all_or_list_of(values.signal_name)),
    "syscalls.allowed": ("allowed_syscalls", all_or_list_of(values.syscall_group)),
    "syscalls.denied": ("denied_syscalls", list_of(values.syscall_name)),
    "secrets.server": ("secrets_server", starter_values.server),
    "secrets.ca": ("secrets_ca", starter_values.authority),
    "secrets.keys": ("secret_keys", resources_by(values.name)),
    "secrets.environment": ("secret_environment", resources_by(values.variable_name)),
    "secrets.files": ("secret_files", resources_by(starter_values.file_path)),
    "tls.key": ("tls_key", starter_values.file_path),
    "tls.certificate": ("tls_certificate", starter_values.file_path),
    "tls.names": ("tls_names", starter_values.certificate_names),
    "memory.shared": ("shared_memory", values.boolean),
    "memory.limit": ("memory_limit", values.size),
    "memory.address_space": ("address_space", values.address_space),
    "threads.limit": ("thread_limit", values.number(1, abi.THREAD_SLOT_LIMIT)),
    "shuffle.objects": ("shuffled_objects", list_of(values.path)),
    "shuffle.interval_ms": ("shuffle_interval_ms", values.number(1, 86_400_000)),
    "shuffle.calls": ("shuffle_calls", values.number(1, 1_000_000_000)),
    "sgx1.heap": ("sgx1_heap_size", values.size),
    "sgx1.threads": ("sgx1_threads", values.number(1, abi.THREAD_SLOT_LIMIT)),
}
VERSION_KEY = "format"
TABLES = {key.partition(".")[0] for key in KEYS if "." in key}

# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_manifest(path: AnyPath) -> Manifest:
    """Read and check a manifest file. Raises SgxRewriteError."""
    return read_manifest_under(path, "open")


def read_manifest_under(path: AnyPath, default_profile: str) -> Manifest:
    remedy = "give --manifest the path of a TOML file"
    with explain_os_errors(path, "read the manifest", remedy), open(path, "rb") as file:
        content = file.read(SIZE_LIMIT + 1)
    manifest, sets_anything = _parse(content, printable(path), default_profile)
    # What a failed download, a cut-off copy or `touch` leaves must not pass for a choice.
    if not sets_anything:
        remedy = 'write profile = "locked" in it, or profile = "open" to leave all to the host'
        raise SgxRewriteError(path, "the manifest sets nothing", remedy)
    folder, ca = os.path.dirname(os.fsdecode(path)), manifest.secrets_ca
    if folder and ca and starter_values.names_a_file(ca):
        return dataclasses.replace(manifest, secrets_ca=os.path.join(os.path.abspath(folder), ca))
    return manifest


def parse_manifest(content: bytes | str, name: str = "manifest") -> Manifest:
    """Check a manifest's text; `name` is for messages. Raises SgxRewriteError."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return _parse(data, name, "open")[0]


def _parse(data: bytes, name: str, default_profile: str) -> tuple[Manifest, bool]:
    """Also says whether the text has any setting."""
    if len(data) > SIZE_LIMIT:
        cause = f"it is larger than {SIZE_LIMIT >> 20} MiB"
        raise SgxRewriteError(name, cause, "name directories instead of each file in them")
    text = _decode(data, name)
    document = _parse_toml(text, name)
    fields: dict[str, Any] = {}
    key: Key = (VERSION_KEY,)
    try:
        values.format_version(document.pop(VERSION_KEY, values.FORMAT_VERSION))
        for key, value in _settings(document):
            field, check = _rule_for(key, value)
            fields[field] = check(value)
        if "fixed_arguments" in fields:
            fields.setdefault("allowed_arguments", ())
        manifest = dataclasses.replace(PROFILES[fields.get("profile", default_profile)], **fields)
        manifest = dataclasses.replace(manifest, stated_fields=frozenset(fields))
        key = ("files",)
        _check_each_path_is_named_once(manifest)
        for dotted, fault in (*starter_faults(manifest, {}), *shuffle_faults(manifest)):
            key = tuple(dotted.split("."))
            raise fault
    except BadValue as error:
        subject = f"{name}:{find_line(text, key, error.culprit)}"
        cause = f"{'.'.join(key)[:200]}: {error.cause}"
        raise SgxRewriteError(subject, cause, error.remedy) from None
    return manifest, bool(fields)


def parse_document(data: bytes, name: str) -> dict[str, Any]:
    """Any TOML file that a user wrote. Raises SgxRewriteError."""
    return _parse_toml(_decode(data, name), name)


def _decode(data: bytes, name: str) -> str:
    marked = (codec for mark, codec in BYTE_ORDER_MARKS.items() if data.startswith(mark))
    try:
        text = data.decode(next(marked, "utf-8"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SgxRewriteError(f"{name}:{line}", "it is not UTF-8", "save it as UTF-8") from None
    if "\0" in text:
        raise SgxRewriteError(name, "it is not text: it holds NUL bytes", "save it as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff"))


def _parse_toml(text: str, name: str) -> dict[str, Any]:
    if line := too_deep_line(text):
        raise SgxRewriteError(f"{name}:{line}", "it is nested too deeply", "flatten it")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        cause, _, position = str(error).partition(" (at ")
        match = re.match(r"line (\d+)", position)
        lines = text.rstrip("\n").split("\n")
        line = min(int(match[1]), len(lines)) if match else len(lines)
        cause = f"it is not valid TOML ({cause[:200]})"
        raise SgxRewriteError(f"{name}:{line}", cause, _toml_remedy(lines[line - 1])) from None


def _toml_remedy(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'replace the curly quotes with straight ones (")'
    if "\u00a0" in line:
        return "replace the no-break spaces with plain ones"
    if "\\" in line:
        return "write a backslash twice, or use 'single quotes'"
    return f"mend the line {quoted(line.strip())}"


def _settings(document: dict[str, Any]) -> Iterator[tuple[Key, object]]:
    for name, value in document.items():
        if name in TABLES and isinstance(value, dict):
            yield from (((name, key), item) for key, item in value.items())
        else:
            yield (name,), value


def _rule_for(key: Key, value: object) -> tuple[str, Callable[[object], object]]:
    dotted = ".".join(key)
    if dotted in KEYS and len(key) == dotted.count(".") + 1:
        return KEYS[dotted]
    if dotted in TABLES:
        first = next(each for each in KEYS if each.startswith(f"{dotted}."))
        raise values.wrong_type(value, "a table", f"[{first.replace('.', '] with the key ')}")
    if len(key) == 1 and isinstance(value, dict):
        raise BadValue(
            "there is no such table", f"the nearest is [{values.nearest(key[0], TABLES)}]"
        )
    raise BadValue("there is no such key", f"the nearest is {_nearest_key(key)}")


def _nearest_key(key: Key) -> str:
    known = [*KEYS, VERSION_KEY]
    misplaced = [each for each in known if each.rpartition(".")[2] == key[-1]]
    table, _, last = values.nearest(".".join(key), misplaced or known).rpartition(".")
    return f"{last}, under [{table}]" if table else f"{last}, above the first table"


def _check_each_path_is_named_once(manifest: Manifest) -> None:
    claims = [
        *((path, "trusted") for path in manifest.trusted_files),
        *((path, "allowed") for path in manifest.allowed_files),
        *((path, "absent") for path in manifest.absent_files),
        *((path, "temporary") for path in manifest.temporary_directories),
        *((each.path, f"encrypted (key {each.key})") for each in manifest.encrypted_directories),
    ]
    kinds: dict[str, str] = {}
    for path, kind in claims:
        if (earlier := kinds.setdefault(path.rstrip("/"), kind)) != kind:
            raise BadValue(f"{quoted(path)} is both {earlier} and {kind}", "keep one of them", path)
