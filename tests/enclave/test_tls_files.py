"""[tls]: the key and the certificate, as servers and clients that know nothing of SGX use them."""

import hashlib
import socket
import subprocess
import time

import cbor2
from cryptography import x509
from cryptography.hazmat.primitives import serialization

import sgxrewrite
from support import build_image, run, run_image, scratch_folder
from support.broker import REPORT_DATA, Broker

BUSYBOX = "/bin/busybox"
TAGGED_EVIDENCE = "2.23.133.5.4.9"
GRAMINE_QUOTE = "0.6.9.42.840.113741.1337.6"
SIGSTRUCT = "1.2.840.113556.1.8000.2554.36383.41518.59816.60646.54193.3087000.7172737"
CURL_NO_SERVER, CURL_NO_CA = 7, 77
GO_SERVER = """package main

import ("io"; "net/http"; "os")

func main() {
    http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
        io.WriteString(w, os.Getenv("GREETING"))
    })
    panic(http.ListenAndServeTLS(os.Args[1], os.Args[2], "/run/app/key", nil))
}
"""


def manifest_for(certificate="/run/app/certificate", more="", files=""):
    return f"""
        profile = "locked"
        arguments.allowed = true
        {more}
        [files]
        temporary = ["/run/app/"]
        {files}
        [tls]
        key = "/run/app/key"
        certificate = "{certificate}"
        names = ["localhost", "*.example.com", "127.0.0.1", "::1"]
    """


def made_by(image, **options):
    files = run_image(image, "cat", "/run/app/key", "/run/app/certificate", **options).succeeded()
    key = serialization.load_pem_private_key(files.stdout, None)
    return key, x509.load_pem_x509_certificate(files.stdout)


def test_the_certificate_vouches_for_the_key_in_both_forms(backend):
    image = build_image(BUSYBOX, manifest=manifest_for())
    key, certificate = made_by(image, backend=backend)
    certificate.verify_directly_issued_by(certificate)
    assert key.public_key() == certificate.public_key()
    assert not any(each.critical for each in certificate.extensions)
    values = {each.oid.dotted_string: each.value for each in certificate.extensions}
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    key_hash = hashlib.sha256(key.public_key().public_bytes(*form)).digest()

    evidence = cbor2.loads(values[TAGGED_EVIDENCE].value)
    quote, claims = evidence.value
    assert evidence.tag == 60000
    assert cbor2.loads(claims) == {"pubkey-hash": cbor2.dumps([1, key_hash])}
    assert quote[REPORT_DATA] == hashlib.sha256(claims).digest() + bytes(32)
    legacy_quote = values[GRAMINE_QUOTE].value
    assert legacy_quote[REPORT_DATA] == key_hash + bytes(32)
    for each in (quote, legacy_quote):
        assert len(each) == 436 + int.from_bytes(each[432:436], "little")
        assert each[112:144].hex() == sgxrewrite.inspect(image).mrenclave
    assert values[SIGSTRUCT].value[960:992] == quote[112:144]

    names = {str(each.value) for each in values["2.5.29.17"]}
    assert names == {"localhost", "*.example.com", "127.0.0.1", "::1"}


def test_each_run_has_a_key_and_a_name_of_its_own():
    image = build_image(BUSYBOX, manifest=manifest_for())
    (_, first), (_, second) = made_by(image), made_by(image)
    assert first.public_key() != second.public_key() and first.subject != second.subject


def test_one_file_may_hold_both_and_the_name_is_localhost_by_default():
    manifest = manifest_for("/run/app/key").partition("names =")[0]
    script = "stat -c %a /run/app/key; cat /run/app/key"
    both = run_image(build_image(BUSYBOX, manifest=manifest), "sh", "-c", script).succeeded().stdout
    certificate = x509.load_pem_x509_certificate(both)
    assert serialization.load_pem_private_key(both, None).public_key() == certificate.public_key()
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert both.startswith(b"600\n") and list(names) == [x509.DNSName("localhost")]


def test_a_link_that_an_earlier_run_left_does_not_lead_a_file_outside(tmp_path):
    stored, outside = tmp_path / "stored", tmp_path / "outside"
    stored.mkdir()
    files = f'encrypted = ["{stored}/"]\nallowed = ["{outside}"]'
    image = build_image(BUSYBOX, manifest=manifest_for(stored / "pem", files=files))
    run_image(image, "ln", "-sf", outside, stored / "pem").succeeded()
    assert b"CERTIFICATE" in run_image(image, "cat", stored / "pem").succeeded().stdout
    assert not outside.exists() and b"CERTIFICATE" not in (stored / "pem").read_bytes()


def test_a_directory_that_the_host_lacks(tmp_path):
    manifest = manifest_for(f"{tmp_path}/a/b/c", files=f'allowed = ["{tmp_path}/a/b/c"]')
    outcome = run_image(build_image(BUSYBOX, manifest=manifest), "echo", "started")
    assert (outcome.status, outcome.stdout) == (125, b"")
    assert f"cannot write {tmp_path}/a/b/c (ENOENT)".encode() in outcome.stderr


def test_curl_gets_a_brokers_secret_from_a_go_server(tmp_path):
    folder, published = scratch_folder(), tmp_path / "certificate"
    (folder / "main.go").write_text(GO_SERVER)
    command = ("go", "build", "-ldflags=-s -w", "-o", "main", "main.go")
    run(*command, cwd=folder, env={"CGO_ENABLED": "0"}, timeout=500).succeeded()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with Broker({"default/a/b": b"hello"}) as broker:
        more = f"""
            network.listen = ["127.0.0.1:*"]
            secrets.server = "{broker.url}"
            secrets.ca = "{broker.ca_file}"
            secrets.environment.GREETING = "default/a/b"
        """
        manifest = manifest_for(published, more, f'allowed = ["{published}"]\nabsent = ["/"]')
        command = (build_image(folder / "main", manifest=manifest), address, published)
        curl = ("curl", "-sS", "--noproxy", "*", "--cacert", published, f"https://{address}")
        with subprocess.Popen(command, env={"SGXREWRITE_BACKEND": "sim"}) as server:
            try:
                while (fetched := run(*curl)).status in (CURL_NO_SERVER, CURL_NO_CA):
                    assert server.poll() is None
                    time.sleep(0.05)
            finally:
                server.kill()
    assert fetched.succeeded().stdout == b"hello"
