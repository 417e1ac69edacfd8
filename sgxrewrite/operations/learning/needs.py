"""Turns the log of a learning run into the manifest that would have allowed it."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from sgxrewrite.manifest import values
from sgxrewrite.manifest.interpreters import is_source_file
from sgxrewrite.manifest.manifest import Allowed, Manifest
from sgxrewrite.resolve.view import is_within
from sgxrewrite.support.errors import printable

# Reading one of these can block, or have effects.
KERNEL_PATHS = ("/proc", "/sys")
# These differ between machines, or from one moment to the next.
CHANGING_PATHS = (
    *("/proc", "/sys", "/dev", "/run", "/var/run", "/var/log"),
    *("/etc/resolv.conf", "/etc/hosts", "/etc/hostname", "/etc/machine-id", "/etc/mtab"),
)
NUMBERED_PATH = re.compile(r"(/proc/(?:self/task/)?|/dev/pts/)\d+(?:/.*)?", re.DOTALL)
TRUSTED_SIZE_LIMIT = 256 << 20


@dataclass
class Needs:
    """The subjects of the log's records, by kind. See `learning_log` in abi/policy.h."""

    subjects: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def read_log(self, log: bytes) -> None:
        words = [os.fsdecode(word) for word in log.split(b"\0")[:-1]]
        for kind, subject in zip(words[::2], words[1::2], strict=False):
            self.subjects["read" if kind == "look" else kind].add(subject)

    def code(self, *kinds: str) -> set[str]:
        """Files that can be measured: the run did not make them."""
        paths = set().union(*(self.subjects[kind] for kind in kinds))
        return {path for path in paths - self.subjects["write"] if os.path.isfile(path)}


@dataclass
class Draft:
    manifest: Manifest
    notes: dict[str, str] = field(default_factory=dict)  # for the reviewer, by path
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


def draft_manifest(base: Manifest, needs: Needs) -> Draft:
    draft, subjects = Draft(base), needs.subjects
    code = needs.code("code", "exec")
    for path in sorted((subjects["code"] | subjects["exec"]) - code):
        if path in subjects["write"] or not path:
            name = printable(path) or "a file without a path"
            draft.warnings.append(f"the run made and ran {name}, which cannot be measured")
    only_read = subjects["read"] - code - subjects["write"]
    scripts = {path for path in only_read if _is_script(path)}
    files = _sort_files(only_read - scripts, subjects["write"], draft.notes)
    files["trusted"] |= scripts
    for path in sorted(it for it in scripts if not os.stat(it).st_mode & stat.S_IROTH):
        reason = "it is code, so it is trusted, and anyone who has the image can read it"
        draft.warnings.append(f"{printable(path)} is private, but {reason}")
    environment = dict(base.fixed_environment)
    if any(path.endswith(".py") for path in files["trusted"]):
        # The learning run wrote no bytecode, so no path for it is allowed.
        environment.setdefault("PYTHONDONTWRITEBYTECODE", "1")
    draft.manifest = replace(
        base,
        trusted_files=draft.extended(base.trusted_files, files["trusted"], values.path),
        allowed_files=draft.extended(base.allowed_files, files["allowed"], values.path),
        # Python uses its bytecode only if the source has the time that it remembers.
        keep_file_times=base.keep_file_times or any(it.endswith(".pyc") for it in files["trusted"]),
        absent_files=draft.extended(base.absent_files, files["absent"], values.path),
        included_code=draft.extended(base.included_code, code, values.path),
        generated_code=base.generated_code or bool(subjects["generated"]),
        shared_memory=base.shared_memory or bool(subjects["shared"]),
        fixed_environment=environment,
        allowed_arguments=draft.widened(base.allowed_arguments, subjects["argument"], literal),
        connect=draft.widened(base.connect, subjects["connect"], values.address),
        listen=draft.widened(base.listen, subjects["listen"], values.address),
        host_signals=draft.widened(base.host_signals, subjects["signal"], values.signal_name),
        allowed_syscalls=draft.widened(
            base.allowed_syscalls, subjects["syscalls"], values.syscall_group
        ),
    )
    return draft


def _is_script(path: str) -> bool:
    """Wherever it lies and whoever may read it, the host must not be left to change it."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    if is_source_file(path):
        return True
    if any(is_within(each, it) for each in (path, os.path.realpath(path)) for it in KERNEL_PATHS):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _sort_files(read: set[str], written: set[str], notes: dict[str, str]) -> dict[str, set[str]]:
    files: dict[str, set[str]] = {"trusted": set(), "allowed": set(), "absent": set()}
    # A rule for "/" would cover every file, so the root gets none.
    for path in sorted((read | written) - {"/"}):
        key, rule, note = _for_written(path) if path in written else _for_read(path)
        if numbered := NUMBERED_PATH.fullmatch(path):
            key, rule, note = "allowed", numbered[1], "the name that was used has a number in it"
        files[key].add(rule)
        if note:
            notes.setdefault(rule, note)
    trees = [rule for rule in files["allowed"] if rule.endswith("/")]
    for key in ("allowed", "absent"):
        files[key] = {
            rule
            for rule in files[key]
            if not any(rule != tree and is_within(rule, tree[:-1]) for tree in trees)
        }
    return files


def _for_written(path: str) -> tuple[str, str, str]:
    folder = path
    while not os.path.lexists(folder):
        folder = posixpath.dirname(folder)
    if folder in (path, "/"):
        return "allowed", path, "written"
    return "allowed", folder + "/", "temporary files, whose names may change"


def _for_read(path: str) -> tuple[str, str, str]:
    if any(is_within(each, it) for each in (path, os.path.realpath(path)) for it in CHANGING_PATHS):
        return "allowed", path, "differs between machines or runs"
    try:
        status = os.stat(path)
    except OSError as error:
        if os.path.lexists(path) or isinstance(error, PermissionError):
            return "allowed", path, "could not be read"
        return "absent", path, ""
    if stat.S_ISDIR(status.st_mode):
        return "allowed", path, "the folder's listing, not its files"
    if not stat.S_ISREG(status.st_mode):
        return "allowed", path, "not a regular file"
    if not status.st_mode & stat.S_IROTH:
        return "allowed", path, "private, and an image shows its trusted files to anyone"
    if status.st_size > TRUSTED_SIZE_LIMIT:
        return "allowed", path, "too large to copy into the image unasked"
    return "trusted", path, ""
