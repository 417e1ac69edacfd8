"""Finds the request and the response at which a replay differed."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from sgxrewrite.operations.auditing.report import AuditAlarm
from sgxrewrite.operations.auditing.trace import Kind, Record

LONGEST = 120
CONTEXT = 40  # bytes of a response before the one that differs


def quoted(data: bytes, starts_earlier: bool = False) -> str:
    """Safe on a terminal. Dots stand for what is left out."""
    text = data[:LONGEST].decode("latin-1").encode("unicode_escape").decode().replace('"', '\\"')
    return f'{"..." * starts_earlier}"{text}"{"..." * (len(data) > LONGEST)}'


def with_request(
    alarm: AuditAlarm, records: Iterable[Record], offset: int, produced: bytes
) -> AuditAlarm:
    """`offset` is where the connection's output differs, and `produced` the replay's from there.

    The request is the input that came last before that output.
    """
    request = agreed = given = b""
    number = request_offset = input_size = output_size = response_start = 0
    library, is_answered = None, True
    for kind, _, data in (it for it in records if it.connection == alarm.connection):
        if kind == Kind.LIBRARY:
            library = quoted(data)[1:-1]
        elif kind == Kind.INPUT and given:
            break
        elif kind == Kind.INPUT:
            if is_answered:
                number, request_offset, response_start = number + 1, input_size, output_size
                request = agreed = b""
            request += data[: LONGEST + 1 - len(request)]
            input_size, is_answered = input_size + len(data), False
        elif kind == Kind.OUTPUT:
            before = max(0, offset - output_size)
            agreed = (agreed + data[:before])[-CONTEXT:]
            given += data[before : before + LONGEST + 1]
            output_size, is_answered = output_size + len(data), True
            if len(given) > LONGEST:
                break
    starts_earlier = offset - len(agreed) > response_start
    alarm = replace(
        alarm,
        library=library,
        response_offset=offset,
        given=quoted(agreed + given, starts_earlier),
        expected=quoted(agreed + produced, starts_earlier),
    )
    if library or not number:
        return alarm
    return replace(
        alarm, request_number=number, request_offset=request_offset, request=quoted(request)
    )


def last_to_ask(records: Iterable[Record]) -> int | None:
    """The connection that had the last input."""
    inputs = deque((it.connection for it in records if it.kind == Kind.INPUT), maxlen=1)
    return inputs.pop() if inputs else None


def with_last_request(alarm: AuditAlarm, records: Iterable[Record]) -> AuditAlarm:
    """For a replay that went astray before any output differed."""
    found = with_request(alarm, records, sys.maxsize, b"")
    return replace(found, response_offset=None, expected=None, given=None)
