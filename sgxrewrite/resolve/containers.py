"""Unpacks a container image: an OCI archive or layout, `docker save`, or a plain tar of a tree."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import IO, Any, NamedTuple, cast

from sgxrewrite.resolve.checked_tar import SAVE_AGAIN, ArchiveError, decompressed, open_tar
from sgxrewrite.resolve.tar_layers import apply_layer
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors

JSON_SIZE_LIMIT = 4 << 20
INDEX_DEPTH_LIMIT = 8
DIGEST = re.compile(r"(sha256|sha512):([0-9a-f]+)")
# How OCI, Docker, Podman and crane name a part after its digest.
DIGEST_IN_NAME = re.compile(
    r"(?:blobs/)?(sha256|sha512)[/:]([0-9a-f]+)|([0-9a-f]{64})\.(?:json|tar\.gz)"
)
# What reading JSON or a header of the wrong shape raises.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

Opener = Callable[[str], IO[bytes] | None]


class Parts(NamedTuple):
    """The names of an image's files in the archive."""

    config: str | None
    layers: list[str]


def unpack_root(source: str, folder: str) -> object:
    """Returns the config's part on how to run the image, unchecked; None if there is none."""
    remedy = "give --root an unpacked tree, or a sound OCI or `docker save` archive"
    with explain_os_errors(source, "unpack it", "check the archive, and the space in $TMPDIR"):
        try:
            if os.path.isdir(source):
                return _unpack_image(lambda name: _open_in_layout(source, name), folder)
            return _unpack_archive(source, folder)
        except ArchiveError as error:
            raise SgxRewriteError(source, error.cause, error.remedy or remedy) from error
        except tarfile.TarError as error:
            raise SgxRewriteError(source, "not a tar archive, or a damaged one", remedy) from error
        except MALFORMED as error:
            raise SgxRewriteError(source, "its description is malformed", remedy) from error


def _open_in_layout(layout: str, name: str) -> IO[bytes] | None:
    path = os.path.realpath(os.path.join(layout, name))
    inside = path.startswith(os.path.join(os.path.realpath(layout), ""))
    return open(path, "rb") if inside and os.path.isfile(path) else None


def _unpack_archive(source: str, folder: str) -> object:
    with (
        open(source, "rb") as file,
        decompressed(file, "it") as plain,
        open_tar(plain, "it") as archive,
    ):
        members = {posixpath.normpath(each.name): each for each in archive}

        def open_member(name: str) -> IO[bytes] | None:
            member = members.get(posixpath.normpath(name))
            return archive.extractfile(member) if member else None

        if "oci-layout" in members or _is_docker_manifest(open_member):
            return _unpack_image(open_member, folder)
        apply_layer(archive, folder)
        return None


def _is_docker_manifest(open_file: Opener) -> bool:
    file = open_file("manifest.json")
    return file is not None and b'"Layers"' in file.read(JSON_SIZE_LIMIT)


def _unpack_image(open_file: Opener, folder: str) -> object:
    if _is_docker_manifest(open_file):
        manifest = _only(_read_json(open_file, "manifest.json"))
        parts = Parts(manifest.get("Config"), manifest["Layers"])
    else:
        parts = _oci_parts(open_file)
    config = {} if parts.config is None else _read_json(open_file, parts.config)
    for name, digest in zip(parts.layers, _digests_of_layers(config, parts), strict=True):
        subject = f"its part {name}"
        with _open_checked(open_file, name) as file, decompressed(file, subject) as plain:
            if digest is not None:
                _check_digest(plain, name, *_split_digest(digest))
            is_whole = digest is not None or DIGEST_IN_NAME.fullmatch(name) is not None
            with open_tar(plain, subject, is_whole=is_whole) as layer:
                apply_layer(layer, folder)
    return config.get("config")


def _digests_of_layers(config: Any, parts: Parts) -> list[str | None]:
    """Those of their uncompressed bytes. An older `docker save` has them only in the config."""
    if "rootfs" not in config:
        return [None] * len(parts.layers)
    digests: list[str | None] = config["rootfs"]["diff_ids"]
    if len(digests) != len(parts.layers):
        cause = f"its config names {len(digests)} layers, and its manifest {len(parts.layers)}"
        raise ArchiveError(cause, SAVE_AGAIN)
    return digests


def _oci_parts(open_file: Opener) -> Parts:
    document = _read_json(open_file, "index.json")
    for _ in range(INDEX_DEPTH_LIMIT):
        if "manifests" not in document:
            break
        suitable = {_blob_name(each) for each in document["manifests"] if _is_for_us(each)}
        document = _read_json(open_file, _only(list(suitable)))
    config = _blob_name(document["config"]) if "config" in document else None
    return Parts(config, [_blob_name(layer) for layer in document["layers"]])


def _is_for_us(descriptor: Any) -> bool:
    platform = descriptor.get("platform", {})
    return (platform.get("os", "linux"), platform.get("architecture", "amd64")) == (
        "linux",
        "amd64",
    )


def _blob_name(descriptor: Any) -> str:
    return "/".join(("blobs", *_split_digest(descriptor["digest"])))


def _split_digest(digest: str) -> tuple[str, str]:
    if (found := DIGEST.fullmatch(digest)) is None:
        raise ArchiveError(f"its digest {digest} is neither SHA-256 nor SHA-512", SAVE_AGAIN)
    return found[1], found[2]


def _only(images: list[Any]) -> Any:
    if len(images) != 1:
        cause = f"it holds {len(images)} images for linux/amd64"
        raise ArchiveError(cause, "save exactly one such image")
    return images[0]


def _read_json(open_file: Opener, name: str) -> Any:
    with _open_checked(open_file, name) as file:
        return json.loads(file.read(JSON_SIZE_LIMIT))


@contextmanager
def _open_checked(open_file: Opener, name: str) -> Iterator[IO[bytes]]:
    """Open a part of the image, comparing it with its digest if it is named after one."""
    file = open_file(name)
    if file is None:
        raise ArchiveError(f"its part {name} is missing")
    with file:
        if named := DIGEST_IN_NAME.fullmatch(posixpath.normpath(name)):
            _check_digest(file, name, named[1] or "sha256", named[2] or named[3])
        yield file


def _check_digest(file: IO[bytes], name: str, algorithm: str, expected: str) -> None:
    if hashlib.file_digest(cast(BufferedIOBase, file), algorithm).hexdigest() != expected:
        raise ArchiveError(f"its part {name} does not match its digest", SAVE_AGAIN)
    file.seek(0)
