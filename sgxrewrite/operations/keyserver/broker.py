"""The server's decisions: a challenge, an attestation, and the release of a resource."""

from __future__ import annotations

import base64
import secrets
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from jwcrypto.jwk import JWK
from jwcrypto.jwt import JWT

from sgxrewrite.image.reader import open_regular
from sgxrewrite.operations.keyserver import messages
from sgxrewrite.operations.keyserver.identities import RESOURCE, Grant, grants_for
from sgxrewrite.operations.keyserver.messages import Recipient
from sgxrewrite.operations.quotes.verification import PlatformTrust, QuoteInfo
from sgxrewrite.operations.serving.admission import QUOTE, Admission, facts_of, refusing_bad_quotes
from sgxrewrite.operations.serving.limits import Clock, ExpiringTable
from sgxrewrite.operations.serving.refusal import Facts, Refusal
from sgxrewrite.support.errors import SgxRewriteError

SESSION_SECONDS = 300
RANDOM_SIZE = 32
LARGEST_RESOURCE = 1 << 20


@dataclass(frozen=True)
class Attested:
    quote: QuoteInfo
    recipient: Recipient


class Broker:
    def __init__(
        self,
        resources: Path,
        grants: list[Grant],
        trust: PlatformTrust,
        allow_debug: bool = False,
        clock: Clock = time.monotonic,
    ) -> None:
        self._resources, self._grants = resources, grants
        self._admission = Admission(trust, allow_debug)
        # Two tables, so that a flood of challenges cannot push an attested session out.
        self._nonces: ExpiringTable[str] = ExpiringTable(SESSION_SECONDS, clock)
        self._attested: ExpiringTable[Attested] = ExpiringTable(SESSION_SECONDS, clock)
        self._token_key = JWK.generate(kty="EC", crv="P-256")

    def challenge(self, untrusted_body: bytes) -> tuple[str, dict[str, object]]:
        """Returns a new session's id, and the answer."""
        request = messages.decode(untrusted_body, messages.Request)
        if (request.version, request.tee) != (messages.PROTOCOL_VERSION, "sgx"):
            detail = f"this server speaks version {messages.PROTOCOL_VERSION}, for the TEE sgx"
            raise Refusal(HTTPStatus.BAD_REQUEST, detail)
        session = secrets.token_hex(RANDOM_SIZE)
        nonce = base64.b64encode(secrets.token_bytes(RANDOM_SIZE)).decode()
        self._nonces.put(session, nonce)
        return session, {"nonce": nonce, "extra-params": {}}

    async def attest(self, session: str, untrusted_body: bytes, facts: Facts) -> dict[str, str]:
        nonce = self._nonces.take(session)  # whatever follows, it is spent
        if nonce is None:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the session is unknown, expired or used")
        message = messages.decode(untrusted_body, messages.Attestation)
        if message.runtime_data.nonce != nonce:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the nonce is not this session's")
        recipient = Recipient(message.runtime_data.tee_pubkey)
        evidence = message.tee_evidence.primary_evidence
        with refusing_bad_quotes():
            untrusted_quote = evidence.quote + evidence.sigstruct
            info, quote = self._admission.read(untrusted_quote, message.report_data(), facts)
            _require_one_of(self._grants, info)
            info = await self._admission.check_platform(info, quote, facts)
        self._attested.put(session, Attested(info, recipient))
        return {"token": self._token(recipient)}

    def release(self, session: str, untrusted_name: str, facts: Facts) -> dict[str, str]:
        attested = self._attested.get(session)
        if attested is None:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the session is not attested, or has expired")
        facts.update(facts_of(attested.quote))
        if not RESOURCE.fullmatch(untrusted_name):
            raise Refusal(HTTPStatus.NOT_FOUND, "a resource's name is REPOSITORY/TYPE/TAG")
        name = untrusted_name
        try:
            _require_one_of(grants_for(name, self._grants), attested.quote)
        except SgxRewriteError as error:
            detail = f"this enclave may not have {name}"
            raise Refusal(HTTPStatus.FORBIDDEN, detail, str(error)) from error
        return attested.recipient.seal(self._read(name))

    def _read(self, name: str) -> bytes:
        path = self._resources / name
        try:
            with open_regular(path, "put the secret in that file") as file:
                secret = file.read(LARGEST_RESOURCE + 1)
        except SgxRewriteError as error:
            raise Refusal(HTTPStatus.NOT_FOUND, f"there is no {name}", str(error)) from error
        if not 0 < len(secret) <= LARGEST_RESOURCE:
            detail = f"{name} is empty, or larger than {LARGEST_RESOURCE >> 20} MiB"
            raise Refusal(HTTPStatus.NOT_FOUND, detail, "put large data in an encrypted directory")
        return secret

    def _token(self, recipient: Recipient) -> str:
        """The protocol requires one. It opens nothing: only the session's cookie does."""
        now = int(time.time())
        claims = {"iat": now, "exp": now + SESSION_SECONDS, "tee-pubkey": recipient.fields}
        token = JWT({"typ": "JWT", "alg": "ES256"}, {"iss": "sgxrewrite keyserver", **claims})
        token.make_signed_token(self._token_key)
        return str(token.serialize())


def _require_one_of(grants: list[Grant], info: QuoteInfo) -> None:
    errors = []
    for grant in grants:
        try:
            grant.enclave.check(QUOTE, info)
            return
        except SgxRewriteError as error:
            errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    remedy = "; ".join(f"for {it.origin}, {e.cause}" for it, e in zip(grants, errors, strict=True))
    raise SgxRewriteError(QUOTE, "it has no expected identity", remedy or "add one to --identities")
