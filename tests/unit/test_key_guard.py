"""No route takes the signing key into an image, in any of its usual forms. Other keys may go in."""

import base64
import bz2
import gzip
import io
import json
import lzma
import os
import random
import shutil
import tarfile
import zipfile

import pytest
from cryptography.hazmat.primitives import serialization

import sgxrewrite
from sgxrewrite import Manifest, SgxRewriteError
from sgxrewrite.image.blobs import PIECE_SIZE
from sgxrewrite.image.key_guard import PART_SIZE, KeyGuard
from sgxrewrite.image.keys import default_key_path, load_key, new_key_pem
from sgxrewrite.operations.batching import memory
from support import error_line, invoke, run, scratch_folder
from support.containers import zstd_of

PROGRAM = "/usr/bin/true"
REFUSAL = "it holds the signing key"


def saved(content):
    path = scratch_folder() / "file"
    path.write_bytes(content)
    return path


@pytest.fixture(scope="module")
def key():
    return saved(new_key_pem())


@pytest.fixture(scope="module")
def guard(key):
    return KeyGuard.for_signer(key, load_key(key))


def openssl(*arguments):
    return run("openssl", *arguments).succeeded().stdout


def tar_of(content):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo("member")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zip_of(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("member", content)
    return buffer.getvalue()


def der(key):
    return openssl("pkey", "-in", key, "-outform", "DER")


def jwk(key):
    number = load_key(key).private_numbers().d.to_bytes(384)
    return json.dumps({"kty": "RSA", "d": base64.urlsafe_b64encode(number).decode()}).encode()


def openssh(key):
    form = serialization.PrivateFormat.OpenSSH
    return load_key(key).private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    )


FORMS = {
    "DER": der,
    "PKCS #1": lambda key: openssl("rsa", "-in", key, "-traditional"),
    "Microsoft's blob": lambda key: openssl("rsa", "-in", key, "-outform", "MSBLOB"),
    "openssl's listing": lambda key: openssl("rsa", "-in", key, "-text", "-noout"),
    "OpenSSH": openssh,
    "JWK": jwk,
    "a C array": lambda key: ", ".join(f"0x{each:02X}" for each in der(key)).encode(),
    "a C string": lambda key: "".join(f"\\x{each:02x}" for each in der(key)).encode(),
    "one line of base64": lambda key: base64.b64encode(b"?" + der(key)),
}
WRAPPINGS = {
    "as it is": lambda pem: pem,
    "CRLF": lambda pem: pem.replace(b"\n", b"\r\n"),
    "UTF-16": lambda pem: pem.decode().encode("utf-16"),
    "YAML": lambda pem: b"key: |\n    " + pem.replace(b"\n", b"\n    "),
    "JSON": lambda pem: json.dumps({"key": pem.decode()}).encode(),
    "base64": base64.encodebytes,
    "within a binary file": lambda pem: random.Random(0).randbytes(99_999) + pem + bytes(99),
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd_of,
    "zip": zip_of,
    "a zip in a tar.gz": lambda pem: gzip.compress(tar_of(zip_of(pem))),
    "a gzip that is cut short": lambda pem: gzip.compress(pem)[:-6],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_key_is_known_in_another_form(form, key, guard):
    with pytest.raises(SgxRewriteError, match=REFUSAL):
        guard.check("file", FORMS[form](key))


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_the_key_is_found_within_a_file_and_its_public_half_is_not(wrapping, key, guard):
    guard.check("file", WRAPPINGS[wrapping](openssl("rsa", "-in", key, "-pubout")))
    with pytest.raises(SgxRewriteError, match=REFUSAL):
        guard.check("file", WRAPPINGS[wrapping](key.read_bytes()))


def test_the_key_is_found_across_the_pieces_that_are_read(key, guard):
    secret = load_key(key).private_numbers().p.to_bytes(192)
    for before in range(150, 190, 8):
        with pytest.raises(SgxRewriteError, match=REFUSAL):
            guard.check("file", os.fspath(saved(bytes(512 + PIECE_SIZE - before) + secret)))


def test_text_is_found_across_the_parts_that_are_sampled(key, guard):
    text = jwk(key)
    for before in range(0, len(text), 8):
        with pytest.raises(SgxRewriteError, match=REFUSAL):
            guard.check("file", bytes(2 * PART_SIZE - before) + text + bytes(PART_SIZE))


def test_a_key_with_a_passphrase_is_known_locked_and_unlocked(key):
    locked = saved(openssl("pkey", "-in", key, "-aes128", "-passout", "pass:word"))
    guard = KeyGuard.for_signer(locked, load_key(locked, "word"))
    for content in (locked.read_bytes(), key.read_bytes()):
        with pytest.raises(SgxRewriteError, match=REFUSAL):
            guard.check("file", content)


def test_a_damaged_archive_is_only_data(guard):
    generator = random.Random(0)
    for wrap in (gzip.compress, bz2.compress, lzma.compress, zip_of, tar_of):
        for _ in range(30):
            data = bytearray(wrap(zip_of(b"text" * 99)))
            data[generator.randrange(min(len(data), 700))] ^= 0xFF
            guard.check("file", bytes(data))


@pytest.mark.parametrize("signer", ["--key", "the default key"])
@pytest.mark.parametrize("placing", [os.symlink, os.link, shutil.copy])
def test_no_route_takes_the_key_into_an_image(signer, placing, key, tmp_path):
    load_key()
    options, secret = (["--key", key], key) if signer == "--key" else ([], default_key_path())
    (data := scratch_folder() / "data").mkdir()
    placing(secret, data / "notes")
    (tmp_path / "app.toml").write_text(f'files.trusted = ["{data}/"]')
    for route in (
        ["--include", data],
        ["--include", data / "notes"],
        ["--manifest", tmp_path / "app.toml"],
    ):
        line = error_line(invoke("build", PROGRAM, "-o", tmp_path / "app.sgx", *options, *route))
        assert f"{REFUSAL} {secret}" in line
        assert os.listdir(tmp_path) == ["app.toml"]


@pytest.mark.parametrize("as_archive", [False, True])
def test_a_root_cannot_bring_the_key(as_archive, key, tmp_path):
    (root := tmp_path / "root").mkdir()
    shutil.copy("/usr/bin/busybox", root)
    shutil.copy(key, root / "notes")
    root = shutil.make_archive(root, "gztar", root) if as_archive else root
    with pytest.raises(SgxRewriteError, match=f"^/notes: {REFUSAL}"):
        sgxrewrite.build("/busybox", tmp_path / "app.sgx", root=root, include=["/"], key=key)


def test_neither_the_program_nor_the_manifest_can_hold_the_key(key, tmp_path):
    shutil.copy(PROGRAM, program := tmp_path / "program")
    program.write_bytes(program.read_bytes() + der(key))
    with pytest.raises(SgxRewriteError, match=REFUSAL):
        sgxrewrite.build(program, tmp_path / "app.sgx", key=key)
    manifest = Manifest(fixed_environment={"KEY": key.read_text()})
    with pytest.raises(SgxRewriteError, match=f"the manifest: {REFUSAL}"):
        sgxrewrite.build(PROGRAM, tmp_path / "app.sgx", key=key, manifest=manifest)


def test_the_default_key_is_guarded_even_when_it_does_not_sign(key, tmp_path):
    load_key()
    copy = saved(der(default_key_path()))
    for options in ({"key": key}, {"unsigned": True}):
        with pytest.raises(SgxRewriteError, match=REFUSAL):
            sgxrewrite.build(PROGRAM, tmp_path / "app.sgx", include=[copy], **options)


def test_other_keys_go_in_and_the_keys_own_file_stays_out(key, tmp_path):
    (data := tmp_path / "data").mkdir()
    shutil.copy(key, data / "key.pem")
    (data / "test.pem").write_bytes(new_key_pem())
    info = sgxrewrite.build(PROGRAM, tmp_path / "app.sgx", include=[data], key=data / "key.pem")
    assert [it.path for it in info.files if it.path.endswith(".pem")] == [str(data / "test.pem")]


@pytest.mark.parametrize("separate", [False, True])
def test_a_batch_does_not_store_the_key(separate, key, tmp_path):
    options = {"include": [saved(der(key))], "separate": separate, "key": key}
    [item] = sgxrewrite.batch([PROGRAM], tmp_path, **options).programs
    assert item.status == "failed" and REFUSAL in item.reason
    assert not any(der(key) in it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())


def test_what_an_earlier_batch_stored_is_checked_for_a_new_key(key, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "SETTLING_TIME_NS", 0)
    include = [saved(der(key))]
    assert sgxrewrite.batch([PROGRAM], tmp_path, include=include).programs[0].status == "built"
    [item] = sgxrewrite.batch([PROGRAM], tmp_path, include=include, key=key).programs
    assert REFUSAL in item.reason


@pytest.mark.parametrize("thin", [False, True])
def test_an_image_is_not_signed_later_with_a_key_that_it_holds(thin, key, tmp_path):
    image, options = tmp_path / "true.sgx", {"include": [saved(key.read_bytes())], "unsigned": True}
    if thin:
        sgxrewrite.batch([PROGRAM], tmp_path, **options)
    else:
        sgxrewrite.build(PROGRAM, image, **options)
    before = image.read_bytes()
    assert REFUSAL in error_line(invoke("sign", image, "--key", key))
    assert REFUSAL in error_line(invoke("sign", image, *outside_signature(image, key)))
    assert image.read_bytes() == before


def outside_signature(image, key):
    signature = openssl("dgst", "-sha256", "-sign", key, saved(sgxrewrite.signing_material(image)))
    public = openssl("rsa", "-in", key, "-pubout")
    return "--signature", saved(signature), "--public-key", saved(public)


def test_the_signers_certificate_may_be_in_an_image(key, tmp_path):
    certificate = saved(openssl("req", "-x509", "-key", key, "-subj", "/CN=signer"))
    sgxrewrite.build(PROGRAM, image := tmp_path / "app.sgx", include=[certificate], key=key)
    invoke("sign", image, *outside_signature(image, key)).succeeded()
