"""The steps from programs to signed images, which `build` and `batch` share.

    resolver      find the programs' files
    store         rewrite the code, store every file, and list them in a catalog
    write_image   lay out the enclave, measure it and sign it

`build` stores the files in the image itself. `batch` stores them once, for many thin images.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from sgxrewrite.image.blobs import Blob, BlobSink
from sgxrewrite.image.contents import Contents, StoredFile, store_catalog, store_entry
from sgxrewrite.image.enclave import EnclaveSettings
from sgxrewrite.image.key_guard import KeyGuard
from sgxrewrite.image.keys import default_key_path, load_key
from sgxrewrite.image.sigstruct import Sigstruct
from sgxrewrite.image.writer import ImageWriter
from sgxrewrite.manifest.manifest import PROFILES, Manifest, Profile
from sgxrewrite.manifest.parser import read_manifest_under
from sgxrewrite.operations.shuffling import check_shuffle_rules, shuffled_paths
from sgxrewrite.operations.starter import as_measured, ca_files, check_starter_rules, starter_files
from sgxrewrite.resolve.collector import Resolver
from sgxrewrite.resolve.root import Root
from sgxrewrite.resolve.solitude import is_solitary
from sgxrewrite.resolve.tree import Entry, FileSet
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.output import StrPath

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey


class SharedStore(NamedTuple):
    """What a thin image finds in its store."""

    folder: str  # relative to the image
    contents: Contents
    runtime_pages: Mapping[int, Blob]


class Pipeline:
    """Holds the options that `build` and `batch` have in common.

    `outputs` are the files and folders that the caller is going to write. `profile` holds unless
    the manifest names another.
    """

    def __init__(
        self,
        outputs: Iterable[StrPath | None],
        *,
        include: Iterable[StrPath] = (),
        manifest: StrPath | Manifest | None,
        key: StrPath | None = None,
        passphrase: str | None = None,
        unsigned: bool,
        sgx1: bool = False,
        debug: bool = False,
        profile: Profile = "open",
    ) -> None:
        if unsigned and key is not None:
            raise SgxRewriteError(key, "an unsigned image needs no key", "drop --key or --unsigned")
        options = [path for path in (manifest, key) if isinstance(path, str | os.PathLike)]
        if manifest is None:
            manifest = PROFILES[profile]
        elif not isinstance(manifest, Manifest):
            manifest = read_manifest_under(manifest, profile)
        check_shuffle_rules(manifest, sgx1)
        self.manifest, self.sgx1, self.debug = as_measured(manifest), sgx1, debug
        self.inputs = [*options, *ca_files(manifest)]  # the files that its options lead to
        self.ballast = b""  # measured after the policy and never read; the self-test times that
        self._key, self._passphrase, self._unsigned = key, passphrase, unsigned
        self._includes = list(include)
        # An included tree brings neither the build's own results nor the files of the keys.
        self._leave_out = [path for path in (*outputs, key, default_key_path()) if path is not None]

    @cached_property
    def signing_key(self) -> RSAPrivateKey | None:
        """Loaded on first use, so that a faulty input is reported before a passphrase is asked."""
        return None if self._unsigned else load_key(self._key, self._passphrase)

    @cached_property
    def key_guard(self) -> KeyGuard:
        guard = KeyGuard.for_signer(self._key, self.signing_key)
        guard.check("the manifest", ascii(self.manifest).encode())
        return guard

    def resolver(self, root: Root) -> Resolver:
        trusted, holes = self.manifest.trusted_files, self.manifest.host_paths
        includes = [*self._includes, *self.manifest.included_code]
        # The most specific path decides, so an absent one counts only below a tree.
        trees = {PurePath(os.fsdecode(os.path.abspath(it))) for it in (*trusted, *includes)}
        absent = self.manifest.absent_files
        holes += tuple(path for path in absent if trees.intersection(PurePath(path).parents))
        variables = self.manifest.default_environment | self.manifest.fixed_environment
        start = (variables, self.manifest.working_directory)
        return Resolver(root, includes, trusted, self._leave_out, holes, *start)

    def store(
        self,
        files: FileSet,
        sink: BlobSink,
        store_file: Callable[[str, Entry, BlobSink], StoredFile],
    ) -> Contents:
        entries = files.entries | starter_files(self.manifest)
        stored = {path: store_file(path, entry, sink) for path, entry in entries.items()}
        return store_catalog(entries, stored, sink, self.manifest.keep_file_times)

    def _store_file(self, path: str, entry: Entry, sink: BlobSink) -> StoredFile:
        if entry.source is not None:
            self.key_guard.check(path, entry.source)
        return store_entry(path, entry, sink)

    def _with_switches(self, files: FileSet) -> Manifest:
        """A variable that the manifest sets in any way keeps the user's value."""
        own, switches = self.manifest.default_environment, dict[str, str]()
        for trait in files.traits:
            switches |= trait.variables
            switches |= trait.locked_variables if self.manifest.profile == "locked" else {}
        taken = {*self.manifest.fixed_environment, *self.manifest.secret_environment}
        added = {name: value for name, value in switches.items() if name not in taken}
        return replace(self.manifest, default_environment=added | own)

    @staticmethod
    def date_after_inputs(image: StrPath) -> None:
        """For a depfile's sake: an included folder has just changed if an output is in it."""
        os.utime(image)

    @contextmanager
    def write_image(
        self, path: StrPath, program_path: str, files: FileSet, shared: SharedStore | None = None
    ) -> Iterator[Sigstruct]:
        """The image takes the name `path` only if the caller's block succeeds."""
        manifest = replace(self._with_switches(files), shuffled_objects=shuffled_paths(files))
        check_starter_rules(manifest, files.links)
        settings = EnclaveSettings.create(
            program_path,
            manifest,
            files.links,
            sgx1=self.sgx1,
            debug=self.debug,
            is_solitary=is_solitary(files, program_path),
        )
        settings = replace(settings, policy=settings.policy + self.ballast)
        key = self.signing_key
        # A batch writes too many images to wait for the disk after each one.
        with ImageWriter(path, durable=shared is None) as writer:
            folder, contents, pages = shared or (
                "",
                self.store(files, writer, self._store_file),
                {},
            )
            yield writer.finish(contents, settings, key, folder, pages)
