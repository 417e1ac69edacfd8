"""Which enclaves may have which resources."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec

from sgxrewrite.image.keys import SMALL_FILE_LIMIT, read_small_file
from sgxrewrite.manifest.manifest import Profile
from sgxrewrite.manifest.parser import parse_document
from sgxrewrite.operations.identity import LARGEST_NUMBER, ExpectedIdentity
from sgxrewrite.operations.quotes.verification import ExpectedEnclave
from sgxrewrite.support.errors import SgxRewriteError

PART = r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,254}"
RESOURCE = re.compile(f"{PART}/{PART}/{PART}")
SCOPE = re.compile(f"{PART}(/{PART}){{0,2}}")
EVERY_RESOURCE = ""

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]
Number = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_NUMBER)]


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """A table of the identities file."""

    image: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")] | None = None
    mrenclave: Digest | None = None
    mrsigner: Digest | None = None
    product_id: Number | None = None
    min_version: Number | None = None
    profile: Profile | None = None


@dataclass
class Grant:
    """One enclave that may have the resources in `scope`."""

    scope: str
    origin: str  # for messages
    identity: ExpectedIdentity
    image: Path | None

    def awaits_image(self) -> bool:
        """An image holds the server's certificate, so a first server starts before its image."""
        return self.image is not None and not os.path.lexists(self.image)

    @cached_property
    def enclave(self) -> ExpectedEnclave:
        """Read once: what replaces the image later is not trusted."""
        return ExpectedEnclave.of(self.origin, self.identity, self.image)


def grants_for(resource: str, grants: list[Grant]) -> list[Grant]:
    """Those of the narrowest scope that holds the resource."""
    parts = resource.split("/")
    for length in range(len(parts), -1, -1):
        if found := [grant for grant in grants if grant.scope == "/".join(parts[:length])]:
            return found
    return []


def read_grants(path: Path) -> list[Grant]:
    content = read_small_file(path, "give --identities a TOML file")
    if len(content) >= SMALL_FILE_LIMIT:
        cause = f"it has {SMALL_FILE_LIMIT >> 20} MiB or more"
        raise SgxRewriteError(path, cause, "name folders, and not each resource in them")
    return list(parse_grants(content, path))


def parse_grants(content: bytes, path: Path) -> Iterator[Grant]:
    document = parse_document(content, os.fspath(path))
    if not document:
        raise SgxRewriteError(path, "it names no resource", 'add a table such as ["default/db"]')
    for scope, tables in document.items():
        origin = f'{path}: ["{scope}"]'
        if not SCOPE.fullmatch(scope.removesuffix("/")):
            remedy = "name a table REPOSITORY, REPOSITORY/TYPE or REPOSITORY/TYPE/TAG, in quotes"
            raise SgxRewriteError(origin, "it is no resource, nor a folder of them", remedy)
        # An empty list must not leave its resources to a wider scope.
        for table in tables if isinstance(tables, list) and tables else [tables]:
            try:
                fields = msgspec.structs.asdict(msgspec.convert(table, Entry))
            except msgspec.ValidationError as error:
                remedy = f"give a table with some of {', '.join(Entry.__struct_fields__)}"
                raise SgxRewriteError(origin, f"it is no identity ({error})", remedy) from error
            image = fields.pop("image")
            identity = ExpectedIdentity(**fields)
            yield Grant(scope.removesuffix("/"), origin, identity, image and path.parent / image)
