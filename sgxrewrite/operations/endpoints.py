"""A server's HOST:PORT, as a user types it."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit

from sgxrewrite.support.errors import SgxRewriteError

HTTPS_PORT = 443


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Endpoint:
        """Also takes the server's https URL."""
        remedy = "write it like example.com:8443, 192.0.2.1:8443 or [::1]:8443"
        try:
            parts = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
            host = (parts.hostname or "").encode("idna").decode()
            port = HTTPS_PORT if parts.port is None and parts.scheme else parts.port
        except ValueError as error:
            raise SgxRewriteError(text, "it is not HOST:PORT", remedy) from error
        is_plain = host.isprintable() and parts.scheme in ("", "https") and "@" not in parts.netloc
        if not host or port is None or not is_plain:
            raise SgxRewriteError(text, "it is not HOST:PORT", remedy)
        return cls(host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
