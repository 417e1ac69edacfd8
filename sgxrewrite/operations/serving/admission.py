"""The checks of a stranger's quote that do not depend on who it must be."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from sgxrewrite.operations.quotes.verification import (
    PlatformTrust,
    QuoteInfo,
    padded_report_data,
    parse_quote,
    refuse_debug,
)
from sgxrewrite.operations.serving.refusal import Facts, Refusal
from sgxrewrite.support.errors import SgxRewriteError

QUOTE = "the quote"
LOGGED_FIELDS = ("mrenclave", "mrsigner", "product_id", "version", "debug", "simulated")


@dataclass(frozen=True)
class Admission:
    trust: PlatformTrust
    allow_debug: bool = False

    def read(
        self, untrusted_quote: bytes, report_data: bytes, facts: Facts
    ) -> tuple[QuoteInfo, bytes]:
        """The cheap checks. Nothing is proved until `check_platform` has passed too."""
        info, quote = parse_quote(QUOTE, untrusted_quote)
        facts.update(facts_of(info))
        self.trust.check_simulated(QUOTE, info)
        if not self.allow_debug:
            refuse_debug(QUOTE, info)
        if info.report_data != padded_report_data(report_data):
            cause = "its report data is not of this nonce and key"
            raise SgxRewriteError(QUOTE, cause, "do not trust its sender")
        return info, quote

    async def check_platform(self, info: QuoteInfo, quote: bytes, facts: Facts) -> QuoteInfo:
        info = await asyncio.to_thread(self.trust.check_platform, QUOTE, info, quote)
        facts.update(facts_of(info))
        return info


@contextmanager
def refusing_bad_quotes() -> Iterator[None]:
    """An error about anything but the quote is the owner's business, and not the client's."""
    try:
        yield
    except SgxRewriteError as error:
        if error.subject != QUOTE:
            detail = "the server cannot check quotes now; its log says why"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, detail, str(error)) from error
        detail = f"the quote is refused: {error.cause}"
        raise Refusal(HTTPStatus.UNAUTHORIZED, detail, error.remedy) from error


def facts_of(info: QuoteInfo) -> Facts:
    platform = {"platform_status": info.platform_status} if info.platform_status else {}
    return {**{field: getattr(info, field) for field in LOGGED_FIELDS}, **platform}
