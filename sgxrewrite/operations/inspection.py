"""What an image holds: `inspect`, and the result of `build`."""

from __future__ import annotations

import dataclasses
import stat
from dataclasses import dataclass, field
from typing import Any

from sgxrewrite.edl.table import describe_table
from sgxrewrite.image.catalog import CatalogEntry
from sgxrewrite.image.description import FileNotes, FileNotesWithShuffle
from sgxrewrite.image.reader import Image, open_image
from sgxrewrite.manifest.assurance import assured_profile
from sgxrewrite.manifest.manifest import Profile
from sgxrewrite.manifest.report import describe_policy, unprotected
from sgxrewrite.operations.procedures import read_file, sonames_in
from sgxrewrite.support import abi
from sgxrewrite.support.errors import printable
from sgxrewrite.support.output import StrPath

DEBUG_WARNING = "it is a debug enclave, which the host can read and change"
FIRST_RUNTIME_GAP = "memfds: their bytes, until the image is built again with this release"
CHOICE_OF_COPIES = "code that is run from an allowed path: which of the measured files it is"
MUSL_GAP = "musl's dlopen from an allowed path: a library without code is loaded unmeasured"
QUEUE_GAP = "library calls: their arguments and results, and who makes which, and when"
PROCEDURES_GAP = "calls of split libraries: their arguments and, except under audit, their results"
_KINDS = {stat.S_IFDIR: "directory", stat.S_IFREG: "file", stat.S_IFLNK: "symlink"}


@dataclass(frozen=True)
class Site:
    """One instruction that is illegal in an enclave, and what was done about it."""

    kind: str  # syscall, cpuid, rdtsc or rdtscp
    address: int  # the ELF virtual address in its file
    tactic: str
    reason: str  # why it traps, always or on some way to it
    partly_patched: bool = False  # it is patched, but some way to it still traps

    @property
    def patched(self) -> bool:
        return self.tactic != "trap"


@dataclass(frozen=True)
class PinnedCode:
    """A function, or other code of a shuffled object, that stays in place."""

    address: int  # the ELF virtual address in its file
    size: int
    name: str  # empty if no symbol tells
    reason: str


@dataclass(frozen=True)
class ShuffleInfo:
    """What shuffling does to one object. The counts are 0 unless [shuffle] names it."""

    code_bytes: int
    moved_bytes: int
    moved_functions: int
    pinned: tuple[PinnedCode, ...]
    hooks: tuple[str, ...]
    stack_switch: int | None  # the address of code that makes each shuffle scan all memory


@dataclass(frozen=True)
class FileInfo:
    """One file, folder or symbolic link of an image, and why it is there."""

    path: str
    kind: str  # file, directory or symlink
    mode: int
    size: int
    modified: int  # seconds since 1970; 0 unless the manifest keeps times
    hash_root: str | None
    patches_hash_root: str | None
    link_target: str | None
    code: bool  # it may run
    visible: bool  # every caller gets it, not only the dynamic linker and execve
    complete: bool  # a directory that shows none of the host's files
    reason: str
    sites: tuple[Site, ...]
    mappable: bool = False  # included, and neither an object nor a script: it may be mapped as code
    shuffle: ShuffleInfo | None = None


@dataclass(frozen=True)
class SiteCounts:
    """How many sites an image has, how many are patched, and how many are left to trap."""

    found: int
    patched: int
    trapped: int
    partly_patched: int = 0  # these are among the patched


@dataclass(frozen=True)
class ImageInfo:
    """A description of an image, from `build`, `inspect`, `verify` or `sign`.

    What it says of the enclave is measured or signed, except for `built_by`, `loader_sha256`, and
    each file's `reason`, `sites` and `shuffle`.
    """

    image: str
    size: int
    format_version: int
    built_by: str
    program: str
    mrenclave: str
    mrsigner: str | None  # None until it is signed
    product_id: int
    version: int
    date: str
    debug: bool
    sgx1: bool
    thin: bool
    runtime_sha256: str
    loader_sha256: str
    policy: dict[str, Any]  # under the keys of a manifest
    unprotected: tuple[str, ...]
    files: tuple[FileInfo, ...]
    sites: SiteCounts
    warnings: tuple[str, ...] = ()
    assured_profile: Profile = "open"  # "locked" only if no insecure_* key undoes that profile
    library: str | None = None  # the path of the one that `split` put in it
    interface: tuple[str, ...] = ()  # that library's declarations
    # The declarations of each split library that it calls under audit, by SONAME.
    procedures: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        """The policy under dotted keys, such as `memory.limit`."""
        flat: dict[str, Any] = {}
        for name, value in self.policy.items():
            is_table = isinstance(value, dict)
            flat |= {f"{name}.{key}": value[key] for key in value} if is_table else {name: value}
        return flat

    def to_json(self) -> dict[str, Any]:
        return {name: to_json(value) for name, value in vars(self).items()}


def to_json(value: object) -> Any:
    """Plain data in which every string is printable text."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, tuple | list):
        return [to_json(each) for each in value]
    if isinstance(value, dict):
        return {to_json(name): to_json(each) for name, each in value.items()}
    return to_json(vars(value)) if dataclasses.is_dataclass(value) else value


def inspect(image: StrPath) -> ImageInfo:
    """Describe an image. `verify` also checks its loader and its files' bytes."""
    with open_image(image) as opened:
        return describe(opened)


def describe(image: Image) -> ImageInfo:
    identity = image.sigstruct.identity
    with image.decoding():
        policy, left_open = describe_policy(image.settings), unprotected(image.settings)
        files = tuple(_describe_file(image, *item) for item in sorted(image.entries.items()))
        library, interface = _describe_library(image)
        procedures = {
            soname: describe_table(read_file(image, soname, abi.LIBRARY_INTERFACE_PATH))[1]
            for soname in sonames_in(image)
        }
    del policy["code"]["include"]  # `files` says what may run
    if image.manifest.version == 1:
        left_open.append(FIRST_RUNTIME_GAP)
    elif image.settings.profile == "locked" and image.settings.allowed_files:
        left_open.append(CHOICE_OF_COPIES)
        if any("/ld-musl-" in file.path for file in files):
            left_open.append(MUSL_GAP)
    if library is not None:
        left_open.insert(0, QUEUE_GAP)
    if procedures:
        left_open.insert(0, PROCEDURES_GAP)
    if identity.debug:
        left_open.insert(0, "everything: the host can read and change a debug enclave")
    date = f"{identity.date:08x}"
    return ImageInfo(
        image=str(image.path),
        size=image.size,
        format_version=image.trailer.version,
        built_by=image.built_by,
        program=image.program_path,
        mrenclave=identity.mrenclave.hex(),
        mrsigner=image.sigstruct.mrsigner,
        product_id=identity.product_id,
        version=identity.version,
        date=f"{date[:4]}-{date[4:6]}-{date[6:]}",
        debug=identity.debug,
        sgx1=image.sgx1,
        thin=bool(image.store),
        runtime_sha256=image.runtime_sha256,
        loader_sha256=image.loader_sha256,
        policy=policy,
        unprotected=tuple(left_open),
        files=files,
        sites=_count_sites([site for file in files for site in file.sites]),
        assured_profile=assured_profile(image.settings),
        library=library,
        interface=interface,
        procedures=procedures,
    )


def _describe_library(image: Image) -> tuple[str | None, tuple[str, ...]]:
    """The runtime lets an image with anything at this path map the queue."""
    if (entry := image.entries.get(abi.LIBRARY_INTERFACE_PATH)) is None:
        return None, ()
    return describe_table(image.read_blob(entry.content, "the interface") if entry.content else b"")


def _describe_file(image: Image, path: str, entry: CatalogEntry) -> FileInfo:
    notes = image.notes[printable(path)] if entry.content else FileNotes("", ())
    return FileInfo(
        path=path,
        kind=_KINDS[stat.S_IFMT(entry.mode)],
        mode=stat.S_IMODE(entry.mode),
        size=entry.content.size if entry.content else 0,
        modified=entry.modified,
        hash_root=entry.content.root.hex() if entry.content else None,
        patches_hash_root=entry.rewrite.root.hex() if entry.rewrite else None,
        link_target=entry.link_target,
        code=bool(entry.flags & abi.ENTRY_CODE),
        visible=bool(entry.flags & abi.ENTRY_VISIBLE),
        complete=bool(entry.flags & abi.ENTRY_COMPLETE),
        reason=notes.reason,
        sites=tuple(_describe_site(*row) for row in notes.sites),
        mappable=entry.flags & (abi.ENTRY_MAPPABLE | abi.ENTRY_CODE) == abi.ENTRY_MAPPABLE,
        shuffle=_describe_shuffle(notes),
    )


def _describe_shuffle(notes: FileNotes) -> ShuffleInfo | None:
    if not isinstance(notes, FileNotesWithShuffle):
        return None
    stated = notes.shuffle
    counts = stated.code_bytes, stated.moved_bytes, stated.moved_functions
    pinned = tuple(PinnedCode(*row) for row in stated.pinned)
    return ShuffleInfo(*counts, pinned, stated.hooks, stated.stack_switch)


def _describe_site(kind: str, address: int, tactic: str, reason: str) -> Site:
    return Site(kind, address, tactic, reason, partly_patched=tactic != "trap" and bool(reason))


def _count_sites(sites: list[Site]) -> SiteCounts:
    patched = sum(site.patched for site in sites)
    partly_patched = sum(site.partly_patched for site in sites)
    return SiteCounts(len(sites), patched, len(sites) - patched, partly_patched)
