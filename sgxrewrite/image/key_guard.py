"""Keeps signing keys out of images, which anyone can read. A key is known by its content."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import string
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sgxrewrite.image.blobs import Source
from sgxrewrite.image.keys import default_key_path, read_small_file
from sgxrewrite.image.packed_files import pieces_at_any_depth
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath

# This many bytes of a secret number occur nowhere by chance.
MARK_SIZE = 48
# What DER has behind the modulus only in a private key: the exponent 3, and another long number.
AFTER_THE_MODULUS = bytes.fromhex("020103028201")
PEM_LINES = re.compile(rb"PRIVATE KEY-----\s+(?:.*:.*\s+)*([A-Za-z0-9+/=\s]+)")
# The longest that a mark gets, with the separators of any usual layout.
OVERLAP = 4096

# Text is compared without its layout, its case, or the choice between the alphabets of base64.
DIGITS = (string.ascii_letters + string.digits + "+/-_").encode()
FOLDED = bytes.maketrans(DIGITS, DIGITS.lower().replace(b"-_", b"+/"))
LAYOUT = bytes(each for each in range(256) if each not in DIGITS)
ESCAPE = re.compile(rb"\\[nrx]")
IS_TEXT = bytes(chr(each) in string.printable for each in range(256))
# A piece is sampled in parts, and only those with text in them are folded.
PART_SIZE, SAMPLING_STEP = 1 << 15, 4


class Marks(NamedTuple):
    """What betrays one key."""

    name: str
    binary: tuple[bytes, ...]
    text: tuple[bytes, ...]


class KeyGuard:
    def __init__(self, keys: Iterable[Marks]) -> None:
        self._keys = list(keys)

    @classmethod
    def for_signer(cls, path: StrPath | None, key: rsa.RSAPrivateKey | None) -> KeyGuard:
        """Guards the key that signs, and the user's default key even if another or none does."""
        keys = [] if key is None else [_marks_of(path or default_key_path(), key)]
        if key is None or path is not None:
            keys += _marks_of_the_default_key()
        return cls(keys)

    @classmethod
    def for_outside_signer(cls, path: StrPath, modulus: int) -> KeyGuard:
        """With only the public half at hand, the private one is known by its structure."""
        mark = _low_bytes(modulus) + AFTER_THE_MODULUS
        marks = Marks(f"of {os.fspath(path)}", (mark,), _as_text(mark))
        return cls([marks, *_marks_of_the_default_key()])

    @property
    def identity(self) -> str:
        """Changes with the keys, and tells nothing of them."""
        return hashlib.sha256(ascii(self._keys).encode()).hexdigest()

    def check(self, name: str, source: Source) -> None:
        """Refuse the content of the image's file `name`, if it holds a key."""
        if isinstance(source, bytes):
            return self.check_file(name, io.BytesIO(source))
        remedy = "check that it exists and that you may read it"
        with explain_os_errors(source, "read it", remedy), open(source, "rb") as file:
            return self.check_file(name, file)

    def check_file(self, name: str, file: IO[bytes]) -> None:
        tail = b""
        for piece in pieces_at_any_depth(file) if self._keys else ():
            data = tail + piece
            parts = (data[at : at + PART_SIZE + OVERLAP] for at in range(0, len(data), PART_SIZE))
            text = b"".join(map(_fold, filter(_may_hold_text, parts)))
            for key in self._keys:
                if any(it in data for it in key.binary) or any(it in text for it in key.text):
                    cause = f"it holds the signing key {key.name}, and anyone can read an image"
                    remedy = "keep the key out of the image's inputs, and build again"
                    raise SgxRewriteError(name, cause, remedy)
            tail = data[-OVERLAP:]


def _marks_of_the_default_key() -> list[Marks]:
    """It is neither made nor unlocked for this. With a passphrase, its file's content is known."""
    path = default_key_path()
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return []
    key = None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        pem = read_small_file(path, "check the file")
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    return [_marks_of(path, key if isinstance(key, rsa.RSAPrivateKey) else None)]


def _marks_of(path: StrPath, key: rsa.RSAPrivateKey | None) -> Marks:
    binary: list[bytes] = []
    text: list[bytes] = []
    if key is not None:
        # Every format has one of these two. The upper half of `d` follows from the public key.
        for mark in map(_low_bytes, (key.private_numbers().p, key.private_numbers().d)):
            binary += [mark, mark[::-1]]
            text += [*_as_text(mark), _fold(mark.hex().encode())]
    # A pipe, such as `--key <(...)`, cannot be read again.
    pem = read_small_file(path, "check the file") if os.path.isfile(path) else b""
    lines = found[1].split() if (found := PEM_LINES.search(pem)) else []
    if len(lines) > 1 and len(line := lines[-2]) >= MARK_SIZE:
        # The whole file may be encoded once more, as in a Kubernetes secret.
        text += _as_text(line[:MARK_SIZE])
        if b"ENCRYPTED" in pem:
            text.append(_fold(line))
            with suppress(ValueError):
                binary.append(base64.b64decode(line))
    return Marks(os.fspath(path), tuple(binary), tuple(text))


def _low_bytes(number: int) -> bytes:
    return (number % (1 << 8 * MARK_SIZE)).to_bytes(MARK_SIZE)


def _as_text(mark: bytes) -> tuple[bytes, ...]:
    """Its base64, for each of the three places that it can have in a group of bytes."""
    parts = (mark[skip:] for skip in range(3))
    return tuple(_fold(base64.b64encode(it[: len(it) - len(it) % 3])) for it in parts)


def _fold(text: bytes) -> bytes:
    folded = ESCAPE.sub(b"", text).translate(FOLDED, LAYOUT)
    # A mark must not start or end in the middle of a "0x".
    return folded.replace(b"0x", b"").strip(b"0x")


def _may_hold_text(data: bytes) -> bool:
    """Spares most of a binary file the folding. Two samples, since UTF-16 may start anywhere."""
    run = b"\1" * (2 * MARK_SIZE // SAMPLING_STEP)
    return any(run in data[start::SAMPLING_STEP].translate(IS_TEXT) for start in (0, 1))
