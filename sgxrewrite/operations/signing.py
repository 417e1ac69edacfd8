"""`sign`: signing apart from building, with a key or in the two steps of Intel's sgx_sign."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Iterator

from sgxrewrite.image.blobs import PIECE_SIZE
from sgxrewrite.image.key_guard import KeyGuard
from sgxrewrite.image.keys import default_key_path, load_key, load_public_key, read_small_file
from sgxrewrite.image.reader import Image, open_image
from sgxrewrite.image.sigstruct import KEY_SIZE, Sigstruct
from sgxrewrite.operations.inspection import DEBUG_WARNING, ImageInfo, describe
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.output import StrPath, refuse_to_overwrite, write_output

SIGN_REMEDY = "sign the bytes from `sign --gendata` with `openssl dgst -sha256 -sign key.pem`"


def sign(
    image: StrPath,
    output: StrPath | None = None,
    *,
    key: StrPath | None = None,
    passphrase: str | None = None,
) -> ImageInfo:
    """Sign an image, or sign it anew. Without `output` it is replaced. MRENCLAVE stays."""
    refuse_to_overwrite(output or image, [key or default_key_path()])
    with open_image(image) as opened:
        private_key = load_key(key, passphrase)
        _refuse_keys_in(opened, KeyGuard.for_signer(key, private_key))
        sigstruct = Sigstruct.signed(opened.sigstruct.identity, private_key)
        return _write_signed(opened, sigstruct, output or image)


def signing_material(image: StrPath) -> bytes:
    """The 256 bytes that an outside signer signs with RSASSA-PKCS1-v1_5 and SHA-256."""
    with open_image(image) as opened:
        return opened.sigstruct.identity.message()


def attach_signature(
    image: StrPath, output: StrPath | None = None, *, signature: StrPath, public_key: StrPath
) -> ImageInfo:
    """Put an outside signer's 384 big-endian bytes into an image, if they are right for it."""
    refuse_to_overwrite(output or image, [signature, public_key])
    modulus = load_public_key(public_key).public_numbers().n
    data = read_small_file(signature, SIGN_REMEDY)
    if len(data) != KEY_SIZE:
        raise SgxRewriteError(signature, f"it has {len(data)} bytes, not {KEY_SIZE}", SIGN_REMEDY)
    with open_image(image) as opened:
        sigstruct = Sigstruct(opened.sigstruct.identity, modulus, int.from_bytes(data))
        if not sigstruct.has_valid_signature():
            cause = "it is not this key's signature of this image"
            raise SgxRewriteError(signature, cause, SIGN_REMEDY)
        _refuse_keys_in(opened, KeyGuard.for_outside_signer(public_key, modulus))
        return _write_signed(opened, sigstruct, output or image)


def _refuse_keys_in(image: Image, guard: KeyGuard) -> None:
    """Whoever built the image may not have known which key would sign it."""
    guard.check(f"the manifest in {image.path}", image.policy)
    paths = {entry.content: path for path, entry in image.entries.items() if entry.content}
    for blob, path in paths.items():
        with tempfile.SpooledTemporaryFile(16 * PIECE_SIZE) as file:
            for piece in image.blob_pieces(blob, path):
                file.write(piece)
            guard.check_file(f"{path} in {image.path}", file)


def _write_signed(image: Image, sigstruct: Sigstruct, output: StrPath) -> ImageInfo:
    info = describe(image)
    if image.store and image.store_folder(output) != image.store_folder(image.path):
        cause = "a thin image works only beside its store"
        raise SgxRewriteError(output, cause, "choose an output in the same folder")
    write_output(output, _with_sigstruct(image, sigstruct), 0o777)
    warnings = (DEBUG_WARNING,) if info.debug else ()
    return dataclasses.replace(
        info, image=os.fspath(output), mrsigner=sigstruct.mrsigner, warnings=warnings
    )


def _with_sigstruct(image: Image, sigstruct: Sigstruct) -> Iterator[bytes]:
    start, _ = abi.EXTENT.unpack(image.trailer.sigstruct)
    end = start + abi.SIGSTRUCT.size
    rest = image.pieces(end, image.size - abi.UNDIGESTED_SIZE - end)
    digest = hashlib.sha256()
    for part in (image.pieces(0, start), [sigstruct.encode()], rest):
        for piece in part:
            digest.update(piece)
            yield piece
    flags = image.trailer.flags | abi.IMAGE_SIGNED
    trailer = image.trailer._replace(digest=digest.digest(), flags=flags)
    yield abi.TRAILER.pack(*trailer)[-abi.UNDIGESTED_SIZE :]
