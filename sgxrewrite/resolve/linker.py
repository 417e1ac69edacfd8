"""Finds one program's libraries as glibc's or musl's dynamic linker would, running nothing."""

from __future__ import annotations

import posixpath
import re
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from sgxrewrite.elf.reader import ElfError, Linkage
from sgxrewrite.resolve.system import System
from sgxrewrite.support.errors import SgxRewriteError

# musl answers these names with itself.
MUSL_OWN_NAMES = re.compile(r"lib(c|pthread|rt|m|dl|util|xnet)\.")
# $LIB is fixed when ld.so is built; these are the values in use.
LIB_VALUES = ("lib/x86_64-linux-gnu", "lib64", "lib")
PROCESSOR_FOLDERS = tuple(f"glibc-hwcaps/x86-64-v{level}" for level in (2, 3, 4))


@dataclass(frozen=True, eq=False)
class Loaded:
    path: str  # as the dynamic linker will name it
    real_path: str
    linkage: Linkage
    reason: str
    parent: Loaded | None

    @property
    def origin(self) -> str:
        return posixpath.dirname(self.path if self.parent else self.real_path)

    def lineage(self) -> Iterator[Loaded]:
        each: Loaded | None = self
        while each is not None:
            yield each
            each = each.parent


def _expand(path: str, origin: str) -> list[str]:
    """The absolute paths that a path with $ORIGIN, $LIB or $PLATFORM may stand for."""

    def with_lib(lib: str) -> str:
        values = {"ORIGIN": origin, "LIB": lib, "PLATFORM": "x86_64"}
        token = r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)\b)"
        return re.sub(token, lambda match: values[match[1] or match[2]], path)

    paths = dict.fromkeys(map(with_lib, LIB_VALUES)) if "$" in path else [path]
    return [each for each in paths if each.startswith("/")]


class Linker:
    """The objects of one process.

    `preferred` and `spare` are the user's own libraries by name. They come before and after the
    system's, and the generated search files lead the real dynamic linker to them.
    """

    def __init__(
        self, system: System, preferred: Mapping[str, str], spare: Mapping[str, str]
    ) -> None:
        self.system = system
        self.objects: list[Loaded] = []
        self.searched: dict[str, str] = {}  # libraries that no RPATH or RUNPATH leads to
        self.is_musl = False
        self._preferred = preferred
        self._spare = spare
        self._names: set[str] = set()
        self._paths: set[str] = set()
        self._pending: deque[Loaded] = deque()

    def load_program(self, path: str, reason: str) -> list[SgxRewriteError]:
        """Load the first object and what it needs. Returns an error for each missing one."""
        if problem := self._open(path, reason, None):
            raise problem
        program = self.objects[0]
        if (interpreter := program.linkage.interpreter) is not None:
            self.is_musl = "musl" in posixpath.basename(interpreter)
            if not interpreter.startswith("/") or not self.system.view.regular_file(interpreter):
                cause = f"its dynamic linker {interpreter} is missing"
                remedy = "install it, or give --root a tree that has it"
                return [SgxRewriteError(self._shown_name(program), cause, remedy)]
            if problem := self._open(interpreter, "dynamic linker", program):
                return [problem]
        return self._load_pending()

    def load_plugin(self, path: str, reason: str) -> list[SgxRewriteError]:
        """What `dlopen` of a path by the program would load."""
        if self.system.view.regular_file(path):
            self._open(path, reason, self.objects[0])
        return self._load_pending()

    def load_by_name(self, name: str, reason: str, caller: Loaded | None = None) -> None:
        """What `dlopen` of a name would load, if the system has it."""
        self._search(name, reason, caller or self.objects[0])
        self._load_pending()

    def load_needs_of(self, packed: Loaded, at_hand: Container[str]) -> list[str]:
        """Load what an object from an archive needs of the system. Returns the missing names."""
        reason = f"needed by {posixpath.basename(packed.path)}"
        interpreter = packed.linkage.interpreter
        wanted = [*([interpreter] if interpreter else []), *packed.linkage.needed]
        missing = [it for it in wanted if it not in at_hand and self._search(it, reason, packed)]
        self._load_pending()
        return missing

    def _shown_name(self, loaded: Loaded) -> str:
        return self.system.view.shown_name(loaded.real_path)

    def _open(self, path: str, reason: str, parent: Loaded | None) -> ElfError | None:
        real_path = self.system.view.regular_file(path)
        assert real_path is not None
        linkage = self.system.linkage(real_path)
        if isinstance(linkage, ElfError):
            return linkage
        if path not in self._paths:
            self._paths.add(path)
            self._names.add(linkage.soname or path)
            self.objects.append(Loaded(path, real_path, linkage, reason, parent))
            self._pending.append(self.objects[-1])
        return None

    def _load_pending(self) -> list[SgxRewriteError]:
        problems = []
        while self._pending:
            requester = self._pending.popleft()
            reason = f"needed by {posixpath.basename(requester.path)}"
            for name in requester.linkage.needed:
                if problem := self._search(name, reason, requester):
                    problems.append(problem)
        return problems

    def _search(self, name: str, reason: str, requester: Loaded) -> SgxRewriteError | None:
        if name in self._names or (self.is_musl and MUSL_OWN_NAMES.match(name)):
            return None
        unsuitable = None
        for path, by_own_path in self._candidates(name, requester):
            if not self.system.view.regular_file(path):
                continue
            if problem := self._open(path, reason, requester):
                unsuitable = unsuitable or problem
                continue
            self._names.add(name)
            if by_own_path:
                self._open_processor_variants(path, reason, requester)
            else:
                self.searched[name] = path
            return None
        return unsuitable or SgxRewriteError(
            self._shown_name(requester),
            f"it needs the library {name}, which was not found",
            "install it, name its file with --include, or give --root a tree that has it",
        )

    def _open_processor_variants(self, path: str, reason: str, requester: Loaded) -> None:
        """Along an object's own search path, ld.so chooses among these at run time."""
        folder, name = posixpath.split(path)
        for variant in PROCESSOR_FOLDERS:
            if self.system.view.regular_file(variant_path := f"{folder}/{variant}/{name}"):
                self._open(variant_path, reason, requester)

    def _candidates(self, name: str, requester: Loaded) -> Iterator[tuple[str, bool]]:
        """Paths in the order of search, and whether the objects themselves lead to each."""
        if "/" in name:
            yield from ((path, True) for path in _expand(name, requester.origin))
            return
        for folder in self._own_folders(requester):
            yield posixpath.join(folder, name), True
        if name in self._preferred:
            yield self._preferred[name], False
        if self.is_musl:
            yield from ((posixpath.join(each, name), False) for each in self.system.musl_folders)
        else:
            yield from ((path, False) for path in self.system.glibc_candidates(name))
        if name in self._spare:
            yield self._spare[name], False

    def _own_folders(self, requester: Loaded) -> Iterator[str]:
        variable = [(self.objects[0], self.system.library_path)]
        lineage = requester.lineage()
        if self.is_musl:
            lists = variable + [(it, it.linkage.runpath or it.linkage.rpath) for it in lineage]
        elif requester.linkage.runpath is not None:
            lists = [*variable, (requester, requester.linkage.runpath)]
        else:
            lists = [(it, it.linkage.rpath) for it in lineage] + variable
        for owner, folders in lists:
            for folder in folders.split(":") if folders else ():
                yield from _expand(folder, owner.origin)
