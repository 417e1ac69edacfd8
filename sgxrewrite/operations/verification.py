"""`verify`: recompute everything that an image claims."""

from __future__ import annotations

import dataclasses
import re

from sgxrewrite.elf.start_plan import start_plan
from sgxrewrite.image.blobs import Blob, HashTree
from sgxrewrite.image.coverage import check_coverage
from sgxrewrite.image.reader import Image, damaged, open_image
from sgxrewrite.image.releases import Release, releases_with
from sgxrewrite.manifest.assurance import reasons_not_locked
from sgxrewrite.manifest.manifest import Profile
from sgxrewrite.operations.identity import ExpectedIdentity, FoundIdentity
from sgxrewrite.operations.inspection import DEBUG_WARNING, ImageInfo, ShuffleInfo, describe
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.shuffle.plan import header_of
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.output import StrPath

ENCLU = b"\x0f\x01\xd7"
# For each part of an identity: its name in a message, and the remedy if it is not as expected.
MISMATCHES = {
    "mrenclave": ("MRENCLAVE", "find what changed with `sgxrewrite diff`"),
    "mrsigner": ("MRSIGNER", "sign it with the expected key"),
    "product_id": ("product id", "build it with that application.product_id"),
    "version": ("version", "use a later image, or raise application.version"),
    "profile": ("policy", 'build it with profile = "locked" and no insecure_* key'),
}


def verify(
    image: StrPath,
    *,
    mrenclave: str | None = None,
    mrsigner: str | None = None,
    product_id: int | None = None,
    min_version: int | None = None,
    profile: Profile | None = None,
    loader_sha256: str | None = None,
    allow_unsigned: bool = False,
    allow_debug: bool = False,
) -> ImageInfo:
    """Check every part of the file, and compare with the identity given. Digests are in hex.

    An unsigned image fails unless `allow_unsigned`. A debug image fails, unless `allow_debug`,
    when any part of an identity is given. Raises SgxRewriteError at the first mismatch.
    """
    expected = ExpectedIdentity(mrenclave, mrsigner, product_id, min_version, profile)
    with open_image(image) as opened:
        check_blobs(opened)
        if opened.sigstruct.mrsigner is None and not allow_unsigned:
            remedy = "sign it with `sgxrewrite sign`, or pass --allow-unsigned"
            raise SgxRewriteError(image, "it is not signed", remedy)
        info = describe(opened)
        warnings = _check_loader(opened, loader_sha256)
        check_coverage(opened)
        _check_enclu_sites(opened)
        # How another release stores its patches is not known.
        if _releases_of(opened):
            _check_sites(opened, info)
            _check_shuffling(opened, info)
            _check_starter(opened)
            _check_start_plans(opened)
    why_not_locked = ", and ".join(reasons_not_locked(opened.settings))
    found = FoundIdentity(
        info.mrenclave, info.mrsigner, info.product_id, info.version, why_not_locked
    )
    if mismatch := expected.first_mismatch(found):
        name, remedy = MISMATCHES[mismatch.field]
        raise SgxRewriteError(image, f"its {name} {mismatch.detail}", remedy)
    if info.debug and not allow_debug:
        # MRENCLAVE does not cover DEBUG, so it would slip through a gate on the identity alone.
        if expected != ExpectedIdentity():
            remedy = "build it without --debug, or pass --allow-debug"
            raise SgxRewriteError(image, DEBUG_WARNING, remedy)
        warnings += (DEBUG_WARNING,)
    return dataclasses.replace(info, warnings=warnings + expected.warnings())


def check_blobs(image: Image) -> None:
    names = {image.catalog_blob: "the catalog", image.details_blob: "the list of sites"}
    for path, entry in image.entries.items():
        if entry.content:
            names[entry.content] = path
        if entry.rewrite:
            names[entry.rewrite] = f"the rewriting of {path}"
    for blob, name in names.items():
        with image.decoding():
            if not _is_intact(image, blob):
                raise ValueError(f"{name} does not match its hash")


def _is_intact(image: Image, blob: Blob) -> bool:
    tree = HashTree()
    for piece in image.stored_pieces(blob, 0, blob.size):
        tree.update(piece)
    found, tail = tree.finish()
    return found == blob and b"".join(image.stored_pieces(blob, blob.size, len(tail))) == tail


def _releases_of(image: Image) -> list[Release]:
    return releases_with(image.runtime_sha256, bool(image.settings.shuffled_objects))


def _check_loader(image: Image, expected_sha256: str | None) -> tuple[str, ...]:
    if expected_sha256 is not None:
        if expected_sha256.lower() != image.loader_sha256:
            cause = f"its loader's SHA-256 is {image.loader_sha256}, not {expected_sha256}"
            raise SgxRewriteError(image.path, cause, "build it with that release")
        return ()
    releases = _releases_of(image)
    if not releases:
        return (
            "another release built this image, so nothing shows that its runtime enforces its "
            "policy, and its loader was checked for accidental damage only; pin them with "
            "--mrenclave and --loader-sha256",
        )
    remedy = "build it again, or name a loader that you trust with --loader-sha256"
    names = [each.built_by for each in releases if each.loader_sha256 == image.loader_sha256]
    if not names:
        cause = "its loader is not the one that goes with its runtime"
        raise SgxRewriteError(image.path, cause, remedy)
    if image.built_by not in names:
        cause = f"it names release {image.built_by}, but has the runtime of {names[0]}"
        raise SgxRewriteError(image.path, cause, remedy)
    return ()


def _check_starter(image: Image) -> None:
    """What the policy says under [secrets] and [tls] holds only if this program does it."""
    known = {each.starter_sha256 for each in _releases_of(image)}
    if image.settings.needs_starter and image.starter_sha256 not in known:
        cause = "its starter is not the one that goes with its runtime"
        raise SgxRewriteError(image.path, cause, "build it again")


def _check_enclu_sites(image: Image) -> None:
    """The simulator writes to these addresses, so they must follow from the measured code."""
    sites = b"".join(
        abi.WORD.pack(segment.address + match.start())
        for segment in image.runtime_segments
        if segment.secinfo_flags & abi.SECINFO_X
        for match in re.finditer(ENCLU, segment.data or b"")
    )
    if image.extent(image.trailer.enclu_sites) != sites:
        raise damaged(image.path, "its list of ENCLU sites is not that of its runtime")


def _check_start_plans(image: Image) -> None:
    """Or a file would start otherwise than its bytes say. Version 1 has no plans."""
    for path, entry in image.entries.items():
        if image.manifest.version == 1 or not (entry.content and entry.flags & abi.ENTRY_CODE):
            continue
        if entry.plan != start_plan(image.read_blob(entry.content, path), path):
            raise damaged(image.path, f"its plan for starting {path} contradicts that file")


def _check_sites(image: Image, info: ImageInfo) -> None:
    """A site must be listed as patched just if a measured trampoline stands for it."""
    for file in info.files:
        if (blob := image.entries[file.path].rewrite) is None:
            continue
        with image.decoding():
            edits = decode_blob(image.read_blob(blob, file.path)).edits
        moved = {original for _, original in edits.address_map}
        if any(site.patched != (site.address in moved) for site in file.sites):
            raise damaged(image.path, f"its notes contradict the patches of {file.path}")


def _check_shuffling(image: Image, info: ImageInfo) -> None:
    """The runtime goes by the plans, so they must be those that the policy and the notes name."""
    planned = set()
    for file in info.files:
        if (blob := image.entries[file.path].rewrite) is None:
            continue
        with image.decoding():
            header = header_of(image.read_blob(blob, file.path))
        notes = file.shuffle or ShuffleInfo(0, 0, 0, (), (), None)
        measured = bool(header.room), bool(header.flags & abi.REWRITE_SWITCHES_STACKS)
        if measured != (bool(notes.moved_bytes), notes.stack_switch is not None):
            raise damaged(image.path, f"its notes contradict how {file.path} is shuffled")
        if header.room:
            planned.add(file.path)
    if planned != set(image.settings.shuffled_objects):
        raise damaged(image.path, "the objects that it shuffles are not those of its policy")
