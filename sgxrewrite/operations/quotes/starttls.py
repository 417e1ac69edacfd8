"""The plain words with which some protocols agree to turn to TLS. Nothing relies on them."""

from __future__ import annotations

import re
import socket
import struct
from collections.abc import Callable

# Protocol 10, the server's version, 13 other bytes, and the low half of its capabilities.
MYSQL_GREETING = re.compile(rb"\x0a[^\0]*\0.{13}(..)", re.DOTALL)
MYSQL_PROTOCOL_41, MYSQL_SSL, MYSQL_UTF8 = 0x200, 0x800, 33
MYSQL_GREETING_LIMIT = 4096
POSTGRES_SSL_REQUEST = 80877103


def _receive(connection: socket.socket, size: int) -> bytes:
    """Reads no further, since what follows belongs to TLS."""
    data = b""
    while len(data) < size and (more := connection.recv(size - len(data))):
        data += more
    return data


def _ask_mysql(connection: socket.socket) -> bool:
    size = int.from_bytes(_receive(connection, 4)[:3], "little")
    greeting = size <= MYSQL_GREETING_LIMIT and MYSQL_GREETING.match(_receive(connection, size))
    if not greeting or not int.from_bytes(greeting[1], "little") & MYSQL_SSL:
        return False
    request = struct.pack("<IIB23x", MYSQL_PROTOCOL_41 | MYSQL_SSL, 1 << 24, MYSQL_UTF8)
    connection.sendall(struct.pack("<HxB", len(request), 1) + request)
    return True


def _ask_postgres(connection: socket.socket) -> bool:
    connection.sendall(struct.pack(">II", 8, POSTGRES_SSL_REQUEST))
    return _receive(connection, 1) == b"S"


# Each says whether the server agreed.
TLS_REQUESTS: dict[str, Callable[[socket.socket], bool]] = {
    "mysql": _ask_mysql,
    "postgres": _ask_postgres,
}
