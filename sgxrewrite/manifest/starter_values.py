"""Checks of the values under [secrets] and [tls], one at a time."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from sgxrewrite.manifest import values
from sgxrewrite.manifest.values import BadValue, quoted

ENTRY_LIMIT = 1000
NAME_LIMIT = 100
SERVER_EXAMPLE = '"https://keys.example.com:8443"'
HOST_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
RESOURCE = re.compile(r"/".join([r"[A-Za-z0-9_-][A-Za-z0-9_.-]*"] * 3))


class Server(NamedTuple):
    host: str
    port: int
    authority: str  # the host and the port, as a URL spells them
    prefix: str  # what comes before /kbs/v0 in a path


def packed_address(name: str) -> bytes | None:
    with suppress(ValueError):
        return None if "%" in name else ipaddress.ip_address(name).packed
    return None


def parse_server(url: str) -> Server:
    def refusal(cause: str) -> BadValue:
        return BadValue(f"{quoted(url)} {cause}", f"write it like {SERVER_EXAMPLE}")

    if not url.lower().startswith("https://"):
        raise refusal("does not start with https://")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", 443 if parts.port is None else parts.port
    except ValueError:
        raise refusal("has a malformed address or port") from None
    host = host.removesuffix(".")
    is_host = packed_address(host) or HOST_NAME.fullmatch(host)
    if not (is_host and port and re.fullmatch(r"[\w.:/~\[\]-]*", url, re.ASCII)):
        raise refusal("is not a host in ASCII, with at most a port and a path")
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return Server(host, port, authority, parts.path.rstrip("/").removesuffix("/kbs/v0"))


def server(value: object) -> str:
    parse_server(url := values.text(value, values.PATH_LIMIT))
    return url


def names_a_file(authority: str) -> bool:
    """The other form of `secrets.ca` is the certificates themselves."""
    return "-----BEGIN " not in authority


def authority(value: object) -> str:
    if not (checked := values.text(value)):
        raise BadValue("it is empty", 'name a file of certificates, such as "owner-ca.pem"')
    return checked


def resource(value: object) -> str:
    """Trustee's tools also write it as kbs:///REPOSITORY/TYPE/TAG."""
    checked = values.text(value, values.PATH_LIMIT)
    if not RESOURCE.fullmatch(name := checked.removeprefix("kbs:///")):
        remedy = (
            'write REPOSITORY/TYPE/TAG, like "default/model/key"; the secret stays at the broker'
        )
        # Whoever wrote the secret itself here would not want it in a log.
        raise BadValue("a value is not the name of a resource", remedy, checked)
    return name


def file_path(value: object) -> str:
    if (checked := values.path(value)).endswith("/"):
        raise BadValue(f"{quoted(checked)} is a directory", "name a file in it", value)
    return checked


def resources_by(check_name: Callable[[object], str]) -> Callable[[object], dict[str, str]]:
    def check(value: object) -> dict[str, str]:
        if not isinstance(value, dict):
            raise values.wrong_type(value, "a table", '{ "NAME" = "default/type/tag" }')
        if len(value) > ENTRY_LIMIT:
            raise BadValue(f"it has more than {ENTRY_LIMIT} entries", "use an encrypted directory")
        checked = {check_name(name): resource(each) for name, each in value.items()}
        if len(checked) < len(value):
            raise BadValue("two entries name the same thing", "keep one of them")
        return checked

    return check


def certificate_names(value: object) -> tuple[str, ...]:
    names = values.list_of(values.text)(value)
    if not 0 < len(names) <= NAME_LIMIT:
        raise BadValue(f"it has {len(names)} names", f"give from 1 to {NAME_LIMIT}")
    for name in names:
        if not (packed_address(name) or HOST_NAME.fullmatch(name.lower().removeprefix("*."))):
            remedy = 'write it in ASCII and without a port, like "app.example.com" or "10.0.0.1"'
            raise BadValue(f"{quoted(name)} is not a host's name or address", remedy, name)
    return names
