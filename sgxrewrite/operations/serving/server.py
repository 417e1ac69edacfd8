"""Opens a server's certificate, log and port, and runs it."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import ssl
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from sgxrewrite.operations.endpoints import Endpoint
from sgxrewrite.operations.serving.certificate import create_certificate, server_context
from sgxrewrite.operations.serving.web import BACKLOG, Service, serve
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import write_output


class Server:
    """A subclass listens once it is made. `notes` holds what its owner should read."""

    def __init__(self, listen: str) -> None:
        self._endpoint = Endpoint.parse(listen)
        self.notes: list[str] = []

    def _open_certificate(
        self, tls_cert: Path, tls_key: Path, names: Sequence[str], title: str, use: str
    ) -> ssl.SSLContext:
        if not os.path.lexists(tls_cert) and not os.path.lexists(tls_key):
            names = names or [self._endpoint.host]
            create_certificate(tls_cert, tls_key, names, title)
            self.notes.append(f"{tls_cert}: a new certificate for {', '.join(names)}; {use}")
        return server_context(tls_cert, tls_key)

    def _listen(self, service: Service, context: ssl.SSLContext) -> None:
        """Call it last: whoever finds the port open must find the files too."""
        self._service, self._context = service, context
        endpoint, remedy = self._endpoint, "give --listen a free local address"
        with explain_os_errors(str(endpoint), "listen there", remedy):
            choices = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
            family, *_, address = min(choices)  # of a name's addresses, IPv4 comes first
            self._listener = socket.create_server(
                address, family=family, backlog=BACKLOG, dualstack_ipv6=endpoint.host == "::"
            )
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


def open_log(path: Path | None) -> BinaryIO:
    if path is None:
        return open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)
    with explain_os_errors(path, "write it", "give --log a file in a writable folder"):
        return open(path, "ab", buffering=0)
