"""Progress bars."""

from __future__ import annotations

import sys
from contextlib import ExitStack

import click


class StageBars(ExitStack):
    """One bar for each stage, if standard error is a terminal. It counts items, or else bytes."""

    def __init__(self, *, counts_items: bool = True) -> None:
        super().__init__()
        self._counts_items = counts_items
        self._stage: str | None = None

    def show(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self.close()
            self._stage = stage
            self._bar = self.enter_context(
                click.progressbar(
                    length=total,
                    label=f"{stage:9}",
                    show_pos=self._counts_items,
                    show_eta=not self._counts_items,
                    file=sys.stderr,
                    hidden=not sys.stderr.isatty(),
                )
            )
        self._bar.update(done - self._bar.pos)
