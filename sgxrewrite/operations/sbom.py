"""An image's software bill of materials, as CycloneDX 1.6."""

from __future__ import annotations

import hashlib
import json
import posixpath
import uuid
from collections.abc import Iterable
from typing import Any

from sgxrewrite.image.reader import Image
from sgxrewrite.operations.inspection import DEBUG_WARNING, FileInfo, ImageInfo, describe, to_json
from sgxrewrite.support import abi

NOT_MEASURED = "the loader, the versions of sgxrewrite's own parts, and each sgxrewrite:reason"


def software_bill(image: Image) -> bytes:
    """It depends on the image alone, so it is as reproducible as the image."""
    info = describe(image)
    starter = image.starter_sha256
    files = [it for it in info.files if it.kind == "file"]
    components = [
        _own_part("runtime", info, info.runtime_sha256),
        _own_part("loader", info, info.loader_sha256),
        *([_own_part("starter", info, starter) | {"type": "application"}] if starter else []),
        *(_file(image, it) for it in files if not (starter and it.path == abi.STARTER_PATH)),
    ]
    tool = {"type": "application", "name": "sgxrewrite", "version": info.built_by}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_OID, image.trailer.digest.hex()).urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "component": _application(image, info),
            "properties": _properties(
                profile=info.assured_profile,
                debug=DEBUG_WARNING if info.debug else None,
                not_measured=NOT_MEASURED,
            ),
        },
        "components": components,
        "dependencies": [{"ref": "image", "dependsOn": [each["bom-ref"] for each in components]}],
    }
    return json.dumps(to_json(document), indent=2).encode() + b"\n"


def _application(image: Image, info: ImageInfo) -> dict[str, Any]:
    return {
        "type": "application",
        "bom-ref": "image",
        "name": posixpath.basename(info.program),
        "version": str(info.version),
        "hashes": _hashes(image.pieces(0, image.size)),
        "properties": _properties(mrenclave=info.mrenclave, mrsigner=info.mrsigner),
    }


def _own_part(name: str, info: ImageInfo, sha256: str) -> dict[str, Any]:
    return {
        "type": "library",
        "bom-ref": name,
        "name": f"sgxrewrite-{name}",
        "version": info.built_by,
        "hashes": [{"alg": "SHA-256", "content": sha256}],
    }


def _file(image: Image, file: FileInfo) -> dict[str, Any]:
    blob = image.entries[file.path].content
    assert blob is not None
    is_library = file.code and ".so" in posixpath.basename(file.path)
    return {
        "type": "library" if is_library else "application" if file.code else "file",
        "bom-ref": file.path,
        "name": file.path,
        "hashes": _hashes(image.blob_pieces(blob, file.path)),
        "properties": _properties(reason=file.reason),
    }


def _hashes(pieces: Iterable[bytes]) -> list[dict[str, str]]:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return [{"alg": "SHA-256", "content": digest.hexdigest()}]


def _properties(**values: str | None) -> list[dict[str, str]]:
    return [{"name": f"sgxrewrite:{name}", "value": text} for name, text in values.items() if text]
