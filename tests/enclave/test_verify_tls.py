"""`verify-tls` and `connect_tls`, against servers whose certificates the tests make."""

import contextlib
import hashlib
import json
import socket
import ssl
import threading

import cbor2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import sgxrewrite
from sgxrewrite.operations.endpoints import Endpoint
from sgxrewrite.operations.quotes.certificate import SIGSTRUCT_OID
from support import build_image, error_line, invoke, scratch_folder
from support.keyserver import KEY_FORM, PEM, certificate_for, quote_from

BUSYBOX = "/bin/busybox"
KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))


def image():
    return build_image(BUSYBOX)


def claims_of(key, number=1, algorithm="sha256"):
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    entry = cbor2.dumps([number, hashlib.new(algorithm, public).digest()])
    return cbor2.dumps({"pubkey-hash": entry, "nonce": b"other claims are ignored"})


def evidence(claims=None, quoted=None, maker=None, tag=60000):
    claims = claims or claims_of(KEY)
    quote = quote_from(maker or image(), hashlib.sha256(quoted or claims).digest())
    return cbor2.dumps(cbor2.CBORTag(tag, [quote, claims]))


@contextlib.contextmanager
def serving(evidence, sigstruct=None, key=KEY, opening=lambda plain: None):
    """Yields its address and a list of what it received. It echoes, after any plain `opening`."""
    values = {"2.23.133.5.4.9": evidence, SIGSTRUCT_OID: sigstruct}
    extensions = (
        x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), value)
        for oid, value in values.items()
        if value is not None
    )
    certificate = certificate_for(key, "enclave", *extensions).public_bytes(PEM)
    (both := scratch_folder() / "both.pem").write_bytes(certificate + key.private_bytes(*KEY_FORM))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(both)
    received = []

    def echo():
        with contextlib.suppress(OSError):
            while True:
                plain = listener.accept()[0]
                opening(plain)
                with contextlib.suppress(OSError), context.wrap_socket(plain, True) as connection:
                    while data := connection.recv(100):
                        received.append(data)
                        connection.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=echo, daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", received
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


@pytest.mark.parametrize("hashing", [(1, "sha256"), (7, "sha384"), (8, "sha512")])
def test_a_checked_connection_carries_data(hashing):
    with serving(evidence(claims_of(KEY, *hashing))) as (server, received):
        connection, info = sgxrewrite.connect_tls(server, image=image(), allow_simulated=True)
        with connection:
            connection.sendall(b"hello")
            assert connection.recv(100) == b"hello"
    assert received == [b"hello"]
    assert info.quote.mrenclave == sgxrewrite.inspect(image()).mrenclave


def test_the_certificate_is_saved_only_if_it_passes(tmp_path):
    saved = tmp_path / "saved.pem"
    with serving(evidence()) as (server, _):
        command = ("verify-tls", f"https://{server}/", "--image", image(), "--save", saved)
        assert "it is a simulated quote" in error_line(invoke(*command))
        assert not saved.exists()
        printed = json.loads(invoke(*command, "--allow-simulated", "--json").succeeded().stdout)
        assert "also an input" in error_line(invoke(*command, "--save", image()))
    assert printed["certificate"] == saved.read_text()
    assert x509.load_pem_x509_certificate(saved.read_bytes()).public_key() == KEY.public_key()


def mysql_opening(capabilities):
    greeting = b"\x0a11.4.2\0" + b"\1\0\0\0scramble\0" + capabilities + bytes(30)

    def opening(plain):
        for piece in (bytes([len(greeting), 0]), b"\0\0", greeting[:5], greeting[5:]):
            plain.sendall(piece)
        plain.recv(36, socket.MSG_WAITALL)

    return opening


def postgres_opening(answer):
    def opening(plain):
        is_the_request = plain.recv(8, socket.MSG_WAITALL) == bytes.fromhex("0000000804d2162f")
        plain.sendall(answer if is_the_request else b"E")

    return opening


@pytest.mark.parametrize(
    ("protocol", "opening"),
    [("mysql", mysql_opening(b"\xff\xff")), ("postgres", postgres_opening(b"S"))],
)
def test_a_database_is_asked_for_tls_first(protocol, opening):
    with serving(evidence(), opening=opening) as (server, _):
        command = ("verify-tls", server, "--allow-simulated", "--starttls", protocol)
        invoke(*command, "--image", image()).succeeded()
        assert "its mrenclave is" in error_line(invoke(*command, "--mrenclave", "00" * 32))


@pytest.mark.parametrize(
    ("options", "opening", "cause"),
    [
        (["--starttls", "mysql"], mysql_opening(b"\xff\xf7"), "offers no TLS in the mysql"),
        (["--starttls", "mysql"], lambda plain: plain.send(b"SSH-2.0\r\n"), "offers no TLS"),
        (["--starttls", "mysql"], lambda plain: plain.shutdown(socket.SHUT_WR), "offers no TLS"),
        (["--starttls", "postgres"], postgres_opening(b"N"), "offers no TLS in the postgres"),
        ([], mysql_opening(b"\xff\xff"), "may need --starttls"),
    ],
)
def test_a_database_without_tls_is_explained(options, opening, cause):
    with serving(evidence(), opening=opening) as (server, _):
        assert cause in error_line(invoke("verify-tls", server, "--image", image(), *options))


def test_an_unknown_protocol_is_refused():
    with pytest.raises(sgxrewrite.SgxRewriteError, match="use mysql or postgres"):
        sgxrewrite.verify_tls("127.0.0.1:0", image=image(), starttls="smtp")


def test_the_context_trusts_only_the_checked_key():
    def shake_hands(server):
        with socket.create_connection(Endpoint.parse(server)) as plain:
            info.context().wrap_socket(plain).close()

    with serving(evidence()) as (server, _):
        info = sgxrewrite.verify_tls(server, image=image(), allow_simulated=True)
        shake_hands(server)
    with serving(evidence(), key=OTHER_KEY) as (server, _), pytest.raises(ssl.SSLError):
        shake_hands(server)


WRONG = {
    "holds no interoperable quote": lambda: None,
    "for another key": lambda: evidence(claims_of(OTHER_KEY)),
    "its report data is": lambda: evidence(quoted=claims_of(OTHER_KEY)),
    "its mrenclave is": lambda: evidence(maker=build_image(BUSYBOX, "--include", "/bin/true")),
    "not an SGX quote": lambda: cbor2.dumps(cbor2.CBORTag(60000, [b"", claims_of(KEY)])),
    "is malformed": lambda: evidence(tag=60001),
    "certificate is malformed": lambda: evidence()[:-1],
    "its certificate is malformed": lambda: evidence(claims_of(KEY, 2)),
    "in its certificate is malformed": lambda: b"\x81" * 5000,
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_server_is_refused_and_gets_no_byte(cause):
    with serving(WRONG[cause]()) as (server, received):
        with pytest.raises(sgxrewrite.SgxRewriteError, match=cause) as caught:
            sgxrewrite.connect_tls(server, image=image(), allow_simulated=True)
        assert server in caught.value.subject
    assert received == []


def test_the_profile_is_shown_by_the_sigstruct():
    locked = build_image(BUSYBOX, manifest='profile = "locked"\narguments.allowed = true')
    sigstruct = quote_from(locked, b"", "quote_with_profile")[-1808:]
    signer = ("--mrsigner", sgxrewrite.inspect(locked).mrsigner, "--profile", "locked")
    for maker, shown, status in ((locked, sigstruct, 0), (locked, None, 1), (None, sigstruct, 1)):
        with serving(evidence(maker=maker), shown) as (server, _):
            outcome = invoke("verify-tls", server, *signer, "--allow-simulated")
        assert outcome.status == status
        assert (b"not count as locked" if status else b"identity is loose") in outcome.stderr


def test_a_server_that_is_absent_or_silent_is_named():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        command = ("verify-tls", f"127.0.0.1:{listener.getsockname()[1]}", "--timeout", "1")
        assert "any enclave can make" in error_line(invoke(*command))
        assert "Connection refused" in error_line(invoke(*command, "--image", image()))
        listener.listen()
        assert "timed out" in error_line(invoke(*command, "--image", image()))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Example.com:8443\n", "example.com:8443"),
        ("https://example.com/path", "example.com:443"),
        ("[::1]:1", "[::1]:1"),
        ("bücher.example:1", "xn--bcher-kva.example:1"),
    ],
)
def test_addresses_as_users_type_them(typed, meant):
    assert str(Endpoint.parse(typed)) == meant


@pytest.mark.parametrize(
    "typed", ["", "a", ":1", "a:b", "a:65536", "::1:1", "http://a:1", "u@a:1", "a..b:1", "a\0:1"]
)
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(sgxrewrite.SgxRewriteError, match="not HOST:PORT"):
        Endpoint.parse(typed)
