"""The public functions, which check their arguments and choose the source and the target."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sgxrewrite.encrypted import faults
from sgxrewrite.encrypted.secret import create_secret, is_guessable, read_secret
from sgxrewrite.operations.encryption import entries
from sgxrewrite.operations.encryption.attributes import give_mode_and_times, give_owner
from sgxrewrite.operations.encryption.copying import Copier, Source, Target, weight_of
from sgxrewrite.operations.encryption.encrypted_source import EncryptedSource
from sgxrewrite.operations.encryption.plain_source import PlainSource
from sgxrewrite.operations.encryption.report import EncryptionReport
from sgxrewrite.operations.encryption.targets import EncryptedTarget, PlainTarget
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors, printable
from sgxrewrite.support.output import StrPath
from sgxrewrite.support.output_tree import atomic_tree, require_vacant

Progress = Callable[[str, int, int], None]

# If nothing else was found, the fault is the whole directory's and there is no output.
FAULTS_OF_A_DIRECTORY = {"wrong-key", "sealed", "newer-format", "plain", "moved", "no-record"}


def encrypt(
    directory: StrPath,
    output: StrPath,
    *,
    secret: StrPath,
    old_secret: StrPath | None = None,
    seen_at: StrPath | None = None,
    ignore_names: bool = False,
    progress: Progress | None = None,
) -> EncryptionReport:
    """Make an encrypted copy of a plain directory, or with `old_secret`, of an encrypted one."""
    if old_secret is None and (seen_at is not None or ignore_names):
        cause = "--seen-at and --ignore-names are for a directory that is encrypted"
        raise SgxRewriteError(directory, cause, "give its secret with --old-secret")
    with _opened(directory, output) as top:
        for tree in (directory, output):
            if _lies_in(secret, tree):
                cause = f"the secret lies in {os.fspath(tree)}, with the files that it protects"
                raise SgxRewriteError(secret, cause, "keep it somewhere else")
        source: Source
        if old_secret is not None:
            source = _encrypted_source(top, directory, old_secret, seen_at, ignore_names)
        elif (source := PlainSource(top)).is_encrypted():
            remedy = "to change its key, give its present secret with --old-secret"
            raise SgxRewriteError(directory, "it is encrypted already", remedy)
        if is_new := not os.path.lexists(secret):
            if os.fspath(secret) == "-":
                remedy = "to read it from standard input, give /dev/stdin"
                raise SgxRewriteError(secret, "a new secret would be made under this name", remedy)
            create_secret(secret)
        key = read_secret(secret)
        report = _copy(source, directory, output, key, progress)
    if is_guessable(key):
        warning = f"{printable(secret)}: the secret is not random, so it may be guessed"
        report = replace(report, warnings=(warning, *report.warnings))
    return replace(report, secret_created=is_new)


def decrypt(
    directory: StrPath,
    output: StrPath,
    *,
    secret: StrPath,
    seen_at: StrPath | None = None,
    ignore_names: bool = False,
    progress: Progress | None = None,
) -> EncryptionReport:
    """Make a plain copy of an encrypted directory."""
    with _opened(directory, output) as top:
        source = _encrypted_source(top, directory, secret, seen_at, ignore_names)
        return _copy(source, directory, output, None, progress)


@contextmanager
def _opened(directory: StrPath, output: StrPath) -> Iterator[int]:
    with explain_os_errors(directory, "open it", "name a directory that you may read"):
        top = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    with entries.closing_descriptor(top):
        if _lies_in(output, directory):
            cause = "the output is the input, or lies in it"
            raise SgxRewriteError(output, cause, "name a new directory somewhere else")
        require_vacant(output)
        try:
            yield top
        except faults.Fault as fault:
            raise SgxRewriteError(directory, fault.cause, fault.remedy) from fault


def _lies_in(path: StrPath, tree: StrPath) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(tree))


def _encrypted_source(
    top: int, directory: StrPath, secret: StrPath, seen_at: StrPath | None, ignore_names: bool
) -> EncryptedSource:
    if seen_at is not None and not os.path.isabs(seen_at):
        remedy = "give the directory's path as the manifest has it"
        raise SgxRewriteError(seen_at, "--seen-at needs an absolute path", remedy)
    path = os.fsencode(os.path.abspath(seen_at or directory))
    return EncryptedSource.top(top, read_secret(secret), path, checks_names=not ignore_names)


def _copy(
    source: Source,
    directory: StrPath,
    output: StrPath,
    secret: bytes | None,
    progress: Progress | None,
) -> EncryptionReport:
    """Without a secret, the output is plain."""
    status, listing = os.fstat(source.descriptor), source.names()
    meter = _Meter("Decrypting" if secret is None else "Encrypting", source, progress)
    with atomic_tree(output) as tree, entries.closing_descriptor(os.open(tree, os.O_RDONLY)) as top:
        target: Target = (
            PlainTarget(top) if secret is None else EncryptedTarget.top(top, secret, status)
        )
        copier = Copier(os.fspath(directory), target, meter.advance)
        copier.copy_entries(source, target, listing, b"")
        report = copier.report()
        _require_some_content(report)
        give_owner(top, os.fsencode(tree), status)
        give_mode_and_times(top, os.fsencode(tree), status.st_mode, status)
        meter.finish()
    return report


def _require_some_content(report: EncryptionReport) -> None:
    kinds = Counter(each.kind for each in report.left_out if each.kind != "unsupported")
    if report.size or not kinds or not FAULTS_OF_A_DIRECTORY.issuperset(kinds):
        return
    [(commonest, _)] = kinds.most_common(1)
    first = next(each for each in report.left_out if each.kind == commonest)
    others = ", and nothing else in the directory opens either" * (kinds.total() > 1)
    raise SgxRewriteError(first.path, first.cause + others, first.remedy)


class _Meter:
    def __init__(self, stage: str, source: Source, progress: Progress | None) -> None:
        self._stage, self._progress, self._done = stage, progress, 0
        files = entries.regular_files(source.descriptor) if progress else ()
        self._total = sum(weight_of(status) for _, _, status in files)

    def advance(self, count: int) -> None:
        self._done = min(self._done + count, self._total)
        if self._progress:
            self._progress(self._stage, self._done, self._total)

    def finish(self) -> None:
        self.advance(self._total)
