"""Why one file cannot be carried over. No remedy may cost data that could still be intact."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Kind = Literal[
    "wrong-key",
    "sealed",
    "newer-format",
    "plain",
    "moved",
    "no-record",
    "damaged",
    "changed",
    "unsupported",
    "unreadable",
    "unwritable",
]

IGNORE_NAMES = "pass --ignore-names"
USE_AN_IMAGE = "copy it out with an image that has its key, on the machine that wrote it"


class Fault(Exception):
    def __init__(self, kind: Kind, cause: str, remedy: str) -> None:
        super().__init__(kind, cause, remedy)
        self.kind, self.cause, self.remedy = kind, cause, remedy


def wrong_key() -> Fault:
    cause = "it was encrypted under another secret"
    return Fault("wrong-key", cause, "give the secret that it was written with")


def wrong_key_of_version_1() -> Fault:
    """That version has no key check, and marks no file as sealed."""
    cause = "this secret does not open it, and format 1 cannot tell why"
    remedy = f"give the secret that it was written with, or if it is sealed, {USE_AN_IMAGE}"
    return Fault("wrong-key", cause, f"{remedy}; failing both, its header is damaged")


def sealed() -> Fault:
    return Fault("sealed", "its key is sealed to a processor, so no secret opens it", USE_AN_IMAGE)


def newer_format() -> Fault:
    return Fault("newer-format", "it is in a newer format", "use a newer release of sgxrewrite")


def plain() -> Fault:
    remedy = "if you trust it, copy it as it is; if it once was, restore it from a backup"
    return Fault("plain", "it is not encrypted", remedy)


def moved() -> Fault:
    cause = "it was moved, renamed or copied here outside an enclave"
    return Fault("moved", cause, f"put it back, or {IGNORE_NAMES}")


def bound_to_another_path(path: str) -> Fault:
    cause = f"it is of format 1, and was written at another path than {path}"
    remedy = f"give the directory's path in the manifest with --seen-at, or {IGNORE_NAMES}"
    return Fault("moved", cause, remedy)


def no_record(whose: str) -> Fault:
    cause = f"{whose} has no record (the hidden file .sgxrwenc)"
    return Fault("no-record", cause, f"restore that file, or {IGNORE_NAMES}")


def damaged(how: str) -> Fault:
    return Fault("damaged", f"it is damaged ({how})", "keep it, and look for a copy in a backup")


@contextmanager
def reading() -> Iterator[None]:
    """Keeps an error of the input apart from those of the output, which may end the whole run."""
    try:
        yield
    except OSError as error:
        cause = f"cannot read it ({error.strerror})"
        raise Fault("unreadable", cause, "check that you may read it, and the disk") from error
