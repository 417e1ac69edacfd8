"""The observer's image. Its identity depends on this package, the server's image, and the witness's
host name and CA, and on nothing else of the machine that builds it."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from sgxrewrite.image.keys import default_key_path
from sgxrewrite.image.reader import open_image
from sgxrewrite.manifest.manifest import LOCKED
from sgxrewrite.manifest.starter_settings import certificates_in
from sgxrewrite.operations.auditing.libraries import with_libraries
from sgxrewrite.operations.auditing.server import require_auditable
from sgxrewrite.operations.endpoints import Endpoint
from sgxrewrite.operations.inspection import ImageInfo, inspect
from sgxrewrite.operations.pipeline import Pipeline
from sgxrewrite.operations.procedures import read_library, sonames_in
from sgxrewrite.resolve.root import Root
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.native_parts import NATIVE_FOLDER, read_native
from sgxrewrite.support.output import StrPath, refuse_to_overwrite

# As in companions/observer/.
PROGRAM_PATH = "/observer"
CA_PATH = "/witness-ca.der"
KEY_PATH = "/run/observer/tls.pem"
CA_LIMIT = 16384
NAME_LIMIT = 253

CA_FILE_LIMIT = 1 << 20
CERTIFICATE_NAMES = ("localhost", "127.0.0.1", "::1")

MANIFEST = dataclasses.replace(
    LOCKED,
    application_name="sgxrewrite-observer",
    trusted_files=(CA_PATH,),
    absent_files=("/",),
    temporary_directories=(f"{os.path.dirname(KEY_PATH)}/",),
    # The host says where the witness and the server are. TLS and the replay catch a lie.
    allowed_arguments=True,
    connect=True,
    tls_key=KEY_PATH,
    tls_certificate=KEY_PATH,
    tls_names=CERTIFICATE_NAMES,
)


def audit_observer(image: StrPath, output: StrPath, *, witness: str, ca: StrPath) -> ImageInfo:
    """Build the observer that `audit_record` starts for `image`, so that clients can check it.

    The arguments are the options of `sgxrewrite audit observer`.
    """
    if os.path.exists(output) and not os.path.isfile(output):
        raise SgxRewriteError(output, "it is not a regular file", "name the image's file with -o")
    refuse_to_overwrite(output, [image, ca, default_key_path()])
    require_auditable(image)
    return build_observer(image, witness_endpoint(witness).host, read_ca(ca), output)


def observer_mrenclave(image: StrPath, witness_host: str, ca: bytes) -> str:
    """`ca` is one certificate, in DER."""
    with tempfile.TemporaryDirectory(prefix="sgxrewrite-") as folder:
        output = Path(folder, "observer.sgx")
        return build_observer(image, witness_host, ca, output, unsigned=True).mrenclave


def require_observer() -> None:
    if not (NATIVE_FOLDER / "observer").exists():
        remedy = "install Debian's gcc and libssl-dev, and then install sgxrewrite again"
        raise SgxRewriteError("audit", "this package was built without the observer", remedy)


def build_observer(
    image: StrPath, witness_host: str, ca: bytes, output: StrPath, *, unsigned: bool = False
) -> ImageInfo:
    require_observer()
    with open_image(image) as server:
        arguments = (server.sigstruct.identity.mrenclave.hex(), witness_host)
        libraries = [read_library(server, soname) for soname in sonames_in(server)]
    manifest = dataclasses.replace(MANIFEST, fixed_arguments=arguments)
    pipeline = Pipeline([output], manifest=manifest, unsigned=unsigned)
    files = {PROGRAM_PATH: (read_native("observer"), 0o755), CA_PATH: (ca, 0o644)}
    with tempfile.TemporaryDirectory(prefix="sgxrewrite-") as root:
        for name, (content, mode) in files.items():
            Path(root + name).write_bytes(content)
            Path(root + name).chmod(mode)
        found = pipeline.resolver(Root(os.path.realpath(root))).files_of(PROGRAM_PATH)
        found, pipeline.manifest = with_libraries(libraries, found, pipeline.manifest)
        with pipeline.write_image(output, PROGRAM_PATH, found):
            pass
    return inspect(output)


def witness_endpoint(url: str) -> Endpoint:
    endpoint = Endpoint.parse(url)
    if url.strip().rstrip("/").partition("://")[2].count("/") or len(endpoint.host) > NAME_LIMIT:
        remedy = "write it like https://witness.example.com:8443"
        raise SgxRewriteError(url, "a witness's URL has only a host and a port", remedy)
    return endpoint


def read_ca(path: StrPath) -> bytes:
    """As DER. Nothing else of the file goes into the image, which matters if it holds a key."""
    remedy = "give the one certificate that issued the witness's, or the witness's own"
    with explain_os_errors(path, "read the CA", remedy), open(path, "rb") as file:
        data = file.read(CA_FILE_LIMIT)
    try:
        # PEM is ASCII, so without its NULs a file in UTF-16 reads the same.
        found = certificates_in(data.replace(b"\0", b"").decode("latin-1")) or [data]
        loaded = {x509.load_der_x509_certificate(each) for each in found}
    except (ValueError, x509.InvalidVersion):
        raise SgxRewriteError(path, "it holds no certificate, or a damaged one", remedy) from None
    if len(loaded) > 1:
        raise SgxRewriteError(path, f"it holds {len(loaded)} certificates", remedy)
    der = loaded.pop().public_bytes(Encoding.DER)
    if len(der) > CA_LIMIT:
        raise SgxRewriteError(path, f"its certificate is larger than {CA_LIMIT} bytes", remedy)
    return der
