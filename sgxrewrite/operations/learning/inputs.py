"""What a learning run is given, and how much of that the manifest leaves to the host."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from sgxrewrite.manifest import values
from sgxrewrite.manifest.interpreters import code_variables
from sgxrewrite.manifest.manifest import Allowed, Manifest
from sgxrewrite.manifest.steering import patterns_overlap
from sgxrewrite.operations.learning.needs import Draft, Needs, literal
from sgxrewrite.operations.learning.scene import Scene
from sgxrewrite.support.errors import SgxRewriteError, printable

# Which variables a program reads cannot be seen, so it is given only these and the user's choice.
USUAL_VARIABLES = ("LANG", "LOGNAME", "TERM", "TMPDIR", "TZ", "USER")
# These say where programs, modules and start-up files are looked for, so they are fixed.
PLACE_VARIABLES = ("HOME", "PATH")


def _matches(allowed: Allowed, word: str) -> bool:
    return allowed is True or any(
        word.startswith(each[:-1]) if each.endswith("*") else word == each for each in allowed
    )


def fix_arguments(draft: Draft, words: Sequence[str]) -> Sequence[str]:
    """Fix as many as the draft's earlier runs permit. Returns those that the host gives."""
    fixed, allowed = draft.manifest.fixed_arguments, draft.manifest.allowed_arguments
    if not fixed and not allowed:
        draft.manifest = replace(draft.manifest, fixed_arguments=tuple(map(_argument, words)))
        return ()
    pairs = zip(fixed, words, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if all(_matches(allowed, word) for word in words) or (allowed and not shared):
        return words
    if not shared:
        cause = "the manifest fixes other arguments"
        remedy = "begin with those, or take arguments.fixed out of it to fix these instead"
        raise SgxRewriteError(words[0], cause, remedy)
    if loosened := [*fixed[shared:], *words[shared:]]:
        names = printable(" ".join(dict.fromkeys(loosened)))
        draft.warnings.append(f"the runs differ, so the host may now give or leave out: {names}")
    allowed = draft.widened(allowed, fixed[shared:], literal)
    draft.manifest = replace(
        draft.manifest, fixed_arguments=fixed[:shared], allowed_arguments=allowed
    )
    return words[shared:]


def _argument(word: str) -> str:
    try:
        return values.text(word)
    except (values.BadValue, UnicodeError):
        cause = "a manifest cannot hold this argument"
        raise SgxRewriteError(word[:200], cause, "use UTF-8, and less than 128 KiB") from None


def choose_variables(draft: Draft, asked: Iterable[str], in_container: bool) -> None:
    """Allow the usual variables and those asked for, but fix any that could carry code."""
    known = draft.manifest.allowed_environment
    if known is True:
        return
    usual = [name for name in os.environ if name in USUAL_VARIABLES or name.startswith("LC_")]
    if in_container:  # this machine's would name languages and folders that it lacks
        usual = []
    defaults = draft.manifest.default_environment
    usual = sorted(name for name in usual if name not in defaults)
    places = [name for name in PLACE_VARIABLES if not in_container and name not in defaults]
    names = [*usual, *(name for pattern in asked for name in _spelled_out(pattern))]
    names = [name for name in names if name not in draft.manifest.secret_environment]
    allowed = tuple(dict.fromkeys([*known, *(it for it in names if not _may_carry_code(it))]))
    fixed = dict(draft.manifest.fixed_environment)
    for name in dict.fromkeys([*places, *names]):
        if name in fixed or _matches(allowed, name) or name not in os.environ:
            continue
        try:
            fixed |= values.variables({name: os.environ[name]})
        except (values.BadValue, UnicodeError):
            draft.warnings.append(f"a manifest cannot hold the value of {printable(name)}")
            continue
        if name not in PLACE_VARIABLES:
            draft.warnings.append(f"{printable(name)} can carry code, so its value is fixed")
    draft.manifest = replace(draft.manifest, allowed_environment=allowed, fixed_environment=fixed)


def shorten_search_path(manifest: Manifest, needs: Needs, scene: Scene) -> Manifest:
    """Takes out of PATH, and out of the needs, the folders in which nothing was found."""
    folders = manifest.fixed_environment["PATH"].split(":")
    paths = needs.of("read", "look", "code", "exec") | set(manifest.included_code)
    used = {posixpath.dirname(path) for path in paths if scene.is_file(path)} | {"/usr/bin"}
    kept = [it for it in folders if posixpath.normpath(it) in used or not it.startswith("/")]
    dropped = {posixpath.normpath(it) for it in folders if it not in kept}
    for kind in ("read", "look"):
        needs.subjects[kind] -= {
            path
            for path in needs.subjects[kind]
            if (posixpath.dirname(path) in dropped and not scene.exists(path))
            or (path in dropped and kind == "look")
        }
    search_path = ":".join(dict.fromkeys(kept)) or "/usr/bin"
    return replace(manifest, fixed_environment=manifest.fixed_environment | {"PATH": search_path})


def _may_carry_code(pattern: str) -> bool:
    return any(patterns_overlap(pattern, each) for each in code_variables())


def _spelled_out(pattern: str) -> list[str]:
    """A pattern that would let code through gives way to the names that it matches now."""
    if not _may_carry_code(pattern):
        return [pattern]
    return [
        it for it in sorted(os.environ) if _matches((pattern,), it) and it not in PLACE_VARIABLES
    ]


def host_variables(allowed: Allowed) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _matches(allowed, name)}
