"""The evidence in a certificate of interoperable RA-TLS. Nothing here checks the quote."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

import cbor2
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sgxrewrite.support.errors import SgxRewriteError

EVIDENCE_OID = "2.23.133.5.4.9"
SIGSTRUCT_OID = "1.2.840.113556.1.8000.2554.36383.41518.59816.60646.54193.3087000.7172737"
QUOTE_TAG = 60000
HASH_NAMES = {1: "sha256", 7: "sha384", 8: "sha512"}  # by IANA's numbers
CBOR_DEPTH_LIMIT = 4
DISTRUST = "do not trust this server"
BAD_CERTIFICATE = (
    *(ValueError, TypeError, UnsupportedAlgorithm),
    *(x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType),
)


class Evidence(NamedTuple):
    """A quote vouches for `public_key` if it holds `report_data`."""

    quote: bytes  # followed by the SIGSTRUCT, if there is one
    report_data: bytes
    public_key: bytes  # in DER


def read_evidence(server: str, untrusted_certificate: bytes) -> Evidence:
    try:
        certificate = x509.load_der_x509_certificate(untrusted_certificate)
        key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        extensions = {
            each.oid.dotted_string: each.value.value
            for each in certificate.extensions
            if isinstance(each.value, x509.UnrecognizedExtension)
        }
    except BAD_CERTIFICATE as error:
        raise SgxRewriteError(server, "its certificate is malformed", DISTRUST) from error
    if EVIDENCE_OID not in extensions:
        remedy = (
            "have it serve the certificate of its manifest's [tls], with no proxy that ends TLS"
        )
        raise SgxRewriteError(server, "its certificate holds no interoperable quote", remedy)
    try:
        quote, claims = _quote_and_claims(extensions[EVIDENCE_OID])
        hash_name, key_hash = _claimed_key(claims)
    except (cbor2.CBORDecodeError, ValueError) as error:
        cause = "the evidence in its certificate is malformed"
        raise SgxRewriteError(server, cause, DISTRUST) from error
    if hashlib.new(hash_name, key).digest() != key_hash:
        raise SgxRewriteError(server, "its quote is for another key than its own", DISTRUST)
    sigstruct = extensions.get(SIGSTRUCT_OID, b"")
    return Evidence(quote + sigstruct, hashlib.sha256(claims).digest(), key)


def _quote_and_claims(evidence: bytes) -> tuple[bytes, bytes]:
    match _decode(evidence):
        case cbor2.CBORTag(tag=tag, value=[bytes(quote), bytes(claims)]) if tag == QUOTE_TAG:
            return quote, claims
    raise ValueError("not a tagged quote with claims")


def _claimed_key(claims: bytes) -> tuple[str, bytes]:
    match _decode(claims):
        case {"pubkey-hash": bytes(entry)}:
            match _decode(entry):
                case [int(number), bytes(digest)] if number in HASH_NAMES:
                    return HASH_NAMES[number], digest
    raise ValueError("no claim of a key")


def _decode(data: bytes) -> object:
    return cbor2.loads(data, max_depth=CBOR_DEPTH_LIMIT, allow_duplicate_keys=False)
