"""HTTPS, with the limits on requests and the log of decisions."""

from __future__ import annotations

import asyncio
import json
import logging
import signal
import socket
import ssl
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import BinaryIO

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sgxrewrite.operations.serving.limits import BURST_SECONDS, ExpiringTable, RateLimit
from sgxrewrite.operations.serving.refusal import Facts, Refusal

LARGEST_BODY = 64 << 10
HANDSHAKE_SECONDS = 10
CONNECTION_SECONDS = 60
BACKLOG = 1024


class Service(ABC):
    def __init__(self, rate: int, log: BinaryIO) -> None:
        self._rate, self._log = RateLimit(rate), log
        self._reported: ExpiringTable[bool] = ExpiringTable(BURST_SECONDS, time.monotonic)

    @abstractmethod
    async def answer(self, request: web.BaseRequest, facts: Facts) -> web.Response:
        """May raise Refusal, and adds to `facts` what the log should have."""

    @abstractmethod
    def refuse(self, refusal: Refusal) -> web.Response: ...

    async def handle(self, request: web.BaseRequest) -> web.Response:
        client = request.remote or ""
        facts: Facts = {"client": client}
        try:
            if not self._rate.admits(client):
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, "too many requests", "raise --rate")
            response = await self.answer(request, facts)
        except Refusal as refusal:
            response = self.refuse(refusal)
            facts.update(reason=refusal.detail, remedy=refusal.remedy or None)
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            response.headers["Retry-After"] = "1"
            if self._reported.get(client):  # a flood must not fill the disk
                return response
            self._reported.put(client, True)
        return self._record(facts, response)

    def _record(self, facts: Facts, response: web.Response) -> web.Response:
        """Nothing is released unless the log has it."""
        if self.log(response.status < HTTPStatus.BAD_REQUEST, {"status": response.status, **facts}):
            return response
        refusal = Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the server cannot write its log")
        return self.refuse(refusal)

    def log(self, is_granted: bool, facts: Facts) -> bool:
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "decision": "granted" if is_granted else "refused",
            **{name: value for name, value in facts.items() if value is not None},
        }
        line = f"{json.dumps(entry)}\n".encode()
        with suppress(OSError):
            return self._log.write(line) == len(line)
        return False


async def read_body(request: web.BaseRequest) -> bytes:
    body = b""
    try:
        while piece := await request.content.read(LARGEST_BODY):
            body += piece
            if len(body) > LARGEST_BODY:
                detail = f"a message has at most {LARGEST_BODY >> 10} KiB"
                raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)
    except (OSError, web.RequestPayloadError, HttpProcessingError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the message did not arrive whole") from error
    return body


def _is_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp would report bad HTTP with its bytes, among which may be a session's cookie."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def serve(service: Service, listener: socket.socket, context: ssl.SSLContext) -> None:
    """Returns after SIGINT or SIGTERM."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    logger = logging.getLogger(__name__)
    logger.addFilter(_is_servers_fault)
    server = web.Server(service.handle, access_log=None, logger=logger, auto_decompress=False)

    def short_lived_connection() -> asyncio.Protocol:
        connection = server()
        loop.call_later(CONNECTION_SECONDS, connection.force_close)
        return connection

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    accepting = await loop.create_server(
        short_lived_connection,
        sock=listener,
        backlog=BACKLOG,
        ssl=context,
        ssl_handshake_timeout=HANDSHAKE_SECONDS,
    )
    await stopping.wait()
    accepting.close()
    server.pre_shutdown()
    await server.shutdown(timeout=1)
