"""The messages of Trustee's key broker protocol."""

from __future__ import annotations

import hashlib
from http import HTTPStatus
from typing import Literal, TypeVar

import msgspec
from jwcrypto.common import JWException
from jwcrypto.jwe import JWE
from jwcrypto.jwk import JWK

from sgxrewrite.operations.serving.refusal import Refusal

PROTOCOL_VERSION = "0.4.0"
RSA_BITS = range(2048, 8193)
JWE_PARTS = ("protected", "encrypted_key", "iv", "ciphertext", "tag")

Message = TypeVar("Message")


class Request(msgspec.Struct):
    version: str
    tee: str


class EcKey(msgspec.Struct, tag_field="kty", tag="EC"):
    alg: Literal["ECDH-ES+A256KW"]
    crv: Literal["P-256", "P-521"]
    x: str
    y: str


class RsaKey(msgspec.Struct, tag_field="kty", tag="RSA"):
    alg: Literal["RSA-OAEP-256"]
    n: str
    e: str


class RuntimeData(msgspec.Struct, rename="kebab"):
    nonce: str
    tee_pubkey: EcKey | RsaKey


class SgxEvidence(msgspec.Struct):
    quote: bytes
    sigstruct: bytes = b""  # only a locked image's starter sends it


class Evidence(msgspec.Struct):
    primary_evidence: SgxEvidence
    additional_evidence: Literal[""]  # of other devices, which this server cannot judge


class Attestation(msgspec.Struct, rename="kebab"):
    runtime_data: RuntimeData
    tee_evidence: Evidence
    init_data: None = None

    def report_data(self) -> bytes:
        """The digest that binds the quote to the nonce and the key."""
        bound = {
            "tee-pubkey": self.runtime_data.tee_pubkey,
            "nonce": self.runtime_data.nonce,
            "additional-evidence": self.tee_evidence.additional_evidence,
        }
        # With only strings under ASCII names, this is the canonical JSON of RFC 8785.
        return hashlib.sha384(msgspec.json.encode(bound, order="sorted")).digest()


def decode(untrusted_body: bytes, kind: type[Message]) -> Message:
    try:
        return msgspec.json.decode(untrusted_body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the message is malformed ({error})") from error


class Recipient:
    """An enclave's public key, which is known to be usable."""

    def __init__(self, untrusted_key: EcKey | RsaKey) -> None:
        self.fields: dict[str, str] = msgspec.to_builtins(untrusted_key)
        try:
            self._key = JWK(**self.fields)
            public = self._key.get_op_key("wrapKey")
            if isinstance(untrusted_key, RsaKey) and public.key_size not in RSA_BITS:
                raise ValueError(f"it must have {RSA_BITS[0]} to {RSA_BITS[-1]} bits")
            self.seal(b"trial")
        except (JWException, ValueError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"tee-pubkey is unusable ({error})") from error

    def seal(self, secret: bytes) -> dict[str, str]:
        """A flattened JWE.

        Trustee's clients encode the protected header anew, with sorted names, and look for the
        ephemeral key in it. The compact form gives both.
        """
        sealed = JWE(secret, protected={"alg": self.fields["alg"], "enc": "A256GCM"})
        sealed.add_recipient(self._key)
        return dict(zip(JWE_PARTS, sealed.serialize(compact=True).split("."), strict=True))
