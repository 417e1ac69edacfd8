"""`audit witness`: keeps the count and the head of each run, for attested observers only."""

from __future__ import annotations

import asyncio
import secrets
import ssl
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from aiohttp import web

from sgxrewrite.operations.auditing.claims import check_witness_is, parse_attestation
from sgxrewrite.operations.auditing.commits import CommitStream, Ledger
from sgxrewrite.operations.auditing.expected_observer import ExpectedObserver
from sgxrewrite.operations.auditing.store import Store
from sgxrewrite.operations.identity import ExpectedIdentity
from sgxrewrite.operations.quotes.signature import read_collateral
from sgxrewrite.operations.quotes.verification import PlatformTrust
from sgxrewrite.operations.serving.admission import Admission, refusing_bad_quotes
from sgxrewrite.operations.serving.limits import ExpiringTable
from sgxrewrite.operations.serving.refusal import Facts, Refusal
from sgxrewrite.operations.serving.server import Server, open_log
from sgxrewrite.operations.serving.web import Service, read_body
from sgxrewrite.support.errors import SgxRewriteError

PREFIX = "/audit/v1/"
STEPS = {
    ("POST", f"{PREFIX}challenge"): "challenge",
    ("POST", f"{PREFIX}attest"): "attest",
    ("GET", f"{PREFIX}commits"): "commits",
}
UPGRADE = "sgxrewrite-commits"
SWITCH = f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {UPGRADE}\r\n\r\n"
NONCE_SECONDS = 300
NONCE_SIZE = 32
FORGEABLE = "anyone can forge a simulated quote, so whoever can connect can forge a run"


class Witness(Server):
    def __init__(
        self,
        *,
        store: Path,
        listen: str,
        tls_cert: Path,
        tls_key: Path,
        names: Sequence[str],
        identity: ExpectedIdentity,
        image: Path | None,
        trust: PlatformTrust,
        allow_debug: bool,
        rate: int,
        log: Path | None,
    ) -> None:
        super().__init__(listen)
        expected = ExpectedObserver(identity, image)
        warnings = (FORGEABLE,) * trust.allow_simulated + expected.warnings()
        self.notes += [f"warning: {it}" for it in warnings]
        if trust.collateral is not None:
            read_collateral(trust.collateral)
        ledger = Ledger(Store.create(store))
        use = "give it to `audit record` as --ca"
        context = self._open_certificate(tls_cert, tls_key, names, "witness", use)
        admission = Admission(trust, allow_debug)
        service = WitnessService(ledger, expected, admission, context, rate, open_log(log))
        self._listen(service, context)


class WitnessService(Service):
    def __init__(
        self,
        ledger: Ledger,
        expected: ExpectedObserver,
        admission: Admission,
        context: ssl.SSLContext,
        rate: int,
        log: BinaryIO,
    ) -> None:
        super().__init__(rate, log)
        self._ledger, self._expected = ledger, expected
        self._admission, self._context = admission, context
        self._nonces: ExpiringTable[bool] = ExpiringTable(NONCE_SECONDS, time.monotonic)
        self._building = asyncio.Lock()

    async def answer(self, request: web.BaseRequest, facts: Facts) -> web.Response:
        step = facts["step"] = STEPS.get((request.method, request.path))
        if step is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "this witness has challenge, attest and commits")
        if step == "commits":
            return self._upgrade(request)
        body = await read_body(request)
        if step == "attest":
            return web.Response(body=await self._attest(body, facts))
        nonce = secrets.token_bytes(NONCE_SIZE)
        self._nonces.put(nonce.hex(), True)
        return web.Response(body=nonce)

    def refuse(self, refusal: Refusal) -> web.Response:
        return web.Response(text=f"{refusal.detail}\n", status=refusal.status)

    async def _attest(self, untrusted_body: bytes, facts: Facts) -> bytes:
        claims, untrusted_quote = parse_attestation(untrusted_body)
        if not self._nonces.take(claims.nonce.hex()):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the nonce is unknown, expired or used")
        facts.update(image=claims.image.hex())
        with refusing_bad_quotes():
            info, quote = self._admission.read(untrusted_quote, claims.digest, facts)
            check_witness_is(claims, self._context)
            info = await self._admission.check_platform(info, quote, facts)
            async with self._building:  # last, since it may build the observer
                await asyncio.to_thread(self._expected.check, claims, info)
        observer = (bytes.fromhex(info.mrenclave), info.simulated, info.debug)
        try:
            run = self._ledger.begin_run(claims.key, claims.image, *observer).run
        except SgxRewriteError as error:
            detail = "the witness cannot write its store"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, detail, str(error)) from error
        facts.update(run=run.number)
        return run.number.to_bytes(8, "little") + run.session

    def _upgrade(self, request: web.BaseRequest) -> web.Response:
        transport, client = request.transport, request.remote
        if request.headers.get("Upgrade") != UPGRADE or transport is None:
            raise Refusal(HTTPStatus.UPGRADE_REQUIRED, f"commits need `Upgrade: {UPGRADE}`")

        def log(is_granted: bool, facts: Facts) -> None:
            self.log(is_granted, {"client": client, **facts})

        # aiohttp takes its client to be gone, and so drops the response.
        request.protocol.transport = None
        request.protocol.connection_lost(None)
        transport.set_protocol(CommitStream(transport, self._ledger, log))
        transport.write(SWITCH.encode())
        return web.Response(status=HTTPStatus.SWITCHING_PROTOCOLS)
