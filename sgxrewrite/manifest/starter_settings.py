"""Compiles [secrets] and [tls] to the JSON that companions/starter/settings.zig reads.

It is part of the measured policy, so the rules of policy_versions.py hold for these bytes too.
"""

from __future__ import annotations

import base64
import json
import re
import ssl
from collections.abc import Mapping
from typing import Any

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.starter_values import packed_address, parse_server

DEFAULT_NAMES = ("localhost",)
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")


def certificates_in(text: str) -> list[bytes]:
    return [base64.b64decode(each) for each in CERTIFICATE.findall(text)]


def as_pem(certificates: list[bytes]) -> str:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates))


def starter_settings(manifest: Manifest) -> str | None:
    """`secrets_ca` must by now be what `as_pem` returns."""
    settings: dict[str, Any] = {}
    if manifest.secrets_server:
        authorities = certificates_in(manifest.secrets_ca or "")
        if as_pem(authorities) != manifest.secrets_ca:
            raise ValueError("its CA has text that is not measured")
        encoded = [base64.b64encode(each).decode() for each in authorities]
        settings["secrets"] = {
            "server": parse_server(manifest.secrets_server)._asdict() | {"authorities": encoded},
            "keys": _secrets(manifest.secret_keys),
            "environment": _secrets(manifest.secret_environment),
            "files": _secrets(manifest.secret_files),
        }
    if manifest.tls_key:
        names = sorted(set(manifest.tls_names or DEFAULT_NAMES))
        settings["tls"] = {
            "key": manifest.tls_key,
            "certificate": manifest.tls_certificate,
            "dns_names": [name for name in names if not packed_address(name)],
            "addresses": [list(packed) for packed in map(packed_address, names) if packed],
        }
    return json.dumps(settings, ensure_ascii=False, separators=(",", ":")) if settings else None


def _secrets(resources: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "resource": each} for name, each in sorted(resources.items())]
