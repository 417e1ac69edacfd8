"""Turns what a learning run used into a manifest that allows that run, and runs like it."""

from __future__ import annotations

import os
import posixpath
import pwd
import stat
from collections.abc import Callable, Iterable, Set
from dataclasses import replace

from sgxrewrite.manifest import values
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.policy_compiler import follow_links
from sgxrewrite.manifest.working_directory import HOSTS_CHOICE
from sgxrewrite.operations.learning import packages
from sgxrewrite.operations.learning.files import LANGUAGE_FOLDERS, FileRules, is_changing, outermost
from sgxrewrite.operations.learning.needs import Draft, Needs, literal
from sgxrewrite.operations.learning.scene import Scene, parents
from sgxrewrite.resolve.implicit import runtime_homes
from sgxrewrite.resolve.tree import FileSet
from sgxrewrite.resolve.view import View
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError, printable


def java_counters() -> str:
    """Where this is absent, Java keeps its counters to itself, and needs no shared memory."""
    names = (user.pw_name for user in pwd.getpwall() if user.pw_uid == os.geteuid())
    return f"/tmp/hsperfdata_{next(names, 'root')}"


def draft_manifest(
    base: Manifest, needs: Needs, scene: Scene, files_of: Callable[[Manifest], FileSet]
) -> Draft:
    """`files_of` gives the files that an image would hold under a manifest."""
    draft, rules = Draft(base), FileRules(scene, needs)
    code = needs.code(scene, "code", "exec")
    if made := needs.subjects["made"] | (needs.of("code", "exec") & needs.subjects["write"]):
        archives = _archives_with_code(needs, scene)
        code |= archives
        if not archives:
            names = (printable(path) or "a file without a path" for path in sorted(made))
            draft.warnings += [
                f"the run made and ran {name}, which cannot be measured; "
                "if it is a copy, include its original"
                for name in names
            ]
    for path in needs.subjects["write"] - {"/"}:
        rules.add_written(path)
    image = _add_wholes(draft, rules, code, needs, scene, files_of)
    _add_the_rest(rules, image, needs, scene)
    rules.shorten(image.entries.keys())
    is_hidden = any(f"{it}/" in rules.temporary for it in parents(scene.working_directory))
    if is_hidden and base.working_directory == HOSTS_CHOICE:  # a fixed one would be made there
        rules.allowed.setdefault(scene.working_directory, "the folder's listing, not its files")
    if any(path.endswith("/libjvm.so") for path in image.entries):
        rules.absent.add(java_counters())
    variables = () if base.allowed_environment is True else base.allowed_environment
    if any(name.startswith(("LANG", "LC_")) for name in variables):  # the next may name another
        known = (*base.trusted_files, *base.host_paths, *rules.trusted, *rules.allowed)
        rules.absent |= {it for it in LANGUAGE_FOLDERS if not _lies_in_a_tree(it, known)}
    _apply(draft, rules, image, scene)
    _add_permissions(draft, rules, image, needs)
    return draft


def _archives_with_code(needs: Needs, scene: Scene) -> set[str]:
    """Code that a run unpacks has another path in each run, so its archive is included."""
    read = needs.code(scene, "read")
    return {it for it in read if not is_changing(it, scene) and scene.holds_packed_code(it)}


def _lies_in_a_tree(folder: str, rules: Iterable[str]) -> bool:
    return any(rule.endswith("/") and f"{folder}/".startswith(rule) for rule in rules)


def _add_wholes(
    draft: Draft,
    rules: FileRules,
    code: Set[str],
    needs: Needs,
    scene: Scene,
    files_of: Callable[[Manifest], FileSet],
) -> FileSet:
    """Adds the code, the packages and the runtimes' homes. Returns what the image then holds."""
    base = draft.manifest
    read = needs.subjects["read"] - needs.subjects["write"]
    used = {it for it in read if scene.is_file(it) and not rules.reason_not_to_trust(it)}
    image = files_of(replace(base, included_code=(*base.included_code, *sorted(code))))
    objects = [path for path, entry in image.entries.items() if entry.flags & abi.ENTRY_CODE]
    homes = set(runtime_homes(View(scene.root), objects))
    loaded = used | {it for it in needs.subjects["look"] if scene.is_script(it)}
    loose = {path for path in loaded if homes.isdisjoint(parents(path))}
    trees = packages.packages_of(loose | code, scene)
    named = packages.neighbours_named_in(
        {it for it in loose if trees.isdisjoint(parents(it))}, scene
    )
    trees |= packages.packages_of(named, scene)
    # In a container's image these are data already, so only their native code is missing.
    trees |= {f"{home}/site-packages" for home in homes if scene.is_folder(f"{home}/site-packages")}
    hosts = {it.rstrip("/") for it in (*rules.allowed, *rules.temporary, *base.host_paths)}
    trees, homes = trees - hosts - set(base.absent_files), homes - hosts - set(base.absent_files)

    included = outermost({tree for tree in trees if packages.holds_native_code(tree, scene)})
    trusted = {
        tree
        for tree in outermost(trees | homes) - included
        if not (tree in image.entries and image.entries[tree].flags & abi.ENTRY_COMPLETE)
        and not (scene.is_container and tree in homes)
    }
    for tree in sorted(included | trusted):
        if scene.is_private(tree):
            draft.warnings.append(_shown_to_all(tree))
        for path in outermost(set(packages.private_parts(tree, scene))) - hosts:
            if any(path in (it, *parents(it)) for it in read):
                rule = path + "/" * scene.is_folder(path)
                rules.allowed[rule] = "private, and an image shows its trusted files to anyone"
            else:
                rules.absent.add(path)
    settings = set(packages.late_settings(objects, scene)) - hosts
    named |= set(filter(scene.is_file, settings))
    rules.absent |= settings - named
    wholes = included | trusted
    rules.trusted |= {it for it in named if wholes.isdisjoint(parents(it))} - image.entries.keys()
    modules = (it for it in rules.trusted if it.endswith(".py"))
    rules.absent |= {f"{posixpath.dirname(it)}/__pycache__" for it in modules}
    new_code = {it for it in code if included.isdisjoint(parents(it))} | _as_rules(included, scene)
    if included:  # these bring the libraries that they need
        with_trees = replace(base, included_code=(*base.included_code, *sorted(included)))
        entries = files_of(with_trees).entries
        brought = {path for path, entry in entries.items() if entry.flags & abi.ENTRY_CODE}
        new_code = {it for it in new_code if scene.real_path(it) not in brought}
    draft.manifest = replace(
        base,
        trusted_files=draft.extended(base.trusted_files, _as_rules(trusted, scene), values.path),
        included_code=draft.extended(base.included_code, new_code, values.path),
    )
    return files_of(draft.manifest) if wholes else image


def _as_rules(paths: Iterable[str], scene: Scene) -> set[str]:
    return {path + "/" * scene.is_folder(path) for path in paths}


def _shown_to_all(path: str) -> str:
    reason = "it is code, so it is trusted, and anyone who has the image can read it"
    return f"{printable(path)} is private, but {reason}"


def _add_the_rest(rules: FileRules, image: FileSet, needs: Needs, scene: Scene) -> None:
    """The paths that were read or looked at, and that the image does not answer for."""
    complete = {path for path, it in image.entries.items() if it.flags & abi.ENTRY_COMPLETE}
    folders = set()
    for spelled in sorted(needs.of("read", "look") - needs.subjects["write"] - {"/"}):
        try:
            path = follow_links(spelled, image.links) or "/"
        except SgxRewriteError:
            continue  # the image has the same loop
        if spelled in needs.subjects["read"]:
            needs.subjects["read"].add(path)
        entry = image.entries.get(path)
        is_answered = not complete.isdisjoint([path, *parents(path)])
        if path == "/" or path in needs.subjects["write"]:
            continue
        if is_answered:
            if scene.is_file(path) and scene.has_changed(path) and not scene.is_script(path):
                rules.add_unwritten(path)
        elif scene.is_folder(path):
            folders.add(path)
        elif entry is None or not stat.S_ISREG(entry.mode):
            rules.add_unwritten(path)
    rules.add_folders(folders, image.entries.keys())


def _apply(draft: Draft, rules: FileRules, image: FileSet, scene: Scene) -> None:
    known = draft.manifest
    stated = (*known.trusted_files, *known.absent_files, *known.host_paths)
    taken = {path.rstrip("/") for path in stated} - set(known.allowed_files)

    def extended(paths: tuple[str, ...], new: Iterable[str]) -> tuple[str, ...]:
        return draft.extended(paths, (it for it in new if it.rstrip("/") not in taken), values.path)

    allowed = extended(known.allowed_files, rules.allowed)
    taken |= {path.rstrip("/") for path in allowed}
    draft.warnings += [_shown_to_all(it) for it in sorted(rules.trusted) if scene.is_private(it)]
    trees = {it[:-1] for it in rules.allowed if it.endswith("/")} - {scene.working_directory}
    draft.warnings += [
        f"files came and went in {printable(it)}/, so the host may read and change all below it"
        for it in sorted(filter(scene.is_a_workplace, trees))
    ]
    draft.notes |= rules.allowed
    measured = (*image.entries, *rules.trusted)
    environment = dict(known.fixed_environment)
    if any(path.endswith(".py") for path in measured):
        # The learning run wrote no bytecode, so no path for it is allowed.
        environment.setdefault("PYTHONDONTWRITEBYTECODE", "1")
    # Python uses bytecode only if the source has the time that it remembers, and the times of
    # the user's own data end up in archives and decide what `make` does.
    has_data = any(scene.working_directory in parents(it) for it in rules.trusted)
    draft.manifest = replace(
        known,
        trusted_files=extended(known.trusted_files, rules.trusted),
        allowed_files=allowed,
        absent_files=extended(known.absent_files, rules.absent),
        temporary_directories=extended(known.temporary_directories, rules.temporary),
        keep_file_times=known.keep_file_times
        or has_data
        or any(it.endswith(".pyc") for it in measured),
        fixed_environment=environment,
    )


def _add_permissions(draft: Draft, rules: FileRules, image: FileSet, needs: Needs) -> None:
    known, subjects = draft.manifest, needs.subjects
    # A mapping of a trusted file lies inside.
    shared = subjects["shared"] - rules.trusted - image.entries.keys()

    def addresses(kind: str) -> set[str]:
        """A socket among scratch files has another name in each run."""
        folders = {
            it: rules.scratch_folder_of(posixpath.normpath(it.removeprefix("unix:")))
            for it in subjects[kind]
            if it.removeprefix("unix:") in subjects["write"]
        }
        return {f"unix:{folders[it]}/*" if folders.get(it) else it for it in subjects[kind]}

    draft.manifest = replace(
        known,
        generated_code=known.generated_code or bool(subjects["generated"]),
        shared_memory=known.shared_memory or bool(shared),
        allowed_arguments=draft.widened(known.allowed_arguments, subjects["argument"], literal),
        connect=draft.widened(known.connect, addresses("connect"), values.address),
        listen=draft.widened(known.listen, addresses("listen"), values.address),
        host_signals=draft.widened(known.host_signals, subjects["signal"], values.signal_name),
        allowed_syscalls=draft.widened(
            known.allowed_syscalls, subjects["syscalls"], values.syscall_group
        ),
    )
