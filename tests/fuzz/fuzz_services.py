"""Fuzz what reads strangers' bytes, or an owner's files, for a confidential service.

    python tests/fuzz/fuzz_services.py TARGET -max_total_time=600 [CORPUS]

TARGET is a key of TARGETS. It needs the `fuzz` and `keyserver` extras.
"""

import asyncio
import contextlib
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import atheris
import cbor2
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from joserfc.jwk import ECKey, RSAKey

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(include=["sgxrewrite", "tomllib", "jwcrypto"]):
    from sgxrewrite.manifest.manifest import LOCKED
    from sgxrewrite.manifest.policy_compiler import compile_policy
    from sgxrewrite.operations.container_command import container_command
    from sgxrewrite.operations.endpoints import Endpoint
    from sgxrewrite.operations.identity import ExpectedIdentity
    from sgxrewrite.operations.keyserver.broker import Broker
    from sgxrewrite.operations.keyserver.identities import Grant, parse_grants
    from sgxrewrite.operations.quotes.certificate import EVIDENCE_OID, read_evidence
    from sgxrewrite.operations.quotes.verification import PlatformTrust, parse_quote
    from sgxrewrite.operations.serving.refusal import Refusal
    from sgxrewrite.resolve.root import Root
    from sgxrewrite.support import abi
    from sgxrewrite.support.errors import SgxRewriteError
    from support.keyserver import Client, certificate_for

FOLDER = tempfile.TemporaryDirectory()
KEY = ec.generate_private_key(ec.SECP256R1())
PUBLIC_KEY = KEY.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
REQUEST = b'{"version": "0.4.0", "tee": "sgx", "extra-params": {}}'
NONCE = "the session's nonce"
BROKER = Broker(
    Path(FOLDER.name),
    [Grant("", "the fuzzer", ExpectedIdentity(mrenclave="00" * 32), None)],
    # A quote that claims to be real then fails on this missing file, and nothing is fetched.
    PlatformTrust(collateral=Path(FOLDER.name, "missing"), allow_simulated=True),
)
LOOP = asyncio.new_event_loop()


def simulated_quote():
    quote = abi.QuoteRecord._make(abi.QUOTE.unpack(bytes(abi.QUOTE.size)))
    header = quote._replace(version=abi.QUOTE_VERSION, vendor=abi.SIMULATED_QUOTE_VENDOR)
    return abi.QUOTE.pack(*header)


def message(data):
    """No seed is bound to its session, so none may pass."""
    with contextlib.suppress(Refusal):
        BROKER.challenge(data)
    session, challenge = BROKER.challenge(REQUEST)
    try:
        body = data.replace(NONCE.encode(), challenge["nonce"].encode())
        LOOP.run_until_complete(BROKER.attest(session, body, {}))
    except Refusal as refusal:
        assert refusal.detail.isprintable()
    else:
        raise AssertionError("it was accepted")


def message_seeds():
    yield REQUEST
    for key in (ECKey.generate_key("P-256"), RSAKey.generate_key(2048)):
        client = Client(None, key)
        client.nonce = NONCE
        for more in ({}, {"sigstruct": bytes(abi.SIGSTRUCT.size)}):
            yield json.dumps(client.attestation(quote=simulated_quote(), **more)).encode()


def certificate(data):
    found = read_evidence("server", data)
    assert found.public_key == PUBLIC_KEY
    parse_quote("server", found.quote)


def certificate_with(evidence):
    extension = x509.UnrecognizedExtension(x509.ObjectIdentifier(EVIDENCE_OID), evidence)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    constraints = x509.BasicConstraints(False, None)
    return certificate_for(KEY, "enclave", constraints, names, extension).public_bytes(Encoding.DER)


def evidence_seed():
    claims = cbor2.dumps({"pubkey-hash": cbor2.dumps([1, hashlib.sha256(PUBLIC_KEY).digest()])})
    return cbor2.dumps(cbor2.CBORTag(60000, [simulated_quote(), claims]))


def identities(data):
    for grant in parse_grants(data, Path(FOLDER.name, "who.toml")):
        assert grant.scope
        if grant.image is None:
            grant.enclave.warnings()


def endpoint(data):
    parsed = Endpoint.parse(data.decode(errors="surrogateescape"))
    assert parsed.host.isascii() and 0 <= parsed.port <= 0xFFFF


def container(data):
    try:
        config = json.loads(data)
    except (ValueError, RecursionError):
        return
    program, manifest = container_command(Root(FOLDER.name, "app.tar", config), LOCKED)
    compile_policy(manifest, program, {})


CONFIG = {"Entrypoint": ["sh", "-c"], "Cmd": ["exec sh"], "Env": ["PATH=/"], "WorkingDir": "/"}
IDENTITIES = f'["a/b"]\nimage = "a.sgx"\n[[c]]\nmrsigner = "{"ab" * 32}"\nmin_version = 2\n'
TARGETS = {
    "message": (message, message_seeds),
    "certificate": (certificate, lambda: [certificate_with(evidence_seed())]),
    "evidence": (lambda data: certificate(certificate_with(data)), lambda: [evidence_seed()]),
    "identities": (identities, lambda: [IDENTITIES.encode()]),
    "endpoint": (endpoint, lambda: [b"https://example.com:1/", b"[::1]:2"]),
    "container": (container, lambda: [json.dumps(CONFIG).encode()]),
}


def main():
    target, seeds = TARGETS[sys.argv.pop(1)]
    Path(FOLDER.name, "sh").touch(0o755)

    def try_input(data):
        try:
            target(data)
        except SgxRewriteError as error:
            assert str(error).isprintable()

    with tempfile.TemporaryDirectory() as folder:
        for index, seed in enumerate(seeds()):
            target(seed)  # one that is refused would lead nowhere
            Path(folder, str(index)).write_bytes(seed)
        atheris.Setup([*sys.argv, folder], try_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
