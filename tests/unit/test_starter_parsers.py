"""The starter's parsers, on mutations of good input. FUZZ_SECONDS lengthens each run.

None may trip a check of bounds, and none may accept what an independent reader refuses.
"""

import base64
import itertools
import json
import os
import random
import struct
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from joserfc.jwk import ECKey

from buildsupport import native
from support import ROOT, run, scratch_folder
from support.broker import AUTHORITY, issue, seal, seal_as_trustee

KEY = ECKey.generate_key("P-256")
SECRET = b"what the broker sent"
TOKENS = (b"\0", b"\xff", b"\x80", b"\x84\xff\xff\xff\xff", b"\r\n", b"\r\n\r\n", b'"', b"[" * 200)
TOKENS += (b"9" * 20, b"f" * 16, b";", b":", b"null", b"\\ud800", b"A" * 20_000)


@pytest.fixture(scope="module")
def parse():
    program, names = scratch_folder() / "parsers", ("answer", "issuer", "jwe")
    command = [native.ZIG, "build-exe", f"-femit-bin={program}"]
    command += [word for name in names for word in ("--dep", name)]
    command += ["-Mroot=tests/fuzz/starter_parsers.zig"]
    command += [f"-M{name}={native.STARTER}/{name}.zig" for name in names]
    run(*command, cwd=ROOT, timeout=500).succeeded()

    def parse(letter, inputs):
        """The result for each input, or None if it was refused."""
        records = (letter + struct.pack("<I", len(each)) + each for each in inputs)
        key = KEY.private_key.private_numbers().private_value.to_bytes(32, "big")
        outcome = run(program, stdin=key + b"".join(records))
        lines = outcome.stdout.decode().splitlines()
        assert outcome.status == 0, f"{inputs[len(lines)][:2000]}\n{outcome.stderr.decode()}"
        return [None if line.startswith("!") else bytes.fromhex(line) for line in lines]

    return parse


def mutated(data, chance):
    for _ in range(chance.choice((1, 1, 2, 4))):
        start, other = (chance.randrange(len(data) + 1) for _ in range(2))
        end = start + chance.choice((0, 1, 1, 1, 2, 8, len(data)))
        near = bytes([(data[start : start + 1] or b"\0")[0] ^ 1 << chance.randrange(8)])
        pieces = (b"", near, near, chance.randbytes(1), chance.choice(TOKENS), data[other:][:20])
        data = data[:start] + chance.choice(pieces) + data[end:]
    return data


def fuzz(parse, letter, make, count):
    """Yields each input with its result."""
    end = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    for seed in itertools.count():
        chance = random.Random(seed)
        inputs = [make(chance) for _ in range(count)]
        yield from zip(inputs, parse(letter, inputs), strict=True)
        if time.monotonic() > end:
            print(f"{(seed + 1) * count:,} inputs")
            return


def test_a_changed_message_opens_to_the_same_secret_or_not_at_all(parse):
    public = KEY.as_dict(private=False) | {"alg": "ECDH-ES+A256KW"}
    messages = [seal_as_trustee(SECRET, public), seal(SECRET, public, aad=b"more")]
    assert parse(b"j", [json.dumps(each).encode() for each in messages]) == [SECRET, SECRET]

    def make(chance):
        message = chance.choice(messages)
        if chance.random() < 0.5:
            return mutated(json.dumps(message).encode(), chance)
        name = chance.choice(("protected", "protected", "encrypted_key", "iv", "ciphertext", "tag"))
        raw = mutated(base64.urlsafe_b64decode(message[name] + "=="), chance)
        return json.dumps(
            message | {name: base64.urlsafe_b64encode(raw).decode().strip("=")}
        ).encode()

    assert {result for _, result in fuzz(parse, b"j", make, 300)} == {None, SECRET}


def test_a_changed_answer_gives_no_cookie_that_could_add_a_header(parse):
    head = b"HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nset-cookie: kbs-session-id=1; Path=/\r\n"
    answers = [
        head + b'Content-Length: 13\r\n\r\n{"nonce":"n"}',
        head + b'Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\nc\r\n"nonce":"n"}\r\n0\r\n\r\n',
        head + b'Connection: close\r\n\r\n{"nonce":"n"}',
    ]
    assert parse(b"a", answers) == 3 * [b"200\nkbs-session-id=1\nn"]
    assert parse(b"a", [each[:-6] for each in answers[:2]]) == [None, None]

    def make(chance):
        """Zig's library trips on a chunk of nearly 2^64 bytes, which test_secrets.py sends."""
        return mutated(chance.choice(answers), chance).replace(b"f" * 15, b"f" * 14 + b"e")

    for text, result in fuzz(parse, b"a", make, 5000):
        cookie = result.split(b"\n")[1] if result else b""
        assert cookie in text and b"\r" not in cookie and b";" not in cookie


def test_no_changed_certificate_may_issue_unless_it_says_so(parse):
    """One issuer lies between each of these and the server."""
    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    samples = {}
    for extensions in (
        [AUTHORITY, signs_certificates],
        [x509.BasicConstraints(True, 1)],
        [x509.BasicConstraints(True, 0)],
        [x509.BasicConstraints(False, None), signs_certificates],
        [AUTHORITY, x509.NameConstraints([x509.DNSName("example.com")], None)],
    ):
        certificate, key = issue("issuer", *extensions)
        public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        after_key = certificate.tbs_certificate_bytes.partition(public)[2]
        samples[after_key] = certificate.public_bytes(Encoding.DER).partition(after_key)
    assert parse(b"i", list(samples)) == [b"yes", b"yes", b"no", None, b"no"]

    origins, compared = {}, 0

    def make(chance):
        original = chance.choice(list(samples))
        origins[changed := mutated(original, chance)] = original
        return changed

    for changed, result in fuzz(parse, b"i", make, 20_000):
        before, original, after = samples[origins[changed]]
        if result != b"yes" or len(changed) != len(original):
            continue
        try:
            found = x509.load_der_x509_certificate(before + changed + after).extensions
        except (ValueError, x509.DuplicateExtension):
            continue  # no CA signs what is not a certificate
        limits = found.get_extension_for_class(x509.BasicConstraints).value
        assert limits.ca and limits.path_length != 0
        for value in (each.value for each in found):
            assert not isinstance(value, x509.NameConstraints)
            assert not isinstance(value, x509.KeyUsage) or value.key_cert_sign
        compared += 1
    assert compared > 100
