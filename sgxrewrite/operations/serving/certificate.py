"""The server's TLS certificate. A first one is self-signed, so it is also the images' CA."""

from __future__ import annotations

import ipaddress
import os
import re
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import atomic_output

# A new certificate changes every image's measurement, so this one outlasts them.
LIFETIME = timedelta(days=20 * 365)
CLOCK_ERROR = timedelta(days=1)
PEM = serialization.Encoding.PEM
MAKE_BOTH = "give a certificate and its key in PEM form, or two new names to have both made"


def create_certificate(
    certificate_path: Path, key_path: Path, names: Sequence[str], server: str
) -> None:
    if os.path.realpath(certificate_path) == os.path.realpath(key_path):
        cause = "the certificate goes into images, so its file must not hold the key"
        raise SgxRewriteError(key_path, cause, "give --tls-cert and --tls-key different names")
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    # Clients find a CA by its name, so two servers' names must differ.
    title = f"sgxrewrite {server} {os.urandom(8).hex()}"
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - CLOCK_ERROR)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with (
        atomic_output(certificate_path, replace=False) as certificate_file,
        atomic_output(key_path, 0o600, replace=False) as key_file,
    ):
        key_file.write(key.private_bytes(PEM, *plain))
        certificate_file.write(certificate.public_bytes(PEM))


def _general_name(name: str) -> x509.GeneralName:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9_*.-]+", name):
            remedy = "give only the host, in ASCII, like keys.example.com"
            raise SgxRewriteError(name, "it is no host's name or address", remedy) from None
        return x509.DNSName(name)
    if address.is_unspecified:
        cause = "the new certificate needs the name by which enclaves reach this server"
        raise SgxRewriteError(name, cause, "give it with --name")
    return x509.IPAddress(address)


def server_context(certificate_path: Path, key_path: Path) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:
        raise SgxRewriteError(key_path, "it has a passphrase", "remove that with `openssl pkey`")

    for path in (certificate_path, key_path):
        with explain_os_errors(path, "read it", MAKE_BOTH):
            path.open("rb").close()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate_path, key_path, refuse_passphrase)
    except ssl.SSLError as error:
        cause = f"it and {key_path} are not a certificate and its key"
        raise SgxRewriteError(certificate_path, cause, MAKE_BOTH) from error
    return context
