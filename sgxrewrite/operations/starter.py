"""What a build does for [secrets] and [tls]: it reads the CA, and adds the starter."""

from __future__ import annotations

import stat
from collections.abc import Mapping
from dataclasses import replace

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.starter_rules import starter_faults
from sgxrewrite.manifest.starter_settings import as_pem, certificates_in
from sgxrewrite.manifest.starter_values import names_a_file
from sgxrewrite.resolve.tree import Entry
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.native_parts import read_native

CA_SIZE_LIMIT = 1 << 20


def starter_files(manifest: Manifest) -> dict[str, Entry]:
    if not manifest.needs_starter:
        return {}
    content, reason = read_native("starter"), "does [secrets] and [tls]"
    return {
        abi.STARTER_PATH: Entry(stat.S_IFREG | 0o644, abi.ENTRY_CODE, None, content, None, reason)
    }


def check_starter_rules(manifest: Manifest, links: Mapping[str, str]) -> None:
    """The parser's check again, for a manifest made in Python, and with the image's links."""
    for key, fault in starter_faults(manifest, links):
        raise SgxRewriteError(key, fault.cause, fault.remedy)


def ca_files(manifest: Manifest) -> list[str]:
    return (
        [manifest.secrets_ca] if manifest.secrets_ca and names_a_file(manifest.secrets_ca) else []
    )


def as_measured(manifest: Manifest) -> Manifest:
    """With the CA's certificates in place of their file's name."""
    if manifest.learning_log:
        # A learning image refuses nothing, so no broker should give it a secret.
        empty: dict[str, str] = {}
        manifest = replace(manifest, secrets_server=None, secrets_ca=None, secret_keys=empty)
        return replace(manifest, secret_environment=empty, secret_files=empty)
    if not manifest.secrets_ca:
        return manifest
    subject, data = "secrets.ca", manifest.secrets_ca.encode(errors="replace")
    for subject in ca_files(manifest):
        remedy = "give secrets.ca the file's path, from the manifest's folder"
        with explain_os_errors(subject, "read the CA", remedy), open(subject, "rb") as file:
            data = file.read(CA_SIZE_LIMIT + 1)
    return replace(manifest, secrets_ca=as_pem(_certificates(data, subject)))


def _certificates(data: bytes, subject: str) -> list[bytes]:
    """Nothing else of the file goes into the image, which matters if it also holds a key."""
    from cryptography import x509

    if len(data) > CA_SIZE_LIMIT:
        cause = f"it is larger than {CA_SIZE_LIMIT >> 20} MiB"
        raise SgxRewriteError(subject, cause, "keep only the CA of the broker's certificate")
    try:
        # PEM is ASCII, so without its NULs a file in UTF-16 reads the same.
        found = certificates_in(data.replace(b"\0", b"").decode("latin-1")) or [data]
        subjects = {each: x509.load_der_x509_certificate(each).subject for each in found}
    except (ValueError, x509.InvalidVersion):
        remedy = "give the certificate of the CA that issued the broker's, as PEM or DER"
        raise SgxRewriteError(
            subject, "it holds no certificate, or a damaged one", remedy
        ) from None
    if len(set(subjects.values())) < len(subjects):
        cause = "two of its certificates have the same subject, and only the first would count"
        raise SgxRewriteError(subject, cause, "keep one, or give the new CA another name")
    return list(subjects)
