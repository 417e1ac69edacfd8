"""The table once read. Fields are those of runtime-stub/marshal/signatures.h."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Disposition = Literal["forwarded", "wrapped", "inside", "refused"]
Treatment = Literal["protected", "refused", "listed"]


class TableError(Exception):
    """A mistake in the table."""


class Span(NamedTuple):
    offset: int
    size: int


@dataclass(frozen=True)
class Argument:
    kind: str
    use: str | None = None
    related: int = 0
    sends: bool = False
    returns: bool = False
    extent: str | None = None
    filled: str | None = None
    content: str | None = None
    when: tuple[str, ...] = ()
    shortens: bool = False
    best_effort: bool = False
    follow: bool = False
    may_be_empty: bool = False
    mask: int = 0
    empty_mask: int = 0
    header_size: int = 0
    element_size: int = 0
    minimum: int = 0
    limit: int = 0
    count_field: Span | None = None
    filled_field: Span | None = None
    pointer_field: Span | None = None
    sent: tuple[Span, ...] | None = None
    returned: tuple[Span, ...] | None = None


@dataclass(frozen=True)
class Signature:
    arguments: tuple[Argument, ...]
    result: str
    bound: int = 0
    truncation_flags: int | None = None
    infallible: bool = False
    # For people, and left out when equal signatures are merged.
    names: tuple[str, ...] = field(default=(), compare=False)
    types: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Selector:
    """Which arguments choose a call's variant."""

    first: int | None
    last: int
    mask: int


@dataclass(frozen=True)
class Variant:
    name: str
    key: int
    signature: Signature


@dataclass(frozen=True)
class Verdict:
    """What a call means under `locked`."""

    treatment: Treatment
    name: str | None  # the group of a refused call, or the subject of a listed one
    reason: str


@dataclass
class Call:
    name: str
    number: int
    subsystem: str
    disposition: Disposition
    signature: Signature | None = None
    errno: str | None = None  # of a refused call, or of an unknown variant
    note: str = ""
    handler_of: str | None = None  # the call whose handler serves this one too
    selector: Selector | None = None
    variants: list[Variant] = field(default_factory=list)
    locked: Verdict | None = None  # None only for a call that is always refused
