"""What `audit verify` found."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class AuditAlarm:
    """The first thing that a faithful server and host would not have done.

    The excerpts are printable ASCII, with other bytes escaped as in Python.
    """

    run: int | None
    kind: str  # "log", "image" or "replay"
    cause: str
    connection: int | None = None
    library: str | None = None  # if the connection is to a split library
    request_number: int | None = None  # on that connection, from 1
    request_offset: int | None = None
    response_offset: int | None = None  # of the first byte that differs
    request: str | None = None
    expected: str | None = None  # what the replay answered
    given: str | None = None  # what the host answered


@dataclass(frozen=True)
class AuditedRun:
    number: int
    ended: bool
    connections: int
    requests: int
    unanswered: int
    procedure_calls: int
    host_word: tuple[str, ...]


@dataclass(frozen=True)
class AuditReport:
    faithful: bool
    alarm: AuditAlarm | None
    runs: tuple[AuditedRun, ...]  # that were replayed now, and found faithful
    verified_before: int  # runs up to this one were not replayed again
    host_word: tuple[str, ...]  # in every run


class Unfaithful(Exception):
    def __init__(self, alarm: AuditAlarm) -> None:
        super().__init__(alarm.cause)
        self.alarm = alarm


def bad_log(run: int | None, cause: str) -> Unfaithful:
    return Unfaithful(AuditAlarm(run, "log", cause))
