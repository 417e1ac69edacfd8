"""A key server on a free loopback port, and a client of its protocol."""

import base64
import contextlib
import hashlib
import http.client
import ipaddress
import json
import os
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from joserfc import jwe
from joserfc.jwk import ECKey

from support import ROOT, TIME_LIMIT, run_image, scratch_folder

PEM = serialization.Encoding.PEM
KEY_FORM = (PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
LOOPBACK = (x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1")))


def certificate_for(key, title, *extensions, issuer=None):
    """`issuer` is a certificate and its key. Without one, the result signs itself."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title)])
    signer_name, signer = (issuer[0].subject, issuer[1]) if issuer else (name, key)
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(
        signer_name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    for extension in extensions:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(signer, hashes.SHA256())


class KeyServer:
    """Has a CA of its own before it runs, since an image that is to trust it measures that.

    server = KeyServer({"default/db/password": b"hunter2"})
    with server.running("--image", image, "--allow-simulated"):
        ...  # server.url, server.ca, server.decisions()

    To build an image that names `server.url`, build it inside the block: the file that `--image`
    names need not exist until the first attestation. Later runs keep the port.
    """

    def __init__(self, resources=(), names=LOOPBACK):
        self.folder = scratch_folder()
        self.resources, self.log = self.folder / "resources", self.folder / "log"
        self.ca, self.certificate, self.key = (
            self.folder / f"{name}.pem" for name in ("ca", "certificate", "key")
        )
        self.port = 0
        self.resources.mkdir()
        for name, secret in dict(resources).items():
            self.put(name, secret)
        ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        ca = certificate_for(ca_key, "test CA", x509.BasicConstraints(True, None))
        hosts = x509.SubjectAlternativeName(names)
        certificate = certificate_for(key, "test server", hosts, issuer=(ca, ca_key))
        self.ca.write_bytes(ca.public_bytes(PEM))
        self.certificate.write_bytes(certificate.public_bytes(PEM))
        self.key.write_bytes(key.private_bytes(*KEY_FORM))

    @property
    def url(self):
        return f"https://127.0.0.1:{self.port}"

    def put(self, name, secret):
        (self.resources / name).parent.mkdir(parents=True, exist_ok=True)
        (self.resources / name).write_bytes(secret)

    def arguments(self):
        files = ("--resources", self.resources, "--tls-cert", self.certificate, "--log", self.log)
        return ("keyserver", *files, "--tls-key", self.key, "--listen", f"127.0.0.1:{self.port}")

    @contextlib.contextmanager
    def running(self, *options):
        """`notes` has what it printed at the start. It must stop cleanly, and print no more."""
        command = (sys.executable, "-m", "sgxrewrite", *self.arguments(), *options)
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as it:
            try:
                self.notes = ""
                while "listening on" not in self.notes:
                    line = it.stderr.readline()
                    assert line, self.notes
                    self.notes += line
                self.port, self.process = int(self.notes.rpartition(":")[2]), it
                yield self
                it.terminate()
                assert it.communicate(timeout=TIME_LIMIT)[1] == ""
            finally:
                it.kill()

    def decisions(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


def quote_from(image, report_data, file="quote"):
    """`image` is of busybox, and takes any arguments."""
    escaped = "".join(f"\\{byte:03o}" for byte in report_data)
    script = f"cd /dev/attestation; printf '{escaped}' > user_report_data; cat {file}"
    return run_image(image, "sh", "-c", script).succeeded().stdout


class Client:
    """Uses another JOSE library than the server. Each step returns the status and the answer."""

    def __init__(self, server, key=None):
        self.server = server
        self.key = key or ECKey.generate_key("P-256")
        self.algorithm = "ECDH-ES+A256KW" if self.key.key_type == "EC" else "RSA-OAEP-256"
        self.public_key = {**self.key.as_dict(private=False), "alg": self.algorithm}
        self.cookie = self.nonce = ""

    def send(self, path, message=None):
        body = json.dumps(message) if isinstance(message, dict) else message
        context = ssl.create_default_context(cafile=self.server.ca)
        connection = http.client.HTTPSConnection("127.0.0.1", self.server.port, context=context)
        with contextlib.closing(connection):
            method = "GET" if body is None else "POST"
            connection.request(method, f"/kbs/v0/{path}", body, {"Cookie": self.cookie})
            response = connection.getresponse()
            self.cookie = response.getheader("Set-Cookie", self.cookie).partition(";")[0]
            return response.status, json.loads(response.read())

    def auth(self, **changes):
        request = {"version": "0.4.0", "tee": "sgx", "extra-params": {}, **changes}
        status, answer = self.send("auth", request)
        self.nonce = answer.get("nonce")
        return status, answer

    def report_data(self):
        bound = {"tee-pubkey": self.public_key, "nonce": self.nonce, "additional-evidence": ""}
        text = json.dumps(bound, sort_keys=True, separators=(",", ":"))
        return hashlib.sha384(text.encode()).digest()

    def attestation(self, **evidence):
        encoded = {name: base64.b64encode(value).decode() for name, value in evidence.items()}
        return {
            "runtime-data": {"nonce": self.nonce, "tee-pubkey": self.public_key},
            "tee-evidence": {"primary_evidence": encoded, "additional_evidence": ""},
        }

    def attest(self, image, **more_evidence):
        """Both steps."""
        assert self.auth()[0] == 200
        quote = quote_from(image, self.report_data())
        return self.send("attest", self.attestation(quote=quote, **more_evidence))

    def get(self, resource):
        """The answer is the secret, if it is granted."""
        status, answer = self.send(f"resource/{resource}")
        if status == 200:
            registry = jwe.JWERegistry(algorithms=[self.algorithm, "A256GCM"])
            registry.max_ciphertext_length = 2 << 20
            answer = jwe.decrypt_json(answer, self.key, registry=registry).plaintext
        return status, answer
