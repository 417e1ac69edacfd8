"""The broker's face on HTTPS."""

from __future__ import annotations

from http import HTTPStatus
from typing import BinaryIO

from aiohttp import web

from sgxrewrite.operations.keyserver.broker import SESSION_SECONDS, Broker
from sgxrewrite.operations.serving.refusal import LONGEST_DETAIL, Facts, Refusal
from sgxrewrite.operations.serving.web import Service, read_body

COOKIE = "kbs-session-id"
PREFIX = "/kbs/v0/"
RESOURCES = f"{PREFIX}resource/"
STEPS = {("POST", f"{PREFIX}auth"): "auth", ("POST", f"{PREFIX}attest"): "attest"}
ERROR_TYPES = "https://github.com/confidential-containers/kbs/errors/"


class BrokerService(Service):
    def __init__(self, broker: Broker, rate: int, log: BinaryIO) -> None:
        super().__init__(rate, log)
        self._broker = broker

    async def answer(self, request: web.BaseRequest, facts: Facts) -> web.Response:
        session = request.cookies.get(COOKIE, "")
        if request.method == "GET" and request.path.startswith(RESOURCES):
            name = request.path.removeprefix(RESOURCES)
            facts.update(step="resource", resource=name[:LONGEST_DETAIL])
            return web.json_response(self._broker.release(session, name, facts))
        step = facts["step"] = STEPS.get((request.method, request.path))
        if step is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "this server has only auth, attest and resource")
        body = await read_body(request)
        if step == "attest":
            response = web.json_response(await self._broker.attest(session, body, facts))
        else:
            session, challenge = self._broker.challenge(body)
            response = web.json_response(challenge)
        response.set_cookie(COOKIE, session, max_age=SESSION_SECONDS, secure=True, httponly=True)
        return response

    def refuse(self, refusal: Refusal) -> web.Response:
        kind = ERROR_TYPES + refusal.status.phrase.replace(" ", "")
        return web.json_response({"type": kind, "detail": refusal.detail}, status=refusal.status)
