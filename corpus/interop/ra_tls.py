"""The starter's certificate, read by Gramine's RA-TLS code and by the library intel-sgx-ra.

Give it a checkout of Gramine: `python -m corpus.interop.ra_tls TREE`. It needs Debian's
libmbedtls-dev and libcbor-dev, and installs intel-sgx-ra in a scratch folder.
"""

from __future__ import annotations

import json
import ssl
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from corpus.images import SGXREWRITE
from corpus.interop.common import TREE, Check, attempt, locked_busybox, output_of, report
from corpus.workload import FOLDER

KEYS = """arguments.fixed = ["cat", "/run/app/tls.crt"]
tls = { key = "/run/app/tls.key", certificate = "/run/app/tls.crt", names = ["localhost"] }
"""
GRAMINE_FOLDERS = ("tools/sgx/ra-tls", "tools/sgx/common", "tools/common", "pal/src/host/linux-sgx")
GRAMINE_SOURCES = ("tools/sgx/ra-tls/ra_tls_verify_common.c", "tools/common/util.c")
# Debian 12 has version 2, which spells these differently.
AS_MBEDTLS_3 = (
    "-DMBEDTLS_DEPRECATED_REMOVED",
    "-DMBEDTLS_PRIVATE(member)=member",
    *(f"-Dmbedtls_sha{bits}=mbedtls_sha{bits}_ret" for bits in (256, 512)),
)
INTEROPERABLE_OID = bytes.fromhex("0606678105050409")  # 2.23.133.5.4.9, in DER
INTEL_SGX_RA = "intel-sgx-ra==2.3.3"
FIND_QUOTE = """import sys
from intel_sgx_ra.ratls import get_quote_from_cert
get_quote_from_cert(sys.stdin.buffer.read())
"""
READ_BODY = """import sys
from intel_sgx_ra.quote import ReportBody
print(ReportBody.from_bytes(sys.stdin.buffer.read()).mr_enclave.hex(), end="")
"""
REPORT_BODY = slice(48, 432)  # of a quote
GRAMINE_OID = x509.ObjectIdentifier("0.6.9.42.840.113741.1337.6")


def gramine_checks(tree: Path, folder: Path, der: bytes, mrenclave: bytes) -> Iterator[Check]:
    reader = folder / "reader"
    sources = (FOLDER / "sources/gramine_reader.c", *(tree / each for each in GRAMINE_SOURCES))
    headers = (f"-iquote{tree / each}" for each in GRAMINE_FOLDERS)
    flags = ("-w", "-D_GNU_SOURCE", "-Dnoreturn=", "-ffunction-sections", "-Wl,--gc-sections")
    libraries = ("-lmbedx509", "-lmbedcrypto", "-lcbor")
    output_of("gcc", *flags, *AS_MBEDTLS_3, *headers, *sources, *libraries, "-o", reader)

    older = der.replace(INTEROPERABLE_OID, INTEROPERABLE_OID[:-1] + b"\x7f")
    for form, certificate in (("interoperable", der), ("older", older)):
        result = attempt(reader, given=certificate)
        is_that_form = (b"legacy" in result.stderr) == (form == "older")
        yield f"Gramine accepts the {form} form", is_that_form and result.stdout == mrenclave
        refusal = attempt(reader, given=with_another_key(certificate))
        yield "  and refuses it with another key", refusal.returncode == 1


def with_another_key(der: bytes) -> bytes:
    keys = (
        x509.load_der_x509_certificate(der).public_key(),
        ec.generate_private_key(ec.SECP256R1()).public_key(),
    )
    own, other = (it.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo) for it in keys)
    return der.replace(own, other)


def intel_sgx_ra_checks(folder: Path, pem: bytes, mrenclave: bytes) -> Iterator[Check]:
    """It knows only an extension of its own, so these checks record how far it gets."""
    output_of(sys.executable, "-m", "venv", folder / "venv")
    python = folder / "venv/bin/python"
    output_of(python, "-m", "pip", "install", INTEL_SGX_RA)
    complaint = attempt(python, "-c", FIND_QUOTE, given=pem).stderr
    yield (
        "intel-sgx-ra loads it, and finds no quote under its own OID",
        b"QuoteNotFound" in complaint,
    )
    quote = x509.load_pem_x509_certificate(pem).extensions.get_extension_for_oid(GRAMINE_OID)
    body = quote.value.public_bytes()[REPORT_BODY]
    shown = attempt(python, "-c", READ_BODY, given=body).stdout
    yield "  handed the quote's report body, it reads MRENCLAVE", shown == mrenclave


@click.command(help=__doc__)
@click.argument("tree", type=TREE)
def main(tree: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        image = locked_busybox(folder, KEYS)
        mrenclave = json.loads(output_of(*SGXREWRITE, "inspect", "--json", image))["mrenclave"]
        pem = output_of(image)
        der = ssl.PEM_cert_to_DER_cert(pem.decode())
        gramine = gramine_checks(tree, folder, der, mrenclave.encode())
        report([*gramine, *intel_sgx_ra_checks(folder, pem, mrenclave.encode())])


if __name__ == "__main__":
    main()
