"""Write an image file (abi/image.h) in one pass."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING

from sgxrewrite.image.blobs import Blob, BlobSink, HashTree, Source, pieces_of
from sgxrewrite.image.contents import Contents, encode_json
from sgxrewrite.image.enclave import EnclaveSettings, lay_out
from sgxrewrite.image.measurement import Segment, measure
from sgxrewrite.image.runtime import installed_runtime
from sgxrewrite.image.sigstruct import Identity, Sigstruct, signing_date
from sgxrewrite.image.stated_policy import state_policy
from sgxrewrite.manifest.assurance import reasons_not_locked
from sgxrewrite.support import abi
from sgxrewrite.support.native_parts import read_native
from sgxrewrite.support.output import StrPath, atomic_output
from sgxrewrite.version import __version__

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey


def store_runtime(sink: BlobSink, shuffles: bool = False) -> dict[int, Blob]:
    """Put the runtime's pages where thin images can share them. The keys are addresses."""
    segments = installed_runtime(shuffles).segments
    return {each.address: sink.add(each.data) for each in segments if each.data}


class ImageWriter:
    """Within a `with` block, `add` the blobs and then `finish`. A failure leaves no file."""

    def __init__(self, path: StrPath, *, durable: bool = True) -> None:
        self._loader = read_native("loader")
        self._digest = hashlib.sha256()
        self._offsets: dict[Blob, int] = {}
        self._output = atomic_output(path, 0o777, durable=durable)
        self._stack = ExitStack()

    def __enter__(self) -> ImageWriter:
        with ExitStack() as stack:
            self._file = stack.enter_context(self._output)
            self._append(self._loader)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stack.__exit__(kind, error, traceback)

    def add(self, source: Source) -> Blob:
        """Append a blob. If its hash shows that the image has it already, remove it again."""
        end, digest = self._file.tell(), self._digest.copy()
        offset = self._append(b"", 8)
        tree = HashTree()
        for piece in pieces_of(source):
            tree.update(piece)
            self._append(piece)
        blob, tail = tree.finish()
        self._append(tail)
        if blob in self._offsets:
            self._file.truncate(self._file.seek(end))
            self._digest = digest
        self._offsets.setdefault(blob, offset)
        return blob

    def finish(
        self,
        contents: Contents,
        settings: EnclaveSettings,
        key: RSAPrivateKey | None,
        store: str = "",
        stored_pages: Mapping[int, Blob] | None = None,
    ) -> Sigstruct:
        """Lay out, measure and sign. With `store`, a relative folder, the image is thin.

        `stored_pages` is what `store_runtime` returned for that folder.
        """
        runtime = installed_runtime(bool(settings.manifest.shuffled_objects))
        segments = lay_out(runtime, settings, contents.catalog)
        identity = Identity(
            mrenclave=measure(settings.enclave_size, segments),
            date=signing_date(),
            product_id=settings.manifest.product_id,
            version=settings.manifest.version,
            debug=settings.debug,
            # Most SGX1 processors cannot report page faults to the enclave.
            requires_exinfo=not settings.sgx1,
            locked=not reasons_not_locked(settings.manifest),
        )
        sigstruct = Sigstruct.signed(identity, key) if key else Sigstruct(identity)
        table = [] if store else [self._offsets[blob] for blob in contents.blob_table]
        details = {"root": contents.details.root.hex(), "size": contents.details.size}
        description = {
            "sgxrewrite": __version__,
            "details": details,
            "policy": state_policy(settings.manifest),
        }
        extents = [
            self._append_extent(part)
            for part in (
                b"".join(self._append_segment(each, stored_pages or {}) for each in segments),
                runtime.enclu_sites,
                sigstruct.encode(),
                b"".join(map(abi.WORD.pack, table)),
                os.fsencode(store),
                encode_json(description),
            )
        ]
        flags = (
            (abi.IMAGE_SIGNED if key else 0)
            | (abi.IMAGE_THIN if store else 0)
            | (abi.IMAGE_SGX1 if settings.sgx1 else 0)
            | (abi.IMAGE_LOCKED if settings.manifest.profile == "locked" else 0)
        )
        self._append_trailer(settings.enclave_size, extents, flags)
        return sigstruct

    def _append(self, data: bytes, alignment: int = 1) -> int:
        """Return where the data went."""
        padding = bytes(-self._file.tell() % alignment)
        for piece in (padding, data):
            self._digest.update(piece)
            self._file.write(piece)
        return self._file.tell() - len(data)

    def _append_extent(self, data: bytes) -> bytes:
        return abi.EXTENT.pack(self._append(data, 8), len(data))

    def _append_segment(self, segment: Segment, stored_pages: Mapping[int, Blob]) -> bytes:
        offset, flags = 0, abi.SEGMENT_MEASURED if segment.measured else 0
        if segment.address in stored_pages:
            offset = self._append(stored_pages[segment.address].root, 8)
            flags |= abi.SEGMENT_IN_STORE
        elif segment.data:
            offset = self._append(segment.data, abi.PAGE_SIZE)
        record = abi.SegmentRecord(
            segment.address, segment.size, offset, segment.secinfo_flags, flags
        )
        return abi.SEGMENT.pack(*record)

    def _append_trailer(self, enclave_size: int, extents: list[bytes], flags: int) -> None:
        file_size = self._append(b"", 8) + abi.TRAILER.size
        head = (file_size, len(self._loader), enclave_size, *extents)
        tail = (flags, abi.IMAGE_VERSION, abi.IMAGE_MAGIC)
        self._append(abi.TRAILER.pack(*head, b"", *tail)[: -abi.UNDIGESTED_SIZE])
        self._append(abi.TRAILER.pack(*head, self._digest.digest(), *tail)[-abi.UNDIGESTED_SIZE :])
