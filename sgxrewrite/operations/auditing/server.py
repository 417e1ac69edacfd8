"""The audited server: starts it under `loader-audit`, to record it or to replay it."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sgxrewrite.support.output import StrPath


@dataclass(frozen=True)
class Verdict:
    """What the replay of one run found."""

    faithful: bool
    cause: str = ""  # why not
    records: int = 0  # how many of the trace's were reached; the last is the one that differs
    connection: int | None = None  # the one that differs, if the cause lies in one
    input_offset: int = 0  # how much of it the server had read
    output_offset: int = 0  # how much of its output agreed with the trace
    # A change of a file that a kill may have cut off, as text. Keep it with the files, and give it
    # to the next run's replay.
    doubt: str | None = None


def require_auditable(image: StrPath) -> None:
    """Raise SgxRewriteError, with the reason, unless this image can be recorded."""
    raise NotImplementedError


def start_recording(
    image: StrPath, advice: StrPath, folder: StrPath, arguments: Sequence[str] = (), **options: Any
) -> subprocess.Popen[bytes]:
    """Create `advice` and start the server. Other options are those of `subprocess.Popen`.

    The Unix socket `folder/server` appears once the server listens. The server calls its split
    libraries at `folder/procedures`.
    """
    raise NotImplementedError


def replay(
    image: StrPath,
    advice: StrPath,
    records: Iterable[bytes],
    root: StrPath,
    doubt: str | None = None,
) -> Verdict:
    """Run the server again, in a sandbox whose root is the scratch folder `root`, which it changes.

    `records` yields the checked records of the trace, any number at a time, without the groups'
    headers and tags. It may block while the run goes on, and must end when the run has. An
    exception that it raises ends the replay, and is raised again here. `doubt` is the last run's.
    """
    raise NotImplementedError
