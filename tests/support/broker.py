"""A key broker that answers as a test tells it to, with a JOSE library that the product lacks."""

import base64
import hashlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from joserfc import jwe
from joserfc.jwk import ECKey

from support import scratch_folder
from support.keyserver import KEY_FORM, LOOPBACK, PEM, certificate_for

NONCE = 'a/nonce+"with"\\\tsigns=\u00e9'
COOKIE = "kbs-session-id=1234"
REPORT_DATA = slice(368, 432)
AUTHORITY = x509.BasicConstraints(True, None)


def issue(title, *extensions, issuer=None, key=None):
    """A certificate and its key."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    return certificate_for(key, title, *extensions, issuer=issuer), key


def issue_for_server(issuer, names=LOOPBACK, key=None):
    return issue("broker", x509.SubjectAlternativeName(names), issuer=issuer, key=key)


def seal(content, public_key, aad=None, **header):
    protected = {"alg": public_key["alg"], "enc": "A256GCM", **header}
    message = jwe.FlattenedJSONEncryption(protected, content, aad=aad)
    message.add_recipient({}, ECKey.import_key(public_key))
    return jwe.encrypt_json(message, None, algorithms=[*protected.values()])


def seal_as_trustee(content, public_key):
    """With the sender's key in the protected header, where the compact form has it."""
    protected = {"alg": public_key["alg"], "enc": "A256GCM"}
    key, algorithms = ECKey.import_key(public_key), [*protected.values()]
    parts = jwe.encrypt_compact(protected, content, key, algorithms).split(".")
    return dict(zip(("protected", "encrypted_key", "iv", "ciphertext", "tag"), parts, strict=True))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        broker, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        step = self.path.partition("/kbs/v0/")[2]
        broker.requests.append((self.path, json.loads(body or "null")))
        if step != "auth" and self.headers["Cookie"] != COOKIE:
            status, answer = 401, {"detail": "no session"}
        else:
            status, answer = broker.answer(step, broker.requests[-1][1])
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        cookies = f"Set-Cookie: other=1\r\nset-cookie: {COOKIE}; Path=/\r\n" * (step == "auth")
        self.close_connection = broker.framing == "close"
        ending = {
            "length": b"Content-Length: %d\r\n\r\n%s" % (len(data), data),
            "endless": b"Transfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n" + data,
            "close": b"\r\n" + data,
            "chunks": b"Transfer-Encoding: chunked\r\n\r\n1\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n"
            % (data[:1], len(data) - 1, data[1:]),
        }
        self.wfile.write(f"HTTP/1.1 {status} X\r\n{cookies}".encode() + ending[broker.framing])

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Broker(ThreadingHTTPServer):
    """Serves within a `with` block. It checks what a quote is bound to, but not whose it is."""

    def __init__(self, resources=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = scratch_folder()
        self.ca, self.ca_file = issue("test CA", AUTHORITY), self.folder / "ca.pem"
        self.ca_file.write_bytes(self.ca[0].public_bytes(PEM))
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.reset(resources)

    def reset(self, resources=()):
        self.resources, self.requests, self.framing, self.seal = dict(resources), [], "length", seal
        self.first_answers = {}  # for a step, what to say before the true answer
        self.present(issue_for_server(self.ca))

    def present(self, own, *issuers):
        chain = b"".join(certificate.public_bytes(PEM) for certificate, _ in (own, *issuers))
        (self.folder / "chain.pem").write_bytes(chain + own[1].private_bytes(*KEY_FORM))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.folder / "chain.pem")

    def get_request(self):
        connection, address = super().get_request()
        return self.context.wrap_socket(connection, server_side=True), address

    def handle_error(self, *_):
        """An enclave that gives up closes the connection at any point."""

    def answer(self, step, message):
        if self.first_answers.get(step):
            return self.first_answers[step].pop(0)
        if step == "auth":
            return 200, {"nonce": NONCE, "extra-params": {}}
        if step == "attest":
            return self.attest(message["runtime-data"], message["tee-evidence"])
        if (content := self.resources.get(step.removeprefix("resource/"))) is None:
            return 404, {"type": "about:blank", "detail": "no such resource"}
        return 200, self.seal(content, self.enclave_key)

    def attest(self, data, evidence):
        bound = {**data, "nonce": NONCE, "additional-evidence": evidence["additional_evidence"]}
        text = json.dumps(bound, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        quote = base64.b64decode(evidence["primary_evidence"]["quote"])
        if quote[REPORT_DATA] != hashlib.sha384(text.encode()).digest() + bytes(16):
            return 401, {"detail": "the quote is of other data"}
        self.enclave_key = data["tee-pubkey"]
        return 200, {"token": "unused"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
