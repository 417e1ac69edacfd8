"""The runtime's cryptography at each processor level: published answers, and a second library."""

import ctypes
import hashlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyaegis import Aegis128L

from support.harness import CRYPTO, build_harness

from_hex = bytes.fromhex


class CipherContext(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_char_p),
        ("nonce", ctypes.c_char_p),
        ("associated", ctypes.c_char_p),
        ("associated_size", ctypes.c_size_t),
    )


def cipher_context(key, nonce, associated):
    return ctypes.byref(CipherContext(key, nonce, associated or None, len(associated)))


@pytest.fixture(scope="module", params=["plain", "avx", "sha"])
def call(request):
    library = ctypes.CDLL(build_harness("crypto.c", *CRYPTO, link_flags=("-shared",)))

    def call(name, *arguments):
        find = library[f"address_of_{name}"]
        find.restype = ctypes.CFUNCTYPE(ctypes.c_bool)
        function = find()
        function.argtypes = None
        return function(*(ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments))

    # Where the processor lacks a level, the runtime too uses the one below.
    flags = Path("/proc/cpuinfo").read_text().split()
    has_sha = request.param == "sha" and "sha_ni" in flags and "avx2" in flags
    call("crypto_start", request.param != "plain" and "avx" in flags, has_sha)
    return call


def output(size):
    return ctypes.create_string_buffer(size)


def test_sha256_gives_the_answer_of_fips_180(call):
    call("sha256", digest := output(32), b"abc", 3)
    assert digest.raw.hex() == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


def test_sha256_agrees_at_every_padding(call):
    for size in [*range(130), 4096]:
        data = bytes(index * 7 % 256 for index in range(size))
        call("sha256", digest := output(32), data or None, size)
        assert digest.raw == hashlib.sha256(data).digest()


def test_aegis_gives_the_answer_of_its_specification(call):
    context = cipher_context(from_hex("1001").ljust(16, b"\0"), from_hex("100002") + bytes(9), b"")
    call("aead_encrypt", context, text := output(16), bytes(16), 16, tag := output(16))
    assert text.raw.hex() == "c1c0e58bd913006feba00f4b3cc3594e"
    assert tag.raw.hex() == "abe0ece80c24868a226a35d16bdae37a"


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.integers(0, 5000), st.binary(max_size=70))
def test_aegis_works_in_place_and_refuses_a_changed_bit(call, random, size, associated):
    key, nonce, plaintext = random.randbytes(16), random.randbytes(12), random.randbytes(size)
    context = cipher_context(key, nonce, associated)
    text = ctypes.create_string_buffer(plaintext, size)
    call("aead_encrypt", context, text, text, size, tag := output(16))
    sealed = text.raw + tag.raw
    assert sealed == Aegis128L(tag_size=16).encrypt(key, nonce + bytes(4), plaintext, associated)
    assert call("aead_decrypt", context, text, text, size, tag)
    assert text.raw == plaintext

    changed = (int.from_bytes(sealed) ^ 1 << random.randrange(8 * len(sealed))).to_bytes(size + 16)
    assert not call("aead_decrypt", context, text, changed[:size], size, changed[size:])
    assert text.raw == bytes(size)


def test_cmac_gives_the_answers_of_rfc_4493(call):
    key = from_hex("2b7e151628aed2a6abf7158809cf4f3c")
    for message, expected in (
        ("", "bb1d6929e95937287fa37d129b756746"),
        ("6bc1bee22e409f96e93d7e117393172a", "070a16b46b4d4144f79bdd9dd04a287c"),
    ):
        call("aes_cmac", tag := output(16), key, from_hex(message), len(message) // 2)
        assert tag.raw.hex() == expected


def test_x25519_gives_the_answers_of_rfc_7748(call):
    secret = from_hex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")
    peer = from_hex("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f")
    call("x25519_public_key", public := output(32), secret)
    assert public.raw.hex() == "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"
    assert call("x25519_shared_secret", shared := output(32), secret, peer)
    assert shared.raw.hex() == "4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742"
    assert not call("x25519_shared_secret", shared, secret, bytes(32))


def test_key_derivation_gives_the_answer_of_rfc_5869(call):
    call("derive_key", key := output(42), 42, b"\x0b" * 22, 22, b"", None, 0)
    assert key.raw.hex() == (
        "8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d9d201395faa4b61a96c8"
    )


def test_comparison_sees_every_byte(call):
    assert call("secrets_equal", bytes(64), bytes(64), 64)
    for index in range(64):
        assert not call("secrets_equal", bytes(64), bytes(index) + b"\1" + bytes(63 - index), 64)
