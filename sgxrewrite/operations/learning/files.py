"""Decides which rule of the manifest each path of a learning run gets."""

from __future__ import annotations

import posixpath
import re
import stat
from collections import Counter
from collections.abc import Iterable, Set

from sgxrewrite.operations.learning.needs import Needs
from sgxrewrite.operations.learning.packages import CROWD, has_one_purpose, is_small
from sgxrewrite.operations.learning.scene import Scene, parents
from sgxrewrite.resolve.view import is_within

# These differ between machines, or from one moment to the next.
CHANGING_PATHS = (
    *("/proc", "/sys", "/dev", "/run", "/var/run", "/var/log"),
    *("/etc/resolv.conf", "/etc/hosts", "/etc/hostname", "/etc/machine-id", "/etc/mtab"),
)
SYSTEM_FOLDERS = ("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64")
NUMBERED_PATH = re.compile(r"(/proc/(?:self/task/)?|/dev/pts/)\d+(?:/.*)?", re.DOTALL)
# Each spelling of the language is tried in these.
LANGUAGE_FOLDERS = ("/usr/lib/locale", "/usr/share/locale")
TRUSTED_SIZE_LIMIT = 256 << 20


def is_changing(path: str, scene: Scene) -> bool:
    names = (path, scene.real_path(path) or path)
    return any(is_within(name, each) for name in names for each in CHANGING_PATHS)


class FileRules:
    """Paths by key. An allowed one has the note that says why."""

    def __init__(self, scene: Scene, needs: Needs) -> None:
        self._scene, self._needs = scene, needs
        self.trusted: set[str] = set()
        self.allowed: dict[str, str] = {}
        self.absent: set[str] = set()
        self.temporary: set[str] = set()

    def add_written(self, path: str) -> None:
        scene = self._scene
        if numbered := NUMBERED_PATH.fullmatch(path):
            self.allowed[numbered[1]] = "the name that was used has a number in it"
        elif folder := self.scratch_folder_of(path):
            self.temporary.add(f"{folder}/")
        elif scene.exists(path) or f"unix:{path}" in self._needs.subjects["listen"]:
            self.allowed[path] = "written"
        elif folder := next(filter(scene.exists, parents(path)), None):
            self.allowed[f"{folder}/"] = "files came and went here, and their names may change"
        else:  # a rule for "/" would cover every file
            self.allowed[path] = "written"

    def scratch_folder_of(self, path: str) -> str | None:
        """If the run made the path in such a folder, and removed it."""
        scene = self._scene
        for top, folder in zip([path, *parents(path)], parents(path), strict=False):
            is_for_clients = f"unix:{top}" in self._needs.subjects["listen"]
            if folder in scene.scratch_folders and scene.is_new_scratch(top) and not is_for_clients:
                return folder
        return path if path in scene.scratch_folders else None  # O_TMPFILE

    def add_unwritten(self, path: str) -> None:
        """For anything but a folder."""
        if numbered := NUMBERED_PATH.fullmatch(path):
            self.allowed[numbered[1]] = "the name that was used has a number in it"
        elif not self._scene.exists(path) and not is_changing(path, self._scene):
            self._add_missing(path)
        elif reason := self.reason_not_to_trust(path):
            self.allowed[path] = reason
        else:
            self.trusted.add(path)

    def _add_missing(self, path: str) -> None:
        """A name such as /tmp/.java_pid4711 will be another in the next run."""
        folder = self.scratch_folder_of(path)
        if folder and re.search(r"\d\d", path.removeprefix(f"{folder}/").split("/")[0]):
            self.temporary.add(f"{folder}/")
        else:
            self.absent.add(path)

    def reason_not_to_trust(self, path: str) -> str | None:
        scene = self._scene
        if scene.is_script(path):
            return None  # wherever it lies and whoever may read it, the host must not change it
        if is_changing(path, scene):
            return "differs between machines or runs"
        status = scene.status(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            return "not a regular file"
        if scene.has_changed(path):
            return "something else changed it during the run"
        if scene.is_container:  # the host will not have it
            return None
        if scene.is_private(path):
            return "private, and an image shows its trusted files to anyone"
        if status.st_size > TRUSTED_SIZE_LIMIT:
            return "too large to copy into the image unasked"
        is_the_systems = any(is_within(path, each) for each in SYSTEM_FOLDERS)
        if path not in self._needs.subjects["read"] and not is_the_systems:
            return "looked at and not opened, so its owner, mode or time may matter"
        return None

    def add_folders(self, folders: Set[str], in_image: Set[str]) -> None:
        """Call it last. `in_image` has every path that the image will hold."""
        scene, opened = self._scene, self._needs.subjects["read"]
        named = (*self.trusted, *self.allowed, *self.temporary, *folders)
        on_the_way = {it for path in named for it in parents(path)} | in_image | {"/dev"}
        written_in = set(map(posixpath.dirname, self._needs.subjects["write"]))
        searched = {
            posixpath.dirname(path).removesuffix("/__pycache__")
            for path in (*self.trusted, *self._needs.of("read", "look") & in_image)
            if scene.is_script(path)
        }
        for path in sorted(folders):
            is_library = path.endswith(("/dist-packages", "/site-packages"))
            # An interpreter lists the folders of its modules, and the host should not edit that.
            is_for_modules = is_library or (path in searched and path != scene.working_directory)
            # A program asks the status of /proc to learn whether it is mounted.
            is_passed = path not in opened | written_in and path not in ("/proc", "/sys")
            if path in on_the_way and (is_for_modules or is_passed):
                continue
            if is_library:
                self.absent.add(path)
            elif scene.is_container and path not in written_in and self._may_copy(path):
                self.trusted.add(f"{path}/")
            elif f"{path}/" not in self.temporary:
                self.allowed.setdefault(path, "the folder's listing, not its files")

    def _may_copy(self, folder: str) -> bool:
        scene = self._scene
        is_the_hosts = is_changing(folder, scene) or folder in scene.scratch_folders
        return not is_the_hosts and is_small(folder, scene)

    def shorten(self, in_image: Set[str]) -> None:
        """Fewer and wider rules, where that gives the host no say over what is measured."""
        self.trusted -= {real for it in self.trusted if (real := self._scene.real_path(it)) != it}
        measured = {it for path in self.trusted for it in parents(path)} | in_image
        self._widen_allowed(measured)
        trees = {it[:-1] for it in self.allowed if it.endswith("/")}
        self.allowed = {
            rule: note
            for rule, note in self.allowed.items()
            if trees.isdisjoint(parents(rule)) and rule not in trees
        }
        # Nothing lies below a trusted file, though Python tries one as a package's folder.
        trees |= {it[:-1] for it in self.temporary} | self.trusted
        needed = measured | {it for path in self.allowed for it in (path, *parents(path))}
        self.absent = self._fewer_absent(
            [path for path in self.absent if trees.isdisjoint(parents(path))], needed
        )

    def _widen_allowed(self, measured: Set[str]) -> None:
        """A folder that the run made, or filled, will hold other names in another run."""
        scene, written = self._scene, self._needs.subjects["write"]
        counts = Counter(posixpath.dirname(it.rstrip("/")) for it in self.allowed)
        for folder, count in counts.items():
            is_full = count >= CROWD or folder in written
            if is_full and folder not in measured and has_one_purpose(folder, scene):
                is_output = any(is_within(path, folder) for path in written)
                self.allowed[f"{folder}/"] = "written" if is_output else "many files were used"

    def _fewer_absent(self, paths: Iterable[str], needed: Set[str]) -> set[str]:
        scene = self._scene

        def first_missing(path: str) -> str:
            missing = (it for it in parents(path) if not scene.exists(it) and it not in needed)
            return [path, *missing][-1]

        tops = set(map(first_missing, paths))
        counts = Counter(it for path in tops for it in parents(path))
        tops |= {
            folder
            for folder, count in counts.items()
            if folder in LANGUAGE_FOLDERS
            or (count > 1 and folder not in needed and has_one_purpose(folder, scene))
        }
        if not tops.isdisjoint(LANGUAGE_FOLDERS):  # the first error will look for translations
            tops.update(LANGUAGE_FOLDERS)
        return outermost(tops)


def outermost(paths: Set[str]) -> set[str]:
    return {path for path in paths if paths.isdisjoint(parents(path))}
