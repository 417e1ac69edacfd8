"""Joins the functions that must keep their distance into units."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sgxrewrite.passes.shuffle import reasons
from sgxrewrite.passes.shuffle.pieces import Code, Piece


@dataclass
class Unit:
    functions: list[Piece]
    start: int
    end: int


def join_units(code: Code, runners_on: Iterable[Piece]) -> list[Unit]:
    """A short jump cannot be mended, so its function moves with its target and all between."""
    pieces, runners = code.pieces, set(runners_on)
    spans: dict[int, range] = {}
    for index, piece in enumerate(pieces):
        homes = [code.index_at(each) if code.piece_at(each) else -1 for each in piece.short_jumps]
        span = range(min([index, *homes]), max([index + (piece in runners), *homes]) + 1)
        is_outside = span.start < 0 or span.stop > len(pieces)
        if is_outside or any(
            pieces[each].padded_end != pieces[each + 1].start for each in span[:-1]
        ):
            piece.pin_for(reasons.TIED)
        elif len(span) > 1:
            spans[index] = span
    _pin_the_tied(pieces, spans)

    joined = {it for index, span in spans.items() if not pieces[index].pin for it in span[1:]}
    units: list[Unit] = []
    for index, piece in enumerate(pieces):
        if index in joined:
            units[-1].functions.append(piece)
            units[-1].end = piece.end
        elif not piece.pin:
            units.append(Unit([piece], piece.start, piece.end))
    return units


def _pin_the_tied(pieces: list[Piece], spans: dict[int, range]) -> None:
    dependents: defaultdict[int, list[int]] = defaultdict(list)
    for index, span in spans.items():
        for member in span:
            dependents[member].append(index)
    pending = [index for index in dependents if pieces[index].pin]
    while pending:
        for index in dependents.get(pending.pop(), ()):
            if not pieces[index].pin:
                pieces[index].pin = reasons.TIED
                pending.append(index)
