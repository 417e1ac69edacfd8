"""`keyserver`, with quotes of real images."""

import base64
import os
import signal
import socket
import ssl
import stat
import subprocess
import sys

import pytest
from joserfc.jwk import ECKey, RSAKey

import sgxrewrite
from support import ROOT, build_image, error_line, invoke, run
from support.keyserver import Client, KeyServer, quote_from

BUSYBOX = "/bin/busybox"
KEY, PASSWORD = "default/model/key", "default/db/password"
SECRETS = {KEY: b"\xff\0marker-of-key\n", PASSWORD: b"marker-of-password"}
LOCKED = """
profile = "locked"
application = { product_id = 7, version = 3 }
arguments = { allowed = true }
"""


def image():
    return build_image(BUSYBOX)


def other_image():
    return build_image(BUSYBOX, "--include", "/bin/true")


@pytest.fixture(scope="module")
def server():
    with KeyServer(SECRETS).running("--image", image(), "--allow-simulated") as running:
        yield running


def attested(server, key=None):
    client = Client(server, key)
    status, answer = client.attest(image())
    assert status == 200, answer
    return client


def refusal(reply):
    status, answer = reply
    return f"{status} {answer['detail']}"


@pytest.mark.parametrize(("kind", "size"), [(ECKey, "P-256"), (ECKey, "P-521"), (RSAKey, 2048)])
def test_the_expected_image_gets_its_secrets(server, kind, size):
    client = attested(server, kind.generate_key(size))
    assert {name: client.get(name) for name in SECRETS} == {
        name: (200, secret) for name, secret in SECRETS.items()
    }


def test_a_changed_image_gets_nothing(server):
    client = Client(server)
    assert "401 the quote is refused: its mrenclave is" in refusal(client.attest(other_image()))
    assert client.get(KEY)[0] == Client(server).get(KEY)[0] == 401


def test_a_nonce_works_once_and_only_in_its_session(server):
    client, thief = Client(server), Client(server)
    client.auth()
    message = client.attestation(quote=quote_from(image(), client.report_data()))
    thief.auth()
    assert "not this session's" in refusal(thief.send("attest", message))
    assert client.send("attest", message)[0] == 200
    assert "401 the session is unknown" in refusal(client.send("attest", message))


def test_a_failed_attestation_spends_the_nonce(server):
    client = Client(server)
    client.auth()
    assert "not an SGX quote" in refusal(client.send("attest", client.attestation(quote=b"x")))
    message = client.attestation(quote=quote_from(image(), client.report_data()))
    assert client.send("attest", message)[0] == 401


@pytest.mark.parametrize("kept", ["nonce", "public_key"])
def test_a_quote_is_bound_to_both_the_nonce_and_the_key(server, kept):
    client, thief = Client(server), Client(server)
    client.auth()
    thief.auth()
    setattr(client, kept, getattr(thief, kept))
    message = thief.attestation(quote=quote_from(image(), client.report_data()))
    assert "not of this nonce and key" in refusal(thief.send("attest", message))


@pytest.mark.parametrize(
    "change", [{"x": "AQ"}, {"y": "!"}, {"crv": "P-384"}, {"alg": "dir"}, {"kty": "oct"}]
)
def test_an_unusable_key_is_refused(server, change):
    client = Client(server)
    client.public_key.update(change)
    assert client.attest(image())[0] == 400


def test_bad_requests_get_their_cause(server):
    client = Client(server)
    assert "400 this server speaks version 0.4.0" in refusal(client.auth(version="0.1.1"))
    assert client.auth(tee="sample")[0] == 400
    for body in (b"", b"[]", b'{"tee": "\xff"}', b'{"a":' + b"[" * 60000):
        assert "400 the message is malformed" in refusal(client.send("auth", body))
    assert "413 a message has at most" in refusal(client.send("auth", b" " * 70000))
    assert client.send(f"resource/{KEY}", b"a new secret")[0] == client.send("auth")[0] == 404


def test_what_is_not_http_does_no_harm(server):
    context = ssl.create_default_context(cafile=server.ca)
    head = b"POST /kbs/v0/auth HTTP/1.1\r\nHost: a\r\n"
    for ending in (b"\0", b"Content-Length: 9", b"Transfer-Encoding: chunked\r\n\r\nz"):
        plain = socket.create_connection(("127.0.0.1", server.port))
        with context.wrap_socket(plain, server_hostname="localhost") as connection:
            connection.sendall(head + ending + b"\r\n\r\n")
    with socket.create_connection(("127.0.0.1", server.port)) as plain:
        plain.sendall(head)
    assert attested(server).get(KEY)[0] == 200


def test_only_resources_are_served(server):
    server.put("default/db/.hidden", b"hidden")
    server.put("default/db/empty", b"")
    server.put("default/db/large", bytes((1 << 20) + 1))
    server.put("default/db/folder/file", b"too deep")
    os.mkfifo(server.resources / "default/db/pipe")
    client = attested(server)
    tags = (".hidden", "empty", "large", "folder", "folder/file", "pipe", "no", "%00", "x" * 300)
    outside = ("../key.pem", "%2e%2e/./key.pem", "default/..%2f../key.pem", str(server.key))
    for name in (*(f"default/db/{tag}" for tag in tags), *outside):
        assert client.get(name)[0] == 404, name
    server.put("default/db/late", bytes(1 << 20))
    assert client.get("default/db/late") == (200, bytes(1 << 20))


def test_the_log_has_each_decision_and_no_secret(server):
    before = len(server.decisions())
    client = attested(server)
    client.get(PASSWORD)
    client.get("a/b/c%0Aforged")
    entries = server.decisions()[before:]
    assert [(it["step"], it["decision"], it.get("resource")) for it in entries] == [
        ("auth", "granted", None),
        ("attest", "granted", None),
        ("resource", "granted", PASSWORD),
        ("resource", "refused", "a/b/c\nforged"),
    ]
    assert entries[2]["mrenclave"] == sgxrewrite.inspect(image()).mrenclave
    encoded = base64.b64encode(SECRETS[PASSWORD]).decode()
    for secret in ("marker", encoded, client.nonce, client.cookie.partition("=")[2]):
        assert secret not in server.log.read_text()


def test_nothing_is_granted_without_the_log():
    with KeyServer().running("--image", image(), "--log", "/dev/full") as server:
        assert refusal(Client(server).auth()) == "503 the server cannot write its log"


def test_simulated_quotes_and_floods_are_refused():
    with KeyServer(SECRETS).running("--image", image(), "--rate", "1") as server:
        assert "it is a simulated quote" in refusal(Client(server).attest(image()))
        assert "--allow-simulated" in server.decisions()[-1]["remedy"]
        refused = [Client(server).auth()[0] for _ in range(40)].count(429)
        assert 1 <= [it["status"] for it in server.decisions()].count(429) < refused


@pytest.mark.parametrize(("options", "status"), [((), 401), (("--allow-debug",), 200)])
def test_a_debug_enclave_is_refused_unless_told(options, status):
    debug = build_image(BUSYBOX, "--debug")
    with KeyServer().running("--image", debug, "--allow-simulated", *options) as server:
        assert Client(server).attest(debug)[0] == status


def test_a_quote_that_claims_to_be_real_needs_intels_word(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        pccs = f"http://127.0.0.1:{unused.getsockname()[1]}"
        options = ("--image", image(), "--allow-simulated", "--pccs", pccs)
        with KeyServer(SECRETS).running(*options) as server:
            client = Client(server)
            client.auth()
            quote = quote_from(image(), client.report_data())
            forged = quote.replace(b"sgxrewrite-model", bytes(16))
            assert client.send("attest", client.attestation(quote=forged))[0] == 503
            assert "collateral" in server.decisions()[-1]["remedy"]
            assert client.get(KEY)[0] == 401


def test_a_signers_locked_images_show_their_sigstruct(tmp_path):
    locked = build_image(BUSYBOX, manifest=LOCKED)
    sigstruct = quote_from(locked, b"", "quote_with_profile")[-1808:]
    signer = ("--mrsigner", sgxrewrite.inspect(locked).mrsigner, "--profile", "locked")
    with KeyServer(SECRETS).running(*signer, "--allow-simulated") as server:
        assert "this identity is loose" in server.notes
        assert Client(server).attest(locked, sigstruct=sigstruct)[0] == 200
        assert "not count as locked" in refusal(Client(server).attest(locked))
        assert "not count as locked" in refusal(Client(server).attest(image(), sigstruct=sigstruct))


def test_the_narrowest_scope_decides_who_gets_a_resource(tmp_path):
    first, second = (sgxrewrite.inspect(it).mrenclave for it in (image(), other_image()))
    (tmp_path / "other.sgx").symlink_to(other_image())
    text = f"""
        ["default/db/"]
        image = "other.sgx"
        [["default/db/shared"]]
        mrenclave = "{first.upper()}"
        [["default/db/shared"]]
        mrenclave = "{second}"
        [typo]
        mrenclave = "{second}"
    """
    (tmp_path / "who.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    server = KeyServer({**SECRETS, "default/db/shared": b"s", "default/db2/password": b"p"})
    names = (KEY, "default/db2/password", PASSWORD, "default/db/shared", "default/db/missing")

    def statuses(image):
        client = Client(server)
        assert client.attest(image)[0] == 200
        return [client.get(name)[0] for name in names]

    options = ("--identities", tmp_path / "who.toml", "--allow-simulated")
    with server.running(*options, "--image", image()):
        assert '["typo"]' in server.notes
        assert statuses(image()) == [200, 200, 403, 200, 403]
        assert statuses(other_image()) == [403, 403, 200, 200, 404]
    with server.running(*options):
        assert statuses(image()) == [403, 403, 403, 200, 403]
        assert "no expected identity" in refusal(
            Client(server).attest(build_image(BUSYBOX, manifest=LOCKED))
        )


def test_a_first_use_needs_no_certificate_folder_or_image(tmp_path):
    server, late = KeyServer(), tmp_path / "late.sgx"
    server.ca = server.certificate = tmp_path / "ca.pem"
    server.key = tmp_path / "key.pem"
    (tmp_path / "plain").mkdir()
    sgxrewrite.encrypt(tmp_path / "plain", tmp_path / "vault", secret=server.resources / KEY)
    with server.running("--image", late, "--allow-simulated"):
        assert "a new certificate for 127.0.0.1" in server.notes
        assert Client(server).attest(image())[0] == 503
        late.symlink_to(image())
        assert attested(server).get(KEY) == (200, (server.resources / KEY).read_bytes())
        late.unlink()
        late.symlink_to(other_image())
        assert Client(server).attest(other_image())[0] == 401
    private = (server.key, server.resources / "default", server.resources / "default/model")
    assert [stat.S_IMODE(it.stat().st_mode) for it in private] == [0o600, 0o700, 0o700]
    certificate = server.ca.read_bytes()
    with server.running("--image", late, "--allow-simulated"):
        assert Client(server).attest(other_image())[0] == 200
    assert server.ca.read_bytes() == certificate


def test_in_the_background_it_listens_when_the_command_returns(tmp_path):
    server, pid_file = KeyServer(), tmp_path / "pid"
    command = (sys.executable, "-m", "sgxrewrite", *server.arguments(), "--image", image())
    with open(tmp_path / "notes", "w") as notes:
        subprocess.run((*command, "--background", pid_file), stderr=notes, cwd=ROOT, check=True)
    try:
        server.port = int((tmp_path / "notes").read_text().rpartition(":")[2])
        assert Client(server).auth()[0] == 200
    finally:
        os.kill(int(pid_file.read_text()), signal.SIGTERM)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--resources missing", "missing: cannot read it"),
        ("--listen 8443", "it is not HOST:PORT"),
        ("--listen 127.0.0.1:70000", "it is not HOST:PORT"),
        ("--listen 127.0.0.1:{port}", "cannot listen there"),
        ("--tls-key missing", "missing: cannot read it"),
        ("--tls-key {server.ca}", "not a certificate and its key"),
        ("--tls-key {server.resources}/a/b/c", "would be served as a resource"),
        ("--tls-cert new --tls-key new", "must not hold the key"),
        ("--tls-cert new --tls-key key --name 0.0.0.0", "give it with --name"),
        ("--tls-cert new --tls-key key --name https://a", "no host's name"),
        ("--tls-cert no/new --tls-key key", "no/new: cannot write it"),
        ("--image {server.ca}", "sgxrewrite build"),
        ("--collateral {server.ca}", "it is not collateral"),
        ("--log no/log", "no/log: cannot write it"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(server, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrong = options.format(server=server, port=server.port).split()
    start = (*server.arguments(), "--listen", "127.0.0.1:0", "--image", image())
    assert cause in error_line(invoke(*start, *wrong))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "any enclave can make a valid quote"),
        ("", "it names no resource"),
        ("[default/db]", "not valid TOML"),
        ("[default]", "any enclave can make a valid quote"),
        ("default = []", "it is no identity"),
        ('["default/*"]', "no resource, nor a folder"),
        ("[default]\nmin-version = 2", "unknown field `min-version`"),
        ('[default]\nmrenclave = "ab"', "mrenclave"),
    ],
)
def test_a_wrong_identity_is_refused_at_the_start(text, cause, tmp_path):
    (tmp_path / "who.toml").write_text(text or "")
    options = () if text is None else ("--identities", tmp_path / "who.toml")
    assert cause in error_line(invoke(*KeyServer().arguments(), *options))


def test_without_the_extra_it_says_what_to_install():
    script = "import sys; sys.modules['aiohttp'] = None; from sgxrewrite.cli import main; main()"
    outcome = run(sys.executable, "-c", script, *KeyServer().arguments(), cwd=ROOT)
    assert "sgxrewrite[keyserver]" in error_line(outcome)
