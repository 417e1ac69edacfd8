"""Finds the ways in which a locked manifest still lets the host choose the code that runs.

An interpreter's measurement says nothing of the script that it is given. Programs are known by
their names, and what a script does is not looked at, so silence here proves nothing.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sgxrewrite.manifest import interpreters
from sgxrewrite.manifest.command_lines import CommandLine, read_command_line
from sgxrewrite.manifest.interpreters import Interpreter, interpreter_named
from sgxrewrite.manifest.manifest import Allowed, Manifest
from sgxrewrite.manifest.policy_compiler import follow_links
from sgxrewrite.support.errors import SgxRewriteError, printable

DESCRIPTOR_PATHS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/", "/dev/tty")
DEPTH_LIMIT = 8  # of launchers and #! lines, which can form a loop
SHOWN_LIMIT = 5
FIX_SCRIPT = "name a trusted script in arguments.fixed"


def patterns_overlap(one: str, other: str) -> bool:
    """Whether some word matches both. A trailing * matches any rest."""
    return one == other or any(
        pattern.endswith("*") and word.startswith(pattern[:-1])
        for pattern, word in ((one, other), (other, one))
    )


def _lets_through(allowed: Allowed, pattern: str) -> bool:
    return allowed is True or any(patterns_overlap(each, pattern) for each in allowed)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:SHOWN_LIMIT]) + (" and others" if len(names) > SHOWN_LIMIT else "")


@dataclass(frozen=True)
class Steering:
    """A manifest with the files of its image."""

    manifest: Manifest
    files: Mapping[str, bool]  # each regular file, and whether it may run
    links: Mapping[str, str]
    shebang_of: Callable[[str], list[str] | None]  # the words of a file's #! line

    def warnings(self, programs: Sequence[str]) -> list[str]:
        """For images that start with one of these programs."""
        if self.manifest.profile != "locked":
            return []
        fixed, free = self.manifest.fixed_arguments, self.manifest.allowed_arguments
        found = [line for it in programs for line in self._command([it, *fixed], free, 0)]
        found += [*self._variables(), *self._source_files()]
        return [printable(line) for line in dict.fromkeys(found)]

    @cached_property
    def _programs(self) -> dict[str, str]:
        """A path for each name under which the image has code."""
        code = [path for path, may_run in self.files.items() if may_run]
        code += [path for path in self.links if self.files.get(self._real(path))]
        return {posixpath.basename(path): path for path in code}

    def _real(self, path: str) -> str:
        try:
            return follow_links(path, self.links)
        except SgxRewriteError:  # a loop leads to no file
            return path

    def _command(self, words: Sequence[str], free: Allowed, depth: int) -> Iterator[str]:
        """`free` is what the host may add to the words."""
        if depth > DEPTH_LIMIT:
            return
        name, arguments = posixpath.basename(words[0]), words[1:]
        path = self._real(words[0] if words[0].startswith("/") else self._programs.get(name, ""))
        real_name = posixpath.basename(path)
        if self.files.get(path) and (shebang := self.shebang_of(path)):
            yield from self._command([*shebang, path, *arguments], free, depth + 1)
        elif interpreter := interpreter_named(name) or interpreter_named(real_name):
            line = read_command_line(interpreter, arguments)
            for way in self._ways_in(interpreter, line, free):
                yield f"the host can choose what {name} runs, {way}"
        elif interpreters.MULTICALL.fullmatch(name) or interpreters.LAUNCHER.fullmatch(name):
            if command := self._launched(name, arguments):
                free = True if interpreters.FEEDS_ARGUMENTS.fullmatch(name) else free
                yield from self._command(command, free, depth + 1)
            elif free:
                remedy = "name the command in arguments.fixed"
                yield f"the host can choose what {name} runs, through its arguments; {remedy}"

    def _launched(self, launcher: str, arguments: Sequence[str]) -> Sequence[str]:
        if interpreters.MULTICALL.fullmatch(launcher):
            return arguments
        for at, word in enumerate(arguments):
            name = posixpath.basename(word)
            if "=" not in word and (name in self._programs or interpreter_named(name)):
                return arguments[at:]
        return []

    def _ways_in(self, interpreter: Interpreter, line: CommandLine, free: Allowed) -> Iterator[str]:
        if free and not line.has_program:
            yield f"through its arguments; {FIX_SCRIPT}"
        elif _takes_more_code(interpreter, line, free):
            yield "through further arguments; put the program in a trusted script, or allow fewer"
        elif line.options & set(interpreter.reads_stdin.split()) or (
            interpreter.stdin_by_default and not line.has_program
        ):
            yield f"through standard input; {FIX_SCRIPT}"
        for script in line.scripts:
            yield from self._script(script)
        settings = {*line.options, *self.manifest.fixed_environment}
        stoppers = interpreter.isolated_by.split()
        if line.has_program and stoppers and settings.isdisjoint(stoppers):
            yield from self._modules(line, stoppers[0])

    def _absolute(self, path: str) -> str | None:
        """None if it depends on where the host starts the program."""
        path = posixpath.join(self.manifest.working_directory or "", path)
        return self._real(path) if path.startswith("/") else None

    def _script(self, script: str) -> Iterator[str]:
        if script == "-" or script.startswith(DESCRIPTOR_PATHS):
            yield f"through standard input or another descriptor; {FIX_SCRIPT}"
        elif (path := self._absolute(script)) is None:
            yield f"since it chooses the folder that {script} is in; set working_directory"
        elif self._is_the_hosts(path):
            yield f"since {path} is an allowed file; name it in files.trusted"

    def _modules(self, line: CommandLine, option: str) -> Iterator[str]:
        start = self._absolute(line.scripts[0] if line.scripts else "module")
        trees = [path for path in self.manifest.allowed_files if path.endswith("/")]
        if start is not None:
            folder = posixpath.dirname(start)
            trees = [folder] if self._is_the_hosts(posixpath.join(folder, "module")) else []
        if trees:
            remedy = f"keep allowed files elsewhere, or start arguments.fixed with {option}"
            yield f"by putting a module in {_listed(trees)}; {remedy}"

    def _is_the_hosts(self, path: str) -> bool:
        """Whether the most specific rule for a path allows it."""
        manifest = self.manifest
        others = (*manifest.trusted_files, *manifest.absent_files, *manifest.host_paths)
        covering = [
            (len(real), rule in manifest.allowed_files)
            for rule in others
            if (real := self._real(rule)) == path
            or (rule[-1] == "/" and path.startswith(f"{real}/"))
        ]
        if path in self.files:
            covering.append((len(path), False))
        return max(covering, default=(0, False))[1]

    @cached_property
    def _interpreters(self) -> list[Interpreter]:
        """Those that the image has. A child inherits variables, so each of them counts."""
        names = [
            *self._programs,
            *("sh" for it in self._programs if interpreters.MULTICALL.match(it)),
        ]
        return [it for it in dict.fromkeys(map(interpreter_named, sorted(names))) if it]

    def _variables(self) -> Iterator[str]:
        names = [name for each in self._interpreters for name in each.variables.split()]
        if any(map(interpreters.LINKER.fullmatch, self._programs)):
            names += interpreters.LINKER_VARIABLES.split()
        allowed, fixed = self.manifest.allowed_environment, self.manifest.fixed_environment
        if passed := [it for it in names if it not in fixed and _lets_through(allowed, it)]:
            remedy = "take them out of environment.allowed, or set them in environment.fixed"
            yield f"the host can choose code through the variables {_listed(passed)}; {remedy}"

    def _source_files(self) -> Iterator[str]:
        suffixes = tuple(it for each in self._interpreters for it in each.suffixes.split())
        if paths := [path for path in self.manifest.allowed_files if path.endswith(suffixes)]:
            yield f"the host can change the code in {_listed(paths)}; move it to files.trusted"


def _takes_more_code(interpreter: Interpreter, line: CommandLine, free: Allowed) -> bool:
    if interpreter.takes_more == "always" and not line.scripts:
        return bool(free)
    is_open = interpreter.takes_more != "never" and not line.options_ended
    return is_open and _lets_through(free, "-*")
