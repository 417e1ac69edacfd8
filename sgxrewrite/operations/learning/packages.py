"""From the files that one run used to the wholes that they are part of, which other runs need."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Set

from sgxrewrite.manifest.interpreters import is_source_file
from sgxrewrite.operations.learning.scene import KERNEL_PATHS, PRIVATE_NAME, Scene, parents
from sgxrewrite.resolve.view import is_within

# An application's own libraries come whole, however large. Group 1 is the tree.
OWN_LIBRARIES = re.compile(r"(.*?/(?:site-packages|node_modules|vendor/bundle))/.*", re.DOTALL)
# The system's serve many programs, so there each package stands alone.
SYSTEM_LIBRARIES = re.compile(
    r"/usr/(?:local/)?(?:lib(?:64)?/python[.\d]*/(?:dist|site)-packages|lib/node_modules"
    r"|share/nodejs)|/var/lib/gems/[^/]+/gems|.*/\.local/lib/python[.\d]*/site-packages"
)
# What the system's packages keep beside their programs. Group 1 is the tree.
SYSTEM_DATA = re.compile(
    r"(/usr/(?:local/)?(?:share/(?!(?:doc|man|info|locale|misc|java)/)|lib/locale/)[^/]+"
    r"|/etc/ssl/certs)/.*",
    re.DOTALL,
)
# What a library reads only when some feature is first used, which a run may not have come to.
LATE_SETTINGS = {"libcrypto.so": "/usr/lib/ssl/openssl.cnf", "libjvm.so": "/etc/timezone"}
DATA_SIZE_LIMIT = 64 << 20
SOURCE_SIZE_LIMIT = 4 << 20
# From this many files on, their folder is taken to be what matters.
CROWD = 4


def packages_of(used: Set[str], scene: Scene) -> set[str]:
    """The trees that hold these files."""
    libraries = set(filter(None, (_library_of(path, scene) for path in used)))
    rest = [path for path in used if libraries.isdisjoint(parents(path))]
    data = {found[1] for found in map(SYSTEM_DATA.fullmatch, rest) if found}
    counts = Counter(posixpath.dirname(path) for path in rest if data.isdisjoint(parents(path)))
    crowded = (it for it, count in counts.items() if count >= CROWD)
    data |= {it for it in crowded if has_one_purpose(it, scene) and not scene.is_private(it)}
    return libraries | {tree for tree in data if is_small(tree, scene)}


def _library_of(path: str, scene: Scene) -> str | None:
    for child, folder in zip([path, *parents(path)], parents(path), strict=False):
        if SYSTEM_LIBRARIES.fullmatch(folder) and not scene.is_container:
            return None if child == path or child.endswith("/__pycache__") else child
    if found := OWN_LIBRARIES.fullmatch(path.replace("/dist-packages/", "/site-packages/")):
        return path[: found.end(1)]
    packages = [it for it in parents(path) if _is_python_package(it, scene)]
    return packages[-1] if packages and is_source_file(path) else None


def _is_python_package(folder: str, scene: Scene) -> bool:
    return scene.is_file(f"{folder}/__init__.py") and not scene.is_a_workplace(folder)


def has_one_purpose(folder: str, scene: Scene) -> bool:
    """Unlike /etc, /usr/bin or a home, where unrelated files meet."""
    is_shared = folder.count("/") < 2 or re.fullmatch(r"/(usr(/local)?|var)/[^/]+", folder)
    return not (is_shared or folder.endswith("-linux-gnu") or scene.is_a_workplace(folder))


def is_small(tree: str, scene: Scene) -> bool:
    if any(is_within(tree, it) for it in KERNEL_PATHS):
        return False
    size = 0
    for _, status in scene.walk(tree):
        size += max(status.st_size, 4096)
        if size > DATA_SIZE_LIMIT:
            return False
    return True


def holds_native_code(tree: str, scene: Scene) -> bool:
    return any(
        stat.S_ISREG(status.st_mode) and re.search(r"\.(so(\.[.\d]+)?|node)$", path)
        for path, status in scene.walk(tree)
    )


def private_parts(tree: str, scene: Scene) -> Iterator[str]:
    """What an image should not show. In a tree that is private as a whole, modes tell nothing."""
    if scene.is_container:
        return
    modes_tell = not scene.is_closed(tree)
    for path, status in scene.walk(tree):
        is_secret = PRIVATE_NAME.fullmatch(posixpath.basename(path)) or (
            scene.is_private(path)
            if stat.S_ISLNK(status.st_mode) and not is_within(scene.real_path(path) or path, tree)
            else modes_tell and not status.st_mode & stat.S_IROTH
        )
        if is_secret and not is_source_file(path) and not path.endswith("/__pycache__"):
            yield path


def late_settings(objects: Iterable[str], scene: Scene) -> Iterator[str]:
    for name in {posixpath.basename(path).rstrip(".0123456789") for path in objects}:
        if path := LATE_SETTINGS.get(name):
            text = os.fsdecode(scene.read(path, SOURCE_SIZE_LIMIT))
            yield from (path, *re.findall(r"(?m)^\.include[ =]+(/\S+)", text))


def neighbours_named_in(scripts: Set[str], scene: Scene) -> set[str]:
    """The modules beside an application's scripts that those name, and so may load later."""
    found: set[str] = set()
    pending = [path for path in scripts if is_source_file(path)]
    while pending:
        script = pending.pop()
        folder, suffix = posixpath.dirname(script), posixpath.splitext(script)[1]
        text = scene.read(script, SOURCE_SIZE_LIMIT).decode("latin-1")
        lines = re.findall(r"(?m)^.*\b(?:import|require|require_relative|include|use)\b.*", text)
        words = set(re.findall(r"[\w-]+", " ".join(lines)))
        for path in scene.children(folder):
            name = posixpath.basename(path)
            if name.removesuffix(suffix) not in words:
                continue
            module = path if name.endswith(suffix) else f"{path}/__init__.py"
            is_new = module not in found and module not in scripts
            if is_new and module.endswith(suffix) and scene.is_file(module):
                found.add(module)
                pending.append(module)
    return found
