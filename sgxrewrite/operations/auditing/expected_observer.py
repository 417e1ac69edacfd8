"""Which observers a witness accepts."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from sgxrewrite.operations.auditing.claims import Claims
from sgxrewrite.operations.auditing.observer_image import observer_mrenclave
from sgxrewrite.operations.auditing.server import require_auditable
from sgxrewrite.operations.identity import ExpectedIdentity
from sgxrewrite.operations.quotes.verification import ExpectedEnclave, ImageFacts, QuoteInfo
from sgxrewrite.operations.serving.admission import QUOTE
from sgxrewrite.support.errors import SgxRewriteError

OBSERVERS_KEPT = 16


class ExpectedObserver:
    """`identity` is the observer's. `image` is the server's, and stands for its observer."""

    def __init__(self, identity: ExpectedIdentity, image: Path | None) -> None:
        self._identity, self._image = identity, image
        self._warnings: tuple[str, ...] = ()
        if image is None:
            self._warnings = ExpectedEnclave.of("the command line", identity, None).warnings()
        elif os.path.lexists(image):
            self._server_mrenclave  # noqa: B018
        else:
            self._warnings = (f"{image}: it does not exist yet; it will be read when first needed",)

    def warnings(self) -> tuple[str, ...]:
        return self._warnings

    @functools.cached_property
    def _server_mrenclave(self) -> object:
        """Read once: what replaces the image later is not trusted."""
        assert self._image
        require_auditable(self._image)
        return ImageFacts.read(self._image).fields["mrenclave"]

    def check(self, claims: Claims, info: QuoteInfo) -> None:
        facts = None
        if self._image is not None:
            if claims.image.hex() != self._server_mrenclave:
                cause = f"it observes another image, {claims.image.hex()}"
                raise SgxRewriteError(QUOTE, cause, f"have the host record {self._image}")
            # The observer measures its server, so the claim is now checked against the quote.
            mrenclave = _observer_of(self._image, claims.host, claims.ca)
            facts = ImageFacts({"mrenclave": mrenclave}, why_not_locked="")
        ExpectedEnclave(self._identity, facts).check(QUOTE, info)


@functools.lru_cache(OBSERVERS_KEPT)
def _observer_of(image: Path, host: str, ca: bytes) -> str:
    return observer_mrenclave(image, host, ca)
