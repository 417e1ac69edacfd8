"""Checks the owner's settings and opens all that the server needs, before it answers anyone."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sgxrewrite.operations.identity import ExpectedIdentity
from sgxrewrite.operations.keyserver.broker import Broker
from sgxrewrite.operations.keyserver.identities import EVERY_RESOURCE, Grant, read_grants
from sgxrewrite.operations.keyserver.web import BrokerService
from sgxrewrite.operations.quotes.signature import read_collateral
from sgxrewrite.operations.quotes.verification import PlatformTrust
from sgxrewrite.operations.serving.server import Server, open_log
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors


class KeyServer(Server):
    def __init__(
        self,
        *,
        resources: Path,
        listen: str,
        tls_cert: Path,
        tls_key: Path,
        names: Sequence[str],
        identity: ExpectedIdentity,
        image: Path | None,
        identities: Path | None,
        trust: PlatformTrust,
        allow_debug: bool,
        rate: int,
        log: Path | None,
    ) -> None:
        super().__init__(listen)
        _check_resources(resources, tls_key)
        grants = [] if identities is None else read_grants(identities)
        if image or identity != ExpectedIdentity() or not grants:
            grants.append(Grant(EVERY_RESOURCE, "the command line", identity, image))
        self.notes += [f"warning: {it}" for it in _warnings(resources, grants, trust)]
        if trust.collateral is not None:
            read_collateral(trust.collateral)
        use = "give it to the manifest as secrets.ca"
        context = self._open_certificate(tls_cert, tls_key, names, "keyserver", use)
        broker = Broker(resources, grants, trust, allow_debug)
        self._listen(BrokerService(broker, rate, open_log(log)), context)


def _check_resources(resources: Path, tls_key: Path) -> None:
    remedy = "give --resources a folder whose files are REPOSITORY/TYPE/TAG"
    with explain_os_errors(resources, "read it", remedy):
        os.scandir(resources).close()
    key, top = Path(os.path.realpath(tls_key)), Path(os.path.realpath(resources))
    if key.parent.parent.parent == top:
        raise SgxRewriteError(tls_key, "it would be served as a resource", "keep it elsewhere")


def _warnings(resources: Path, grants: list[Grant], trust: PlatformTrust) -> Iterator[str]:
    if trust.allow_simulated:
        yield "anyone can forge a simulated quote, so whoever can connect can have every resource"
    for grant in grants:
        if not (resources / grant.scope).exists():
            yield f"{grant.origin}: {resources} has no such resource"
        if grant.awaits_image():
            yield f"{grant.image}: it does not exist yet; it will be read once, when first needed"
            continue
        yield from (f"{grant.origin}: {warning}" for warning in grant.enclave.warnings())
        if (image := grant.enclave.image) and image.why_not_locked and not grant.identity.profile:
            yield f"{grant.image}: its host may get at the secrets, as {image.why_not_locked}"
