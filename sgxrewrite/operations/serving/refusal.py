"""Why a request is not granted."""

from __future__ import annotations

from http import HTTPStatus

from sgxrewrite.support.errors import printable

LONGEST_DETAIL = 500

# What a decision rested on, for the log. Never a secret, a nonce or a session's id.
Facts = dict[str, object]


class Refusal(Exception):
    """The client reads `detail`. Only the log gets `remedy`, which may name the owner's files."""

    def __init__(self, status: HTTPStatus, detail: str, remedy: str = "") -> None:
        super().__init__(detail)
        self.status = status
        self.detail = printable(detail[:LONGEST_DETAIL])
        self.remedy = remedy
