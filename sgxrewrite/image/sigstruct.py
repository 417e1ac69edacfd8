"""SIGSTRUCT: the enclave's identity, as its author signs it."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPublicNumbers
from cryptography.hazmat.primitives.hashes import SHA256

from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError

KEY_SIZE = abi.SGX_MODULUS_SIZE
EXPONENT = 3

_HEADER = bytes.fromhex("06000000e10000000000010000000000")
_HEADER2 = bytes.fromhex("01010000600000006000000001000000")

_ALL_32, _ALL_64 = 2**32 - 1, 2**64 - 1
_LAST_SECOND = 253402300799  # of the year 9999


@dataclass(frozen=True)
class Identity:
    """What the signature vouches for."""

    mrenclave: bytes
    date: int  # 0xYYYYMMDD
    product_id: int
    version: int
    debug: bool
    requires_exinfo: bool
    locked: bool = False  # see SIGNED_AS_LOCKED in abi/sgx_host.h

    def message(self) -> bytes:
        """The 256 bytes to sign."""
        data = Sigstruct(self).encode()
        body = data[abi.SIGSTRUCT_BODY_START : abi.SIGSTRUCT_BODY_END]
        return data[: abi.SIGSTRUCT_HEAD_END] + body


@dataclass(frozen=True)
class Sigstruct:
    identity: Identity
    modulus: int = 0  # 0 until it is signed
    signature: int = 0

    @classmethod
    def signed(cls, identity: Identity, key: RSAPrivateKey) -> Sigstruct:
        signature = key.sign(identity.message(), PKCS1v15(), SHA256())
        return cls(identity, key.public_key().public_numbers().n, int.from_bytes(signature))

    @classmethod
    def decode(cls, data: bytes) -> Sigstruct:
        """Raises ValueError for any bytes that `encode` would not write."""
        record = abi.SigstructRecord._make(abi.SIGSTRUCT.unpack(data))
        attributes = abi.AttributesRecord._make(abi.ATTRIBUTES.unpack(record.attributes))
        identity = Identity(
            mrenclave=record.enclave_hash,
            date=record.date,
            product_id=record.isv_prod_id,
            version=record.isv_svn,
            debug=bool(attributes.flags & abi.ATTRIBUTE_DEBUG),
            requires_exinfo=bool(record.miscmask & abi.MISCSELECT_EXINFO),
            locked=record.software_defined == abi.SIGNED_AS_LOCKED,
        )
        numbers = (int.from_bytes(each, "little") for each in (record.modulus, record.signature))
        found = cls(identity, *numbers)
        if found.signature >= max(found.modulus, 1) or found.encode() != data:
            raise ValueError("the SIGSTRUCT is malformed")
        return found

    def encode(self) -> bytes:
        identity = self.identity
        flags = abi.ATTRIBUTE_MODE64BIT | (abi.ATTRIBUTE_DEBUG if identity.debug else 0)
        attributes = abi.AttributesRecord(flags=flags, xfrm=abi.XFRM_LEGACY)
        # The mask leaves the loader to pick AVX and AVX-512, and nothing else.
        optional_xfrm = abi.ALLOWED_XFRM & ~abi.XFRM_LEGACY
        mask = abi.AttributesRecord(flags=_ALL_64, xfrm=_ALL_64 ^ optional_xfrm)
        # Q1 and Q2 let the processor check the signature without dividing.
        q1, remainder = divmod(self.signature**2, self.modulus or 1)
        q2 = remainder * self.signature // (self.modulus or 1)
        record = abi.SigstructRecord(
            header=_HEADER,
            date=identity.date,
            header2=_HEADER2,
            software_defined=abi.SIGNED_AS_LOCKED if identity.locked else 0,
            modulus=_stored(self.modulus),
            exponent=EXPONENT,
            signature=_stored(self.signature),
            miscselect=abi.MISCSELECT_EXINFO,
            miscmask=_ALL_32 if identity.requires_exinfo else _ALL_32 ^ abi.MISCSELECT_EXINFO,
            attributes=abi.ATTRIBUTES.pack(*attributes),
            attribute_mask=abi.ATTRIBUTES.pack(*mask),
            enclave_hash=identity.mrenclave,
            isv_prod_id=identity.product_id,
            isv_svn=identity.version,
            q1=_stored(q1),
            q2=_stored(q2),
        )
        return abi.SIGSTRUCT.pack(*record)

    @property
    def mrsigner(self) -> str | None:
        return hashlib.sha256(_stored(self.modulus)).hexdigest() if self.modulus else None

    def has_valid_signature(self) -> bool:
        try:
            key = RSAPublicNumbers(EXPONENT, self.modulus).public_key()
            signature = self.signature.to_bytes(KEY_SIZE)
            key.verify(signature, self.identity.message(), PKCS1v15(), SHA256())
        except (InvalidSignature, ValueError):
            return False
        return True


def _stored(number: int) -> bytes:
    return number.to_bytes(KEY_SIZE, "little")


def signing_date() -> int:
    """SOURCE_DATE_EPOCH's day in UTC, or 1970-01-01. Never the clock."""
    text = os.environ.get("SOURCE_DATE_EPOCH") or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= _LAST_SECOND):
        remedy = "set it to the seconds since 1970, or unset it"
        raise SgxRewriteError("SOURCE_DATE_EPOCH", f"{text!r} is not a date", remedy)
    return int(datetime.fromtimestamp(int(text), UTC).strftime("%Y%m%d"), 16)
