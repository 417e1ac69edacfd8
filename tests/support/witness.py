"""A witness on a free loopback port, and an observer in Python that forges simulated quotes."""

import contextlib
import hashlib
import http.client
import os
import ssl
import struct

from sgxrewrite.support import abi
from support.keyserver import KeyServer

OBSERVER, IMAGE = b"\x0b" * 32, b"\x1a" * 32
FORGERS_IDENTITY = ("--mrenclave", OBSERVER.hex(), "--allow-simulated")


class Witness(KeyServer):
    """Used as a KeyServer is. `store` is its store."""

    @property
    def store(self):
        return self.folder / "store"

    def arguments(self):
        files = ("--store", self.store, "--tls-cert", self.certificate, "--tls-key", self.key)
        return ("audit", "witness", *files, "--log", self.log, "--listen", f"127.0.0.1:{self.port}")


def forged_quote(report_data, mrenclave=OBSERVER, debug=False):
    def blank(record, layout):
        return record._make(layout.unpack(bytes(layout.size)))

    attributes = blank(abi.AttributesRecord, abi.ATTRIBUTES)
    body = blank(abi.ReportBodyRecord, abi.REPORT_BODY)._replace(
        mrenclave=mrenclave,
        report_data=report_data,
        attributes=abi.ATTRIBUTES.pack(*attributes._replace(flags=abi.ATTRIBUTE_DEBUG * debug)),
    )
    quote = blank(abi.QuoteRecord, abi.QUOTE)._replace(
        version=abi.QUOTE_VERSION,
        vendor=abi.SIMULATED_QUOTE_VENDOR,
        body=abi.REPORT_BODY.pack(*body),
    )
    return abi.QUOTE.pack(*quote)


class Observer(contextlib.AbstractContextManager):
    """Written from docs/reference/audit-formats.md."""

    def __init__(self, witness):
        self.witness, self.key = witness, os.urandom(32)
        self.run = self.session = None
        self.connect()

    def connect(self):
        context = ssl.create_default_context(cafile=self.witness.ca)
        self.link = http.client.HTTPSConnection(
            "127.0.0.1", self.witness.port, context=context, timeout=60
        )

    def __exit__(self, *_):
        self.link.close()

    def post(self, step, body=b""):
        self.link.request("POST", f"/audit/v1/{step}", body)
        response = self.link.getresponse()
        return response.status, response.read()

    def claims(self, image=IMAGE, host=b"127.0.0.1", ca=None):
        nonce = self.post("challenge")[1]
        ca = ca or ssl.PEM_cert_to_DER_cert(self.witness.ca.read_text())
        sizes = struct.pack("<II", len(host), len(ca))
        return b"SGXRWCLM" + nonce + self.key + image + sizes + host + ca

    def attest(self, claims=None, **quote):
        claims = claims or self.claims()
        report_data = quote.pop("report_data", hashlib.sha256(claims).digest())
        status, answer = self.post("attest", claims + forged_quote(report_data, **quote))
        if status == 200:
            self.run, self.session = struct.unpack("<Q32s", answer)
        return status, answer

    def upgrade(self):
        self.link.close()
        self.connect()
        headers = {"Connection": "Upgrade", "Upgrade": "sgxrewrite-commits"}
        self.link.request("GET", "/audit/v1/commits", headers=headers)
        answer = b""
        while not answer.endswith(b"\r\n\r\n"):
            answer += self.link.sock.recv(1)
        assert answer.startswith(b"HTTP/1.1 101 ")
        return self

    def message(self, count, head=None, ended=0):
        return struct.pack("<32sQQ32s", self.session, count, ended, head or head_number(count))

    def answer(self):
        return struct.unpack("<QQ", self.link.sock.recv(16))

    def commit(self, *fields, **more):
        self.link.sock.sendall(self.message(*fields, **more))
        return self.answer()


def head_number(count):
    return hashlib.sha256(b"%d" % count).digest()
