"""[secrets] and [tls] when building: what is refused, what is measured, and what is shown."""

import dataclasses
import json
import os

import pytest
from cryptography.hazmat.primitives import serialization

import sgxrewrite
from sgxrewrite import SgxRewriteError, parse_manifest
from sgxrewrite.image import writer
from sgxrewrite.manifest.starter_values import parse_server
from sgxrewrite.manifest.writer import manifest_text
from sgxrewrite.operations import starter
from sgxrewrite.support.abi import STARTER_PATH
from sgxrewrite.support.native_parts import read_native
from support import build_image, compile_text, error_line, invoke
from support.broker import AUTHORITY, issue
from support.keyserver import KEY_FORM, PEM

CA, CA_KEY = issue("owner", AUTHORITY)
CA_PEM = CA.public_bytes(PEM).decode()
MANIFEST = """profile = "locked"
[files]
encrypted = [{ path = "/srv/model/", key = "model" }, { path = "/srv/late/", key = "late" }]
temporary = ["/run/app/"]
allowed = ["/run/app/public/", "/var/log/"]
[secrets]
server = "https://keys.example.com:8443"
ca = "ca.pem"
keys = { model = "default/model/key" }
environment = { DB_PASSWORD = "default/db/password" }
files = { "/run/app/a=token" = "default/api/token" }
[tls]
key = "/run/app/tls.key"
certificate = "/run/app/tls.crt"
names = ["localhost"]
"""
NOT_PROTECTED = "is not in an encrypted or temporary directory"
NOT_TEMPORARY = "is not in a temporary directory"


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("/run/app/a=token", "/etc/token", 11, f'{NOT_PROTECTED}; add "/etc/" to files.temporary'),
        ("/run/app/a=token", "/run/app/public/token", 11, f"{NOT_PROTECTED}; move it"),
        ("/run/app/a=token", "/run/application", 11, NOT_PROTECTED),
        ("/run/app/a=token", "/run/app", 11, NOT_PROTECTED),
        ("/run/app/a=token", "/run/app/", 11, "is a directory"),
        ("/run/app/a=token", "/srv/late/token", 11, 'needs the key "late" before'),
        ("/run/app/a=token", "/run/app/tls.key", 13, "is also in secrets.files"),
        ("/run/app/tls.key", "/var/log/tls.key", 13, NOT_TEMPORARY),
        ("/run/app/tls.key", "/srv/model/tls.key", 13, "other images could read"),
        ("/run/app/tls.crt", "/etc/tls.crt", 14, NOT_PROTECTED),
        ('"locked"', '"open"', 10, 'the host could also set "DB_PASSWORD"; set environment.'),
        ("[files]", 'environment.allowed = ["DB_*"]\n[files]', 11, "the host could also set"),
        ("[files]", 'environment.fixed.DB_PASSWORD = ""\n[files]', 11, "also in environment.fixed"),
        ("{ model =", "{ modle =", 9, 'no encrypted directory has the key "modle"'),
        ("{ model =", "{ signer =", 9, "the processor makes the key"),
        ("default/db/password", "hunter2", 10, "a value is not the name of a resource"),
        ("default/db/password", "default/../password", 10, "not the name of a resource"),
        ("https://", "http://", 7, "does not start with https://"),
        ("https://", "https://user@", 7, "is not a host"),
        (":8443", ":8443/a b", 7, "is not a host"),
        (":8443", ":84430", 7, "malformed address or port"),
        ('ca = "ca.pem"', "", 6, "secrets: it has no ca"),
        ('server = "', '# server = "', 6, "secrets: it has no server"),
        ('key = "/run/app/tls.key"', "", 12, "tls: it has no key"),
        ("localhost", "localhost:443", 15, "is not a host's name or address"),
    ],
)
def test_a_fault_names_its_line_and_its_remedy(old, new, line, message):
    with pytest.raises(SgxRewriteError) as caught:
        parse_manifest(MANIFEST.replace(old, new))
    assert caught.value.subject == f"manifest:{line}"
    assert message in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize("old", ["/run/app/a=token", "/run/app/tls.key", "/run/app/tls.crt"])
@pytest.mark.parametrize("new", ["/etc/hosts", "/etc/resolv.conf", "/dev/stdout", "/proc/1/fd/1"])
def test_no_rule_makes_a_file_of_the_system_a_place_to_write(old, new):
    covering = f'temporary = ["{os.path.dirname(new)}/", '
    with pytest.raises(SgxRewriteError, match="is a file of the system"):
        parse_manifest(MANIFEST.replace("temporary = [", covering).replace(old, new))


@pytest.mark.parametrize(
    ("url", "server"),
    [
        ("HTTPS://Keys.Example.com./", ("keys.example.com", 443, "keys.example.com:443", "")),
        ("https://[::1]:8443/a/kbs/v0/", ("::1", 8443, "[::1]:8443", "/a")),
    ],
)
def test_a_server_as_people_write_it(url, server):
    assert parse_server(url) == server


def test_the_manifest_can_be_written_and_read_again():
    manifest = parse_manifest(MANIFEST.replace("default/api", "kbs:///default/api"))
    assert parse_manifest(manifest_text(manifest, {})) == manifest == parse_manifest(MANIFEST)


@pytest.fixture(scope="module")
def program():
    return compile_text("void _start(void) {}", "-static", "-nostdlib")


@pytest.fixture
def build(program, tmp_path):
    def build(ca=None, manifest=MANIFEST, **options):
        (tmp_path / "ca.pem").write_bytes(CA_PEM.encode() if ca is None else ca)
        (tmp_path / "app.toml").write_text(manifest)
        options = {"manifest": tmp_path / "app.toml", **options}
        return sgxrewrite.build(program, tmp_path / "app.sgx", **options)

    return build


def test_the_ca_is_measured_however_it_was_saved(build):
    forms = [
        CA_PEM.replace("\n", "\r\n").encode("utf-8-sig"),
        CA_PEM.encode("utf-16"),
        CA.public_bytes(serialization.Encoding.DER),
        b"subject=owner\n" + CA_KEY.private_bytes(*KEY_FORM) + 2 * CA_PEM.encode(),
    ]
    clean = build()
    assert clean.policy["secrets"]["ca"] == CA_PEM
    assert {build(each).mrenclave for each in forms} == {clean.mrenclave}
    inline = MANIFEST.replace('"ca.pem"', f'"""\n{CA_PEM}"""')
    assert build(b"", inline).mrenclave == clean.mrenclave
    assert build(issue("owner", AUTHORITY)[0].public_bytes(PEM)).mrenclave != clean.mrenclave


@pytest.mark.parametrize("old", ["keys.example", "8443", "api/", "DB_", "tls.crt", "localhost"])
def test_each_setting_is_measured(build, old):
    assert build(manifest=MANIFEST.replace(old, f"1{old}")).mrenclave != build().mrenclave


@pytest.mark.parametrize(
    ("ca", "cause"),
    [
        (b"", "holds no certificate"),
        (CA_KEY.private_bytes(*KEY_FORM), "holds no certificate"),
        (CA_PEM.replace("MI", "M", 1).encode(), "or a damaged one"),
        (CA_PEM.encode() + issue("owner", AUTHORITY)[0].public_bytes(PEM), "the same subject"),
        (bytes(2 << 20), "larger than 1 MiB"),
    ],
    ids=["empty", "key", "damaged", "namesakes", "large"],
)
def test_a_ca_that_will_not_do(build, ca, cause):
    with pytest.raises(SgxRewriteError, match=cause):
        build(ca)


def test_the_ca_is_an_input_of_the_build(build, tmp_path):
    build(depfile=tmp_path / "app.d")
    assert f"{tmp_path}/ca.pem" in (tmp_path / "app.d").read_text()
    with pytest.raises(SgxRewriteError, match="read the CA"):
        build(manifest=MANIFEST.replace("ca.pem", "missing.pem"))


def test_a_link_of_the_image_cannot_lead_a_secret_outside(build, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/logs").symlink_to("/var/log")
    rules = f'trusted = ["{tmp_path}/tree/"]\ntemporary = ["{tmp_path}/tree/logs/private/", '
    manifest = MANIFEST.replace("temporary = [", rules)
    manifest = manifest.replace('"/var/log/"', '"/var/log/private/open/"')
    with pytest.raises(SgxRewriteError, match=NOT_PROTECTED):
        build(manifest=manifest.replace("/run/app/a=", f"{tmp_path}/tree/logs/private/open/"))


def test_a_manifest_made_in_python_is_checked_too(program, tmp_path):
    manifest = dataclasses.replace(parse_manifest(MANIFEST), secrets_ca=CA_PEM, tls_key="/key")
    with pytest.raises(SgxRewriteError, match=NOT_TEMPORARY):
        sgxrewrite.build(program, tmp_path / "app.sgx", manifest=manifest)


def test_only_an_image_that_uses_the_starter_has_it(build, program):
    sample = read_native("starter")[-100_000:][:1000]
    info = build()
    assert STARTER_PATH in {file.path for file in info.files}
    with open(info.image, "rb") as image:
        assert sample in image.read()
    for manifest in (None, MANIFEST.partition("[secrets]")[0]):
        image = build_image(program, manifest=manifest)
        assert sample not in image.read_bytes()
        assert STARTER_PATH not in {file.path for file in sgxrewrite.inspect(image).files}


def test_inspect_verify_and_the_bill_of_materials(build, tmp_path):
    image = build().image
    shown = invoke("inspect", image).succeeded().stdout.decode()
    assert 'secrets.server = "https://keys.example.com:8443"' in shown
    assert f"{STARTER_PATH}  (does [secrets] and [tls])" in shown and "the key broker:" in shown
    assert sgxrewrite.verify(image, profile="locked").warnings == ()
    sgxrewrite.export(image, sbom=tmp_path / "sbom")
    parts = json.loads((tmp_path / "sbom").read_text())["components"]
    assert [it["name"] for it in parts if "starter" in it["name"]] == ["sgxrewrite-starter"]


def test_verify_refuses_another_starter(build, program, monkeypatch):
    monkeypatch.setattr(starter, "read_native", lambda _: program.read_bytes())
    assert "its starter is not the one" in error_line(invoke("verify", build().image))


@pytest.mark.parametrize(
    "claim",
    [
        {"secrets_ca": f"Issued by someone else\n{CA_PEM}"},
        {"secrets_server": "https://trusted.example.com@keys.example.com:8443"},
        {"secrets_server": "https://other.example.com:8443"},
        {"secrets_server": None},
        {"tls_names": ["other"]},
    ],
)
def test_an_image_cannot_state_other_settings_than_it_has(build, claim, monkeypatch):
    stated = writer.state_policy
    monkeypatch.setattr(writer, "state_policy", lambda manifest: stated(manifest) | claim)
    with pytest.raises(SgxRewriteError, match="the image is damaged"):
        build()


def test_a_learning_image_asks_no_broker(program, tmp_path):
    manifest = dataclasses.replace(parse_manifest(MANIFEST), learning_log=os.devnull)
    policy = sgxrewrite.build(program, tmp_path / "app.sgx", manifest=manifest).policy
    assert not any(policy["secrets"].values()) and policy["tls"]["key"]
