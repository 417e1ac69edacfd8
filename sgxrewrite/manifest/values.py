"""Checks of a manifest's values. Each returns the value as `Manifest` holds it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from sgxrewrite.manifest.addresses import ADDRESS_FORMS, parse_address
from sgxrewrite.manifest.manifest import (
    PROFILES,
    SIGNAL_NUMBERS,
    SYSCALL_GROUPS,
    Allowed,
    EncryptedDirectory,
)
from sgxrewrite.manifest.working_directory import HOSTS_CHOICE
from sgxrewrite.support import abi
from sgxrewrite.support.syscalls import syscall_numbers

FORMAT_VERSION = 1
LIST_LIMIT = 100_000
PATH_LIMIT = 4095
TEXT_LIMIT = 128 * 1024 - 1  # Linux's limit for one argument
NAME_LIMIT = 255
SIZE_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
SMALLEST_SIZE, LARGEST_SIZE = 1 << 20, abi.SGX2_ENCLAVE_SIZE

Item = TypeVar("Item")


class BadValue(Exception):
    """`culprit` is the key or string inside the value that is at fault, for finding its line."""

    def __init__(self, cause: str, remedy: str, culprit: object = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.culprit = cause, remedy, culprit


def quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= 200 else f'"{text[:200]}..."'


def nearest(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    return by_lower_case[difflib.get_close_matches(word[:100].lower(), by_lower_case, 1, 0)[0]]


def wrong_type(value: object, wanted: str, example: str) -> BadValue:
    kinds = {bool: "a boolean", int: "a whole number", float: "a fraction", str: "a string"}
    kinds |= {list: "a list", dict: "a table"}
    found = kinds.get(type(value), "a date or time")
    return BadValue(f"it must be {wanted}, not {found}", f"write it like {example}", value)


def boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(value, "a boolean", "true or false, without quotes")
    return value


def number(lowest: int, highest: int) -> Callable[[object], int]:
    def check(value: object) -> int:
        if not isinstance(value, int) or isinstance(value, bool):
            raise wrong_type(value, "a whole number", "1, without quotes")
        if not lowest <= value <= highest:
            raise BadValue("it is out of range", f"use a number from {lowest} to {highest}")
        return value

    return check


def format_version(value: object) -> int:
    if number(1, 1 << 31)(value) != FORMAT_VERSION:
        cause = f"this sgxrewrite reads format {FORMAT_VERSION}, not {value}"
        raise BadValue(cause, "upgrade sgxrewrite")
    return FORMAT_VERSION


def size(value: object) -> int:
    if isinstance(value, str):
        match = re.fullmatch(r"([0-9]{1,20}) ?(?:([KMGT])(?:iB|B)?)?", value, re.I | re.A)
        if not match:
            raise BadValue(f"{quoted(value)} is not a size", 'write it like "512M" or "4G"')
        value = int(match[1]) * SIZE_UNITS[(match[2] or "").upper()]
    if not isinstance(value, int) or isinstance(value, bool):
        raise wrong_type(value, "a size", '"512M" or "4G"')
    if not SMALLEST_SIZE <= value <= LARGEST_SIZE:
        raise BadValue("it is out of range", 'use a size from "1M" to "64T"')
    return abi.round_up(value, abi.PAGE_SIZE)


def address_space(value: object) -> int:
    checked = size(value)
    if checked <= abi.RUNTIME_END or checked.bit_count() != 1:
        remedy = 'use a power of two from "64G" to "64T"'
        raise BadValue("an enclave cannot have that size", remedy)
    return checked


def text(value: object, limit: int = TEXT_LIMIT) -> str:
    if not isinstance(value, str):
        raise wrong_type(value, "a string", '"this", in quotes')
    if "\0" in value:
        raise BadValue(f"{quoted(value)} holds a NUL character", "remove it", value)
    if len(value.encode()) > limit:
        raise BadValue(f"{quoted(value)} is longer than {limit} bytes", "shorten it", value)
    # The program gets the UTF-8 bytes, whatever the locale of the build.
    return os.fsdecode(value.encode())


def name(value: object) -> str:
    if not (checked := text(value, NAME_LIMIT)):
        raise BadValue("it is empty", "give a name, or leave the key out")
    return checked


def one_of(value: object, choices: Collection[str], kind: str) -> str:
    if (checked := text(value)) not in choices:
        remedy = f"the nearest is {quoted(nearest(checked, choices))}"
        raise BadValue(f"{quoted(checked)} is not {kind}", remedy, checked)
    return checked


def profile(value: object) -> str:
    return one_of(value, PROFILES, "a profile")


def signal_name(value: object) -> str:
    return one_of(value, SIGNAL_NUMBERS, "a signal")


def syscall_group(value: object) -> str:
    return one_of(value, SYSCALL_GROUPS, "a group of system calls")


def syscall_name(value: object) -> str:
    return one_of(value, syscall_numbers(), "a system call")


def path(value: object) -> str:
    """Repeated slashes and dots go; a trailing slash, which marks a tree, stays."""
    checked = text(value, PATH_LIMIT)
    if not checked.startswith("/"):
        raise BadValue(f"{quoted(checked)} is not an absolute path", "start it with /", checked)
    names = [each for each in checked.split("/") if each not in {"", "."}]
    if ".." in names:
        raise BadValue(f'{quoted(checked)} holds ".."', "write the path without it", checked)
    if names and re.fullmatch(r"\*+(\.\w+)?", names[-1]):
        remedy = "name each file, or end the directory with / for all that is in it"
        raise BadValue(f"{quoted(checked)} is a wildcard, which paths cannot be", remedy, checked)
    is_tree = bool(names) and checked.endswith(("/", "/."))
    return "/" + "/".join(names) + ("/" if is_tree else "")


def working_directory(value: object) -> str:
    return HOSTS_CHOICE if value == HOSTS_CHOICE else path(value)


def encrypted_directory(value: object) -> EncryptedDirectory:
    example = '"/data/" or { path = "/data/", key = "mrenclave" }'
    table = {"path": value} if isinstance(value, str) else value
    if not isinstance(table, dict):
        raise wrong_type(value, "a path or a table", example)
    for key in table:
        one_of(key, ("path", "key"), "a key of an encrypted directory")
    if "path" not in table:
        raise BadValue("an entry has no path", f"write it like {example}")
    directory = path(table["path"])
    if not directory.endswith("/"):
        cause = f"{quoted(directory)} names one file, and only directories are encrypted"
        raise BadValue(cause, "name the directory, with a / at its end", table["path"])
    key = name(table.get("key", "signer"))
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", key):
        remedy = 'use "signer", "mrenclave", or the name of a file in /dev/attestation/keys/'
        raise BadValue(f"{quoted(key)} is not a key's name", remedy, key)
    return EncryptedDirectory(directory, key)


def temporary_directory(value: object) -> str:
    """Only a directory can be temporary, so the slash at its end may be left out."""
    directory = path(value).removesuffix("/")
    if not directory:
        raise BadValue("the root cannot be temporary", 'name a directory, such as "/tmp/"', "/")
    return f"{directory}/"


def address(value: object) -> str:
    checked = text(value, PATH_LIMIT)
    try:
        parse_address(checked)
    except ValueError as error:
        cause = f"{quoted(checked)} is not an address: {error}"
        raise BadValue(cause, f"write it like {ADDRESS_FORMS}", checked) from None
    return checked


def variable_name(value: object) -> str:
    checked = text(value)
    if not checked or "=" in checked:
        remedy = "give the name alone, and put values in environment.fixed"
        raise BadValue(f"{quoted(checked)} is not a variable's name", remedy, checked)
    return checked


def variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise wrong_type(value, "a table", '{ LANG = "C.UTF-8" }')
    _limit_count(value)
    return {variable_name(key): text(item) for key, item in value.items()}


def list_of(check_item: Callable[[object], Item]) -> Callable[[object], tuple[Item, ...]]:
    def check(value: object) -> tuple[Item, ...]:
        if not isinstance(value, list):
            raise wrong_type(value, "a list", '["one", "two"]')
        _limit_count(value)
        return tuple(map(check_item, value))

    return check


def all_or_list_of(check_item: Callable[[object], str]) -> Callable[[object], Allowed]:
    def check(value: object) -> Allowed:
        if isinstance(value, bool):
            return True if value else ()
        if not isinstance(value, list):
            raise wrong_type(value, "a list or a boolean", '["one", "two"], or true for all')
        return list_of(check_item)(value)

    return check


def _limit_count(items: Collection[object]) -> None:
    if len(items) > LIST_LIMIT:
        raise BadValue(f"it has more than {LIST_LIMIT} entries", "name directories instead")
