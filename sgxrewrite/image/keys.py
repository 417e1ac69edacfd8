"""Signing keys: RSA-3072 with exponent 3, the only kind that SGX accepts."""

from __future__ import annotations

import os
import sys
from getpass import getpass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sgxrewrite.image.sigstruct import EXPONENT, KEY_SIZE, Identity, Sigstruct
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath, atomic_output

PASSPHRASE_VARIABLE = "SGXREWRITE_KEY_PASSPHRASE"
MAKE_KEY = "make a suitable key with `openssl genrsa -3 -out key.pem 3072`"
SMALL_FILE_LIMIT = 1 << 20


def default_key_path() -> Path:
    configured = os.environ.get("XDG_CONFIG_HOME", "")
    folder = configured if os.path.isabs(configured) else os.path.expanduser("~/.config")
    return Path(folder, "sgxrewrite", "key.pem")


def read_small_file(path: StrPath, remedy: str) -> bytes:
    with explain_os_errors(path, "read it", remedy), open(path, "rb") as file:
        return file.read(SMALL_FILE_LIMIT)


def load_key(path: StrPath | None = None, passphrase: str | None = None) -> rsa.RSAPrivateKey:
    """Read a PEM private key. Without a path it is the user's own, made on first use."""
    if path is None:
        path = default_key_path()
        if not os.path.lexists(path):
            _create_key(path)
    key = _decode_private_key(path, read_small_file(path, MAKE_KEY), passphrase)
    if not isinstance(key, rsa.RSAPrivateKey):
        raise SgxRewriteError(path, "it is not an RSA key", MAKE_KEY)
    _require_suitable(path, key.public_key())
    # One signature finds a damaged key a hundred times sooner than testing its primes.
    if not _signs_correctly(key):
        raise SgxRewriteError(path, "the key is damaged", "restore it from a backup")
    return key


def load_public_key(path: StrPath) -> rsa.RSAPublicKey:
    remedy = "make it with `openssl rsa -in key.pem -pubout -out public.pem`"
    try:
        key = serialization.load_pem_public_key(read_small_file(path, remedy))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise SgxRewriteError(path, "it is not a public key in PEM form", remedy) from error
    if not isinstance(key, rsa.RSAPublicKey):
        raise SgxRewriteError(path, "it is not an RSA key", MAKE_KEY)
    _require_suitable(path, key)
    return key


def new_key_pem() -> bytes:
    return rsa.generate_private_key(EXPONENT, KEY_SIZE * 8).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _create_key(path: Path) -> None:
    with explain_os_errors(path, "create the default key", "name a key with --key"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    pem = new_key_pem()
    # Of two first builds at once, both sign with the key that got there first.
    with atomic_output(path, 0o600, replace=False) as file:
        file.write(pem)


def _decode_private_key(path: StrPath, pem: bytes, passphrase: str | None) -> object:
    password = None
    if b"ENCRYPTED" in pem:
        password = os.fsencode(passphrase or _ask_for_passphrase(path))
    try:
        return serialization.load_pem_private_key(
            pem, password, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if password is not None:
            remedy = f"type the right one, or put it in {PASSPHRASE_VARIABLE}"
            raise SgxRewriteError(path, "the passphrase is wrong", remedy) from error
        raise SgxRewriteError(path, "it is not a private key in PEM form", MAKE_KEY) from error


def _ask_for_passphrase(path: StrPath) -> str:
    if passphrase := os.environ.get(PASSPHRASE_VARIABLE):
        return passphrase
    if sys.stdin is None or not sys.stdin.isatty():
        raise SgxRewriteError(path, "the key has a passphrase", f"put it in {PASSPHRASE_VARIABLE}")
    return getpass("Passphrase of the signing key: ")


def _require_suitable(path: StrPath, key: rsa.RSAPublicKey) -> None:
    exponent = key.public_numbers().e
    if (key.key_size, exponent) != (KEY_SIZE * 8, EXPONENT):
        found = f"{key.key_size} bits and exponent {exponent}"
        raise SgxRewriteError(path, f"it has {found}, and SGX needs 3072 and 3", MAKE_KEY)


def _signs_correctly(key: rsa.RSAPrivateKey) -> bool:
    trial = Identity(bytes(32), date=0, product_id=0, version=0, debug=True, requires_exinfo=True)
    try:
        return Sigstruct.signed(trial, key).has_valid_signature()
    except ValueError:
        return False
