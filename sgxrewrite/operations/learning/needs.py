"""What a learning run used, and the draft that is to allow it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sgxrewrite.manifest import values
from sgxrewrite.manifest.manifest import Allowed, Manifest
from sgxrewrite.operations.learning.scene import Scene
from sgxrewrite.support.errors import printable


@dataclass
class Needs:
    """The subjects of the log's records, by kind. See `learning_log` in abi/policy.h.

    A path was opened ("read"), only asked about ("look"), or changed ("write"). Unmeasured code
    was loaded ("code") or executed ("exec"), unless the run had made its file ("made").
    """

    subjects: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def read_log(self, log: bytes) -> None:
        words = [os.fsdecode(word) for word in log.split(b"\0")[:-1]]
        for kind, subject in zip(words[::2], words[1::2], strict=False):
            self.subjects[kind].add(subject)

    def of(self, *kinds: str) -> set[str]:
        return set().union(*(self.subjects[kind] for kind in kinds))

    def code(self, scene: Scene, *kinds: str) -> set[str]:
        """Files that can be measured: the run did not make them."""
        return set(filter(scene.is_file, self.of(*kinds) - self.subjects["write"] - {""}))


@dataclass
class Draft:
    manifest: Manifest
    notes: dict[str, str] = field(default_factory=dict)  # for the reviewer, by path or address
    warnings: list[str] = field(default_factory=list)

    def extended(
        self, known: tuple[str, ...], new: Iterable[str], check: Callable[[object], str]
    ) -> tuple[str, ...]:
        added = []
        for each in sorted(set(new) - set(known)):
            try:
                added.append(check(each))
            except (values.BadValue, UnicodeError):
                self.warnings.append(f"a manifest cannot name {printable(each)}, which was needed")
        return (*known, *added)

    def widened(
        self, known: Allowed, new: Iterable[str], check: Callable[[object], str]
    ) -> Allowed:
        return True if known is True else self.extended(known, new, check)


def literal(value: object) -> str:
    """A word for a list of patterns, in which it must match only itself."""
    if (word := values.text(value)).endswith("*"):
        raise values.BadValue("it would be a wildcard", "fix the argument")
    return word
