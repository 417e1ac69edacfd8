"""What an observer says of itself when it begins a run. Its quote binds all of it."""

from __future__ import annotations

import hashlib
import re
import ssl
import struct
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from cryptography import x509

from sgxrewrite.operations.serving.refusal import Refusal

MAGIC = b"SGXRWCLM"
FIXED = struct.Struct("<8s32s32s32sII")  # magic, nonce, key, image, sizes of the name and the CA
HOST = re.compile(rb"[A-Za-z0-9_:][A-Za-z0-9_.:-]{0,252}")
HANDSHAKE_FLIGHTS = 4


class Claims(NamedTuple):
    nonce: bytes
    key: bytes
    image: bytes
    host: str
    ca: bytes  # one certificate, in DER
    digest: bytes


def parse_attestation(untrusted_body: bytes) -> tuple[Claims, bytes]:
    """Also returns the quote."""
    if len(untrusted_body) < FIXED.size or not untrusted_body.startswith(MAGIC):
        raise Refusal(HTTPStatus.BAD_REQUEST, "the message does not begin with claims")
    _, nonce, key, image, host_size, ca_size = FIXED.unpack_from(untrusted_body)
    ca_start = FIXED.size + host_size
    end = ca_start + ca_size
    host = untrusted_body[FIXED.size : ca_start]
    if end > len(untrusted_body) or not HOST.fullmatch(host):
        raise Refusal(HTTPStatus.BAD_REQUEST, "the claims are cut short, or name no host")
    try:
        # Only one: beside the owner's CA, a second could be the host's.
        x509.load_der_x509_certificate(ca := untrusted_body[ca_start:end])
    except (ValueError, x509.InvalidVersion) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the CA is not one certificate in DER") from error
    digest = hashlib.sha256(untrusted_body[:end]).digest()
    return Claims(nonce, key, image, host.decode(), ca, digest), untrusted_body[end:]


def check_witness_is(claims: Claims, own_context: ssl.SSLContext) -> None:
    """An observer that trusts another CA or name may have given its key to someone in between.

    The check is a handshake with ourselves, in memory.
    """
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        trusting.load_verify_locations(cadata=claims.ca)
        client = trusting.wrap_bio(back, there, server_hostname=claims.host)
        server = own_context.wrap_bio(there, back, server_side=True)
        for _ in range(HANDSHAKE_FLIGHTS):
            with suppress(ssl.SSLWantReadError):
                return client.do_handshake()
            with suppress(ssl.SSLWantReadError):
                server.do_handshake()
        reason = "the handshake did not end"
    except (ssl.SSLError, ValueError) as error:
        reason = str(error)
    detail = "the observer trusts a CA or a name that is not this witness's"
    raise Refusal(HTTPStatus.UNAUTHORIZED, detail, reason)
