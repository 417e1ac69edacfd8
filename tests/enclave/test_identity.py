"""`verify` and `verify-quote` take one identity: signer, product, version and profile."""

import dataclasses
import functools
import json

import pytest

import sgxrewrite
from sgxrewrite.image.keys import load_key
from sgxrewrite.image.sigstruct import Sigstruct
from sgxrewrite.support import abi
from support import build_image, error_line, invoke, run_image, scratch_folder
from support.released import KEY, unpack

OPEN = """
application = { product_id = 7, version = 3 }
arguments = { fixed = ["/dev/attestation/quote_with_profile"] }
"""
LOCKED = f'profile = "locked"\n{OPEN}'
NOT_LOCKED = {
    "open": OPEN,
    "unmeasured": LOCKED + "code.insecure_unmeasured = true",
    "outside": LOCKED + "code.insecure_exec_outside = true",
}
STRICT = ("--product-id", "7", "--min-version", "3", "--profile", "locked")


def image_of(manifest, *options):
    return build_image("/bin/cat", *options, manifest=manifest)


@functools.cache
def quote_of(image, backend="sim"):
    path = scratch_folder() / "quote"
    path.write_bytes(run_image(image, backend=backend).succeeded().stdout)
    return path


def signer():
    return sgxrewrite.inspect(image_of(LOCKED)).mrsigner


@pytest.fixture(params=["verify", "verify-quote"])
def check(request):
    def run_check(image, *options):
        if request.param == "verify":
            return invoke("verify", image, *options)
        return invoke("verify-quote", quote_of(image), "--allow-simulated", *options)

    return run_check


def test_each_part_of_an_identity_is_a_gate(check):
    gate = functools.partial(check, image_of(LOCKED), "--mrsigner", signer())
    assert gate(*STRICT).succeeded().stderr == b""
    gate("--min-version", "2", "--profile", "open").succeeded()
    assert "product id is 7, not 0" in error_line(gate("--product-id", "0"))
    assert "version is 3, below 4" in error_line(gate("--min-version", "4"))
    assert gate("--min-version", "65536").status == 2


@pytest.mark.parametrize("name", NOT_LOCKED)
def test_what_lets_the_host_in_does_not_count_as_locked(check, name):
    gate = functools.partial(check, image_of(NOT_LOCKED[name]), "--mrsigner", signer())
    assert "does not count as locked" in error_line(gate(*STRICT))
    assert gate(*STRICT[:-1], "open").succeeded().stderr == b""


def test_a_learning_image_does_not_count_as_locked(check, tmp_path):
    learning = dataclasses.replace(sgxrewrite.parse_manifest(LOCKED), learning_log="/dev/null")
    sgxrewrite.build("/bin/cat", tmp_path / "image", manifest=learning)
    outcome = check(tmp_path / "image", "--mrsigner", signer(), *STRICT)
    assert "does not count as locked" in error_line(outcome)


def test_a_loose_identity_gets_a_warning(check):
    image = image_of(LOCKED)
    loose = check(image, "--mrsigner", signer(), "--product-id", "7", "--json").succeeded()
    assert b"any version, an open image; add --min-version, --profile" in loose.stderr
    assert len(json.loads(loose.stdout)["warnings"]) == 1
    exact = ("--mrenclave", sgxrewrite.inspect(image).mrenclave)
    assert check(image, *exact, "--mrsigner", signer()).succeeded().stderr == b""
    assert b"anyone can sign" in check(image, *exact, "--min-version", "1").succeeded().stderr


def test_a_debug_image_fails_any_gate():
    outcome = invoke("verify", image_of(LOCKED, "--debug"), "--profile", "locked")
    assert "debug enclave" in error_line(outcome)


@pytest.mark.parametrize("bad", [{"profile": "Locked"}, {"product_id": "7"}, {"min_version": -1}])
def test_the_api_refuses_what_is_no_identity(bad):
    with pytest.raises(sgxrewrite.SgxRewriteError, match=f"^{next(iter(bad))}: "):
        sgxrewrite.verify(image_of(LOCKED), **bad)


def require_locked(quote, **identity):
    identity = identity or {"mrsigner": signer()}
    return sgxrewrite.verify_quote(quote, profile="locked", allow_simulated=True, **identity)


@pytest.mark.parametrize("options", [(), ("--sgx1",)])
def test_the_proof_is_the_sigstruct_and_needs_no_kss(options, backend, tmp_path):
    image = image_of(LOCKED, *options)
    [sigstruct] = sgxrewrite.export(image, sigstruct=tmp_path / "sigstruct")
    quote, proof = quote_of(image, backend).read_bytes(), sigstruct.read_bytes()
    assert quote[436 + int.from_bytes(quote[432:436], "little") :] == proof
    # Intel's offsets: SWDEFINED, then ISVFAMILYID, the KSS attribute and ISVEXTPRODID.
    assert proof[40:44] == b"\1\0\0\0"
    assert not any((*proof[912:928], proof[928] & 0x80, *proof[1008:1024]))
    assert require_locked(quote).profile == "locked"


def test_nothing_follows_a_locked_images_plain_quote(backend):
    quote = quote_of(image_of(LOCKED.replace("quote_with_profile", "quote")), backend).read_bytes()
    assert len(quote) == 436 + int.from_bytes(quote[432:436], "little")
    with pytest.raises(sgxrewrite.SgxRewriteError, match=r"/quote_with_profile, or .* --image"):
        require_locked(quote)


def test_the_host_cannot_make_the_proof():
    quote = quote_of(image_of(OPEN)).read_bytes()
    real = Sigstruct.decode(quote_of(image_of(LOCKED)).read_bytes()[-abi.SIGSTRUCT.size :])
    mrenclave = bytes.fromhex(sgxrewrite.inspect(image_of(OPEN)).mrenclave)
    claim = dataclasses.replace(real.identity, mrenclave=mrenclave)
    for proof in (
        real,
        dataclasses.replace(real, identity=claim),
        Sigstruct.signed(claim, load_key(KEY)),
        Sigstruct.signed(dataclasses.replace(claim, locked=False), load_key()),
        Sigstruct(claim),
    ):
        with pytest.raises(sgxrewrite.SgxRewriteError, match="does not count as locked"):
            require_locked(quote + proof.encode())
    assert require_locked(quote + Sigstruct.signed(claim, load_key()).encode()).profile == "locked"


def test_with_the_image_the_measured_policy_decides(tmp_path):
    image = image_of(LOCKED)
    bare = quote_of(image).read_bytes()[: -abi.SIGSTRUCT.size]
    assert require_locked(bare, image=image).warnings == ()
    released = unpack(tmp_path)
    with pytest.raises(sgxrewrite.SgxRewriteError, match=r"sets code\.insecure_unmeasured"):
        require_locked(released / "quote.bin", image=released / "ledger.sgx")


def test_signing_later_keeps_the_proof(tmp_path):
    sgxrewrite.sign(image_of(LOCKED, "--unsigned"), tmp_path / "signed.sgx")
    assert require_locked(quote_of(tmp_path / "signed.sgx")).profile == "locked"


def test_the_profile_does_not_change_the_seal_key():
    manifests = (it.replace("quote_with_profile", "keys/_sgx_mrsigner") for it in (OPEN, LOCKED))
    one, other = (run_image(image_of(each)).succeeded().stdout for each in manifests)
    assert one == other and len(one) == 16
