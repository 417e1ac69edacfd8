"""Checks the owner's settings and opens all that the server needs, before it answers anyone."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from sgxrewrite.operations.endpoints import Endpoint
from sgxrewrite.operations.identity import ExpectedIdentity
from sgxrewrite.operations.keyserver.broker import Broker
from sgxrewrite.operations.keyserver.certificate import create_certificate, server_context
from sgxrewrite.operations.keyserver.identities import EVERY_RESOURCE, Grant, read_grants
from sgxrewrite.operations.keyserver.web import BACKLOG, Service, serve
from sgxrewrite.operations.quotes.signature import read_collateral
from sgxrewrite.operations.quotes.verification import PlatformTrust
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import write_output


class KeyServer:
    """It listens once it is made. `notes` holds what its owner should read."""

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
        endpoint = Endpoint.parse(listen)
        _check_resources(resources, tls_key)
        grants = [] if identities is None else read_grants(identities)
        if image or identity != ExpectedIdentity() or not grants:
            grants.append(Grant(EVERY_RESOURCE, "the command line", identity, image))
        self.notes = [f"warning: {it}" for it in _warnings(resources, grants, trust)]
        if trust.collateral is not None:
            read_collateral(trust.collateral)
        if not os.path.lexists(tls_cert) and not os.path.lexists(tls_key):
            names = names or [endpoint.host]
            create_certificate(tls_cert, tls_key, names)
            made = f"a new certificate for {', '.join(names)}"
            self.notes.append(f"{tls_cert}: {made}; give it to the manifest as secrets.ca")
        self._context = server_context(tls_cert, tls_key)
        self._service = Service(Broker(resources, grants, trust, allow_debug), rate, _open_log(log))
        self._listener = _listen(endpoint)  # last: whoever finds the port open finds the files too
        bound = Endpoint(endpoint.host, self._listener.getsockname()[1])
        self.notes.append(f"listening on https://{bound}")

    def run(self) -> None:
        asyncio.run(serve(self._service, self._listener, self._context))

    def run_in_background(self, pid_file: Path) -> None:
        """Returns in the parent. The child never does."""
        if (child := os.fork()) == 0:
            self.run()
            sys.exit(0)
        try:
            write_output(pid_file, [b"%d\n" % child])
        except SgxRewriteError:
            os.kill(child, signal.SIGKILL)
            raise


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


def _listen(endpoint: Endpoint) -> socket.socket:
    with explain_os_errors(str(endpoint), "listen there", "give --listen a free local address"):
        choices = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
        family, *_, address = min(choices)  # of a name's addresses, IPv4 comes first
        return socket.create_server(
            address, family=family, backlog=BACKLOG, dualstack_ipv6=endpoint.host == "::"
        )


def _open_log(path: Path | None) -> BinaryIO:
    if path is None:
        return open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)
    with explain_os_errors(path, "write it", "give --log a file in a writable folder"):
        return open(path, "ab", buffering=0)
