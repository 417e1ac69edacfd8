"""Takes a TLS connection away from asyncio, whose layers cost more than a short message's work."""

from __future__ import annotations

import asyncio
import socket
import ssl
import struct
from typing import Any

RECORD_SIZE = 1 << 14


class BlockingLink:
    """Aborts `transport`, but keeps its socket. Use it only after the protocol's `connection_lost`.

    A call raises OSError once it has waited for `seconds`.
    """

    def __init__(self, transport: asyncio.Transport, seconds: int) -> None:
        private: Any = transport  # asyncio gives out the TLS object, but not its two buffers
        self._incoming: ssl.MemoryBIO = private._ssl_protocol._incoming
        self._outgoing: ssl.MemoryBIO = private._ssl_protocol._outgoing
        self._tls: Any = transport.get_extra_info("ssl_object")
        self._socket: socket.socket = transport.get_extra_info("socket").dup()
        transport.abort()
        self._socket.setblocking(True)
        # Python's own timeout would add a `poll` to each call.
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))

    def receive(self) -> bytes:
        """Empty at the end."""
        while self._incoming.pending or self._fill():
            try:
                return bytes(self._tls.read(RECORD_SIZE))
            except ssl.SSLWantReadError:
                pass
        return b""

    def _fill(self) -> int:
        return self._incoming.write(self._socket.recv(RECORD_SIZE))

    def send(self, data: bytes) -> None:
        self._tls.write(data)
        self._socket.sendall(self._outgoing.read())

    def close(self) -> None:
        self._socket.close()
