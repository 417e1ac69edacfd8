"""The audited server gives the pictures that the native filter makes."""

import ctypes
import itertools

import pytest

from support.manual import follow_example

pytestmark = pytest.mark.corpus

HEADER = b"P5\n128 128\n255\n"


def roughness(pixels):
    return sum(abs(one - other) for one, other in itertools.pairwise(pixels))


def test_the_example(tmp_path):
    follow_example("image-server", tmp_path)
    noisy = (tmp_path / "noisy.pgm").read_bytes().removeprefix(HEADER)
    denoise, side = ctypes.CDLL(tmp_path / "libdenoise.so").denoise, ctypes.c_size_t(128)
    clean = ctypes.create_string_buffer(len(noisy))
    for strength in (10, 20):
        denoise(noisy, clean, side, side, strength)
        assert (tmp_path / f"clean-{strength}.pgm").read_bytes() == HEADER + clean.raw
    assert roughness(clean.raw) < roughness(noisy) / 2
