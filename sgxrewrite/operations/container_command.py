"""What a container would run, as a program and the manifest that starts it in the same way."""

from __future__ import annotations

import dataclasses
import posixpath
import re
import stat
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sgxrewrite.manifest import values
from sgxrewrite.manifest.manifest import PROFILES, Manifest
from sgxrewrite.resolve.root import Root
from sgxrewrite.resolve.system import STANDARD_PATH
from sgxrewrite.resolve.view import View, is_within
from sgxrewrite.support.errors import SgxRewriteError

NAME_IT = "name the PROGRAM to convert"
FIRST_WORD_OF_SCRIPT = re.compile(r"\s*(?:exec\s+)?([\w./+-]+)(?:\s|$)")


class ContainerCommand(NamedTuple):
    program: str  # an absolute path in the container
    manifest: Manifest


def container_command(root: Root, manifest: Manifest) -> ContainerCommand:
    """Adds ENTRYPOINT, CMD, ENV and WORKDIR to `manifest`, where that does not set them itself."""
    view = View(root)
    entrypoint, cmd = (_setting(root, name, _words) for name in ("Entrypoint", "Cmd"))
    if not (command := (*entrypoint, *cmd)):
        cause = "it has neither ENTRYPOINT nor CMD" if root.run_config else "it states no command"
        raise SgxRewriteError(root.archive or root.folder, cause, NAME_IT)
    folder = _setting(root, "WorkingDir", _folder)
    manifest = _with_defaults(
        manifest,
        fixed_arguments=command[1:],
        working_directory=folder,
        trusted_files=(f"{folder}/",) if _holds_the_application(view, folder, manifest) else (),
    )
    variables = {"PATH": ":".join(STANDARD_PATH), **_setting(root, "Env", _variables)}
    variables = {name: value for name, value in variables.items() if not _names(manifest, name)}
    manifest = dataclasses.replace(
        manifest, fixed_environment=variables | manifest.fixed_environment
    )
    program = _find_program(view, command[0], manifest)
    if program is None:
        cause = f"its command {command[0]} is no program in it"
        raise SgxRewriteError(root.archive or root.folder, cause, f"check its PATH, or {NAME_IT}")
    names = _run_next(cmd[:1] if entrypoint else (), manifest.fixed_arguments)
    found = filter(None, (_find_program(view, name, manifest) for name in names))
    included = tuple(dict.fromkeys((*manifest.included_code, *found)))
    return ContainerCommand(program, dataclasses.replace(manifest, included_code=included))


def _setting(root: Root, name: str, check: Callable[[object], Any]) -> Any:
    config = root.run_config if isinstance(root.run_config, dict) else {}
    try:
        return check(config.get(name))
    except (values.BadValue, UnicodeError) as error:
        reason = error.cause if isinstance(error, values.BadValue) else "it is not Unicode"
        cause = f"its config's {name} is unusable: {reason}"
        raise SgxRewriteError(root.archive or root.folder, cause, NAME_IT) from None


def _words(value: object) -> tuple[str, ...]:
    """Docker empties an ENTRYPOINT with [""]."""
    return () if value in (None, [""]) else values.list_of(values.text)(value)


def _folder(value: object) -> str:
    return values.path(posixpath.normpath("/" + values.text(value or "").lstrip("/")))


def _variables(value: object) -> dict[str, str]:
    settings = (each.partition("=") for each in _words(value))
    return {values.variable_name(name): text for name, equals, text in settings if equals}


def _with_defaults(manifest: Manifest, **defaults: Any) -> Manifest:
    profile = PROFILES[manifest.profile]
    unset = {
        field: value
        for field, value in defaults.items()
        if field not in manifest.stated_fields
        and getattr(manifest, field) == getattr(profile, field)
    }
    return dataclasses.replace(manifest, **unset)


def _holds_the_application(view: View, folder: str, manifest: Manifest) -> bool:
    """An empty WORKDIR, or one that the manifest puts elsewhere, is a place for data."""
    found = view.resolve(folder)
    if found is None or found.path == "/" or not stat.S_ISDIR(found.mode):
        return False
    # An absent "/" speaks only of what nothing else names.
    ruled = (*manifest.host_paths, *(path for path in manifest.absent_files if path != "/"))
    is_ruled = any(is_within(it, path.rstrip("/")) for path in ruled for it in (folder, found.path))
    return not is_ruled and bool(view.children(found.path))


def _names(manifest: Manifest, variable: str) -> bool:
    """Whether the manifest has the variable come from elsewhere."""
    patterns = () if manifest.allowed_environment is True else manifest.allowed_environment
    return variable in {*manifest.secret_environment, *manifest.default_environment} or any(
        variable.startswith(pattern[:-1]) if pattern.endswith("*") else variable == pattern
        for pattern in patterns
    )


def _run_next(cmd_program: tuple[str, ...], arguments: tuple[str, ...]) -> Iterator[str]:
    """By custom an entry point ends by running CMD, and the shell form is `sh -c SCRIPT`."""
    yield from (name for name in cmd_program if name in arguments)
    if arguments[-2:-1] == ("-c",) and (found := FIRST_WORD_OF_SCRIPT.match(arguments[-1])):
        yield found[1]


def _find_program(view: View, name: str, manifest: Manifest) -> str | None:
    """As `execvp` would in the container."""
    variables = manifest.default_environment | manifest.fixed_environment
    path = variables.get("PATH", ":".join(STANDARD_PATH))
    for folder in [""] if "/" in name else path.split(":"):
        candidate = posixpath.join(manifest.working_directory or "/", folder, name)
        if view.is_executable(candidate):
            real_path = view.regular_file(candidate)
            plain = posixpath.normpath("/" + candidate.lstrip("/"))
            return plain if view.regular_file(plain) == real_path else real_path
    return None
