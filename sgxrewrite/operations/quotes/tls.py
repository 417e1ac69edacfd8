"""`verify-tls`: a TLS connection whose other end is known to be the expected enclave."""

from __future__ import annotations

import base64
import hashlib
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sgxrewrite.manifest.manifest import Profile
from sgxrewrite.operations.endpoints import Endpoint
from sgxrewrite.operations.identity import ExpectedIdentity
from sgxrewrite.operations.quotes.certificate import read_evidence
from sgxrewrite.operations.quotes.starttls import TLS_REQUESTS
from sgxrewrite.operations.quotes.verification import (
    ExpectedEnclave,
    PlatformTrust,
    QuoteInfo,
    check_quote,
)
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath, refuse_to_overwrite, write_output


@dataclass(frozen=True)
class TlsInfo:
    """A server's certificate, and what its quote says."""

    quote: QuoteInfo
    certificate: str  # in PEM
    pin: str  # of the public key, as curl's --pinnedpubkey takes it

    def context(self) -> ssl.SSLContext:
        """For any client library. It trusts this certificate alone, under whatever host name."""
        context = _client_context()
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.certificate)
        return context


def connect_tls(
    server: str,
    *,
    image: StrPath | None = None,
    mrenclave: str | None = None,
    mrsigner: str | None = None,
    product_id: int | None = None,
    min_version: int | None = None,
    profile: Profile | None = None,
    collateral: StrPath | None = None,
    pccs: str | None = None,
    at: datetime | None = None,
    allow_status: Iterable[str] = (),
    allow_simulated: bool = False,
    allow_advisory: Iterable[str] = (),
    timeout: float | None = 30,
    starttls: str | None = None,
) -> tuple[ssl.SSLSocket, TlsInfo]:
    """Connect to HOST:PORT, and check its certificate's quote as `verify_quote` would.

    Raises SgxRewriteError unless all holds. Nothing but the handshake has been sent by then,
    after the request for TLS of the protocol that `starttls` names.
    """
    if starttls is not None and starttls not in TLS_REQUESTS:
        raise SgxRewriteError(starttls, "no such starttls", f"use {' or '.join(TLS_REQUESTS)}")
    endpoint = Endpoint.parse(server)
    identity = ExpectedIdentity(mrenclave, mrsigner, product_id, min_version, profile)
    expected = ExpectedEnclave.of(server, identity, image)
    trust = PlatformTrust(
        collateral, pccs, at, tuple(allow_status), allow_simulated, tuple(allow_advisory)
    )
    remedy = "check the address, and that it serves TLS"
    remedy += "" if starttls else "; a database may need --starttls"
    with (
        explain_os_errors(server, "connect with TLS", remedy),
        socket.create_connection(endpoint, timeout) as plain,
    ):
        if starttls and not TLS_REQUESTS[starttls](plain):
            raise SgxRewriteError(server, f"it offers no TLS in the {starttls} protocol", remedy)
        # The handshake proves that the server has the certificate's key; the quote, whose it is.
        connection = _client_context().wrap_socket(plain, server_hostname=endpoint.host)
    try:
        certificate = connection.getpeercert(binary_form=True) or b""
        evidence = read_evidence(server, certificate)
        name = f"the quote of {server}"
        quote = check_quote(name, evidence.quote, expected, trust, evidence.report_data)
    except BaseException:
        connection.close()
        raise
    pin = base64.b64encode(hashlib.sha256(evidence.public_key).digest()).decode()
    return connection, TlsInfo(quote, ssl.DER_cert_to_PEM_cert(certificate), f"sha256//{pin}")


def verify_tls(server: str, *, save: StrPath | None = None, **options: Any) -> TlsInfo:
    """Check a server with `connect_tls` and its options, and hang up."""
    if save is not None:
        refuse_to_overwrite(save, filter(None, map(options.get, ("image", "collateral"))))
    connection, info = connect_tls(server, **options)
    connection.close()
    if save is not None:
        write_output(save, [info.certificate.encode()])
    return info


def _client_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.options |= ssl.OP_NO_RENEGOTIATION  # which could bring an unchecked certificate
    return context
