"""`split`: from a shared library and its interface to a proxy and a signed image."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from sgxrewrite.edl.reader import read_definition
from sgxrewrite.edl.table import NO_STANDARD, PKCS11, encode_table
from sgxrewrite.elf.reader import ElfError
from sgxrewrite.image.keys import default_key_path
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.depfile import depfile_text
from sgxrewrite.operations.inspection import ImageInfo, inspect, to_json
from sgxrewrite.operations.pipeline import Pipeline
from sgxrewrite.operations.procedures import in_order, is_proxy
from sgxrewrite.operations.shuffling import with_treatments
from sgxrewrite.operations.splitting import pkcs11
from sgxrewrite.operations.splitting.exports import check_names, read_exports, variable_warnings
from sgxrewrite.operations.splitting.proxy import make_proxy
from sgxrewrite.operations.steering import steering_warnings
from sgxrewrite.resolve.collector import Resolver
from sgxrewrite.resolve.place import find_input, place_programs
from sgxrewrite.resolve.root import open_root
from sgxrewrite.resolve.tree import Entry, FileSet
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.native_parts import NATIVE_FOLDER, read_native
from sgxrewrite.support.output import StrPath, atomic_output, refuse_to_overwrite

SERVER_PATH = "/.sgxrewrite-server"
HEADER_FOLDERS = ("/usr/local/include", "/usr/include/x86_64-linux-gnu", "/usr/include")


@dataclass(frozen=True)
class SplitLibrary:
    """What `split` wrote."""

    proxy: str
    image: ImageInfo
    functions: tuple[str, ...]
    unlisted: tuple[str, ...]  # the library's other functions, which end a program that calls one

    def to_json(self) -> dict[str, Any]:
        return {name: to_json(value) for name, value in vars(self).items()}


def split(
    library: StrPath,
    edl: StrPath,
    output: StrPath,
    *,
    include: Iterable[StrPath] = (),
    root: StrPath | None = None,
    manifest: StrPath | Manifest | None = None,
    key: StrPath | None = None,
    passphrase: str | None = None,
    unsigned: bool = False,
    sgx1: bool = False,
    debug: bool = False,
    depfile: StrPath | None = None,
) -> SplitLibrary:
    """Put `library` in an enclave, and write its proxy and image into the folder `output`.

    The arguments are the options of `sgxrewrite split`. After an SgxRewriteError, the files in
    `output` are as they were before.
    """
    given, folder = os.fsdecode(library), os.fsdecode(output)
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise SgxRewriteError(folder, "it is not a folder", "name one with -o")
    pipeline = Pipeline(
        [folder, depfile],
        include=include,
        manifest=manifest,
        key=key,
        passphrase=passphrase,
        unsigned=unsigned,
        sgx1=sgx1,
        debug=debug,
        profile="locked",
    )
    with open_root(root) as tree:
        resolver = pipeline.resolver(tree)
        path, source, soname = _find_library(resolver, given)
        headers = [tree.folder.rstrip("/") + each for each in HEADER_FOLDERS]
        is_pkcs11 = edl == pkcs11.NAME
        definition = read_definition(pkcs11.EDL if is_pkcs11 else os.fsdecode(edl), headers)
        table = encode_table(definition, path, PKCS11 if is_pkcs11 else NO_STANDARD)
        exports, provided = read_exports(source, given), pkcs11.PROVIDED if is_pkcs11 else {}
        if is_pkcs11:
            exports = pkcs11.module_exports(definition, exports, soname)
        check_names(definition, exports, soname)
        files = _files_of(resolver, path, table)
        files = with_treatments(files, pipeline.manifest, resolver.system.view)
        # The name goes into the seal keys, and every library's program is the same server.
        name = pipeline.manifest.application_name or soname
        pipeline.manifest = replace(pipeline.manifest, application_name=name)
        if pipeline.manifest.shuffled_objects:
            pipeline.manifest = replace(pipeline.manifest, fixed_arguments=("--count-requests",))
        steering = steering_warnings(pipeline.manifest, resolver, files, [SERVER_PATH])

        proxy = os.path.join(folder, soname)
        image = f"{proxy}.sgx"
        unpacked = tree.folder if tree.archive else "\0"
        sources = [each for each in definition.files_read if not each.startswith(unpacked)]
        inputs = [*files.inputs, *dict.fromkeys(sources), *pipeline.inputs]
        outputs = {proxy: make_proxy(soname, exports, list(definition.functions), table, provided)}
        _check_outputs([proxy, image], depfile, [*inputs, source, default_key_path()])
        if os.path.exists(proxy) and os.path.getsize(proxy) and not is_proxy(proxy):
            cause = "it is no proxy, and would be lost"
            raise SgxRewriteError(proxy, cause, "choose another folder with -o, or move it away")
        if depfile is not None:
            outputs[os.fsdecode(depfile)] = depfile_text(image, inputs)
        with explain_os_errors(folder, "create it", "choose another folder"):
            os.makedirs(folder, exist_ok=True)
        # No file takes its name until all are written.
        with pipeline.write_image(image, SERVER_PATH, files), ExitStack() as stack:
            for each, content in outputs.items():
                file = stack.enter_context(atomic_output(each, 0o777 if each == proxy else 0o666))
                file.write(content)
                file.flush()
    if depfile is not None:
        pipeline.date_after_inputs(image)
    warnings = (*files.warnings, *steering, *variable_warnings(exports, soname))
    info = replace(inspect(image), warnings=warnings)
    unlisted = sorted(exports.defaults().keys() - definition.functions.keys() - provided.keys())
    return SplitLibrary(proxy, info, tuple(definition.functions), tuple(unlisted))


def _find_library(resolver: Resolver, given: str) -> tuple[str, str, str]:
    """Its path in the image, its path on the host, and the name that programs ask for."""
    view = resolver.system.view
    [path] = place_programs(view, [given])
    found = find_input(view, path, given)
    if stat.S_ISDIR(found.mode):
        raise SgxRewriteError(given, "a folder, not a library", "name the library's file")
    linkage, source = resolver.system.linkage(found.path), view.host_path(found.path)
    if isinstance(linkage, ElfError):
        raise SgxRewriteError(given, linkage.cause, "name an x86-64 shared library")
    if not linkage.soname and (linkage.interpreter or not linkage.strings):
        raise SgxRewriteError(given, "a program, not a shared library", "use `sgxrewrite build`")
    if is_proxy(source):
        raise SgxRewriteError(given, "it is a proxy already", "name the real library")
    if any(each == "libc.so" or each.startswith("libc.musl-") for each in linkage.needed):
        raise SgxRewriteError(given, "it is linked against musl", "use a build for glibc")
    soname = linkage.soname or posixpath.basename(path)
    if soname in ("libc.so.6", "ld-linux-x86-64.so.2"):
        cause = "the proxy itself needs this library"
        raise SgxRewriteError(given, cause, "put the whole program in with `sgxrewrite build`")
    if "/" in soname or soname in (".", ".."):
        cause = f"programs load it by the path {soname}, where no proxy can stand in"
        raise SgxRewriteError(given, cause, "link it with a plain -soname")
    return path, source, soname


def _files_of(resolver: Resolver, library: str, table: bytes) -> FileSet:
    read_native("library-server")  # says what to do if it is missing
    resolver.system.view.mount(SERVER_PATH, os.fspath(NATIVE_FOLDER / "library-server"))
    collector = resolver.start_image()
    collector.add_program(SERVER_PATH, "the library's server", "serves the library")
    collector.add_library(library, "the library")
    files = collector.finish(SERVER_PATH)
    interface = Entry(
        stat.S_IFREG | 0o644, abi.ENTRY_VISIBLE, content=table, reason="the interface"
    )
    # An installer may have changed the server's mode, which is measured.
    server = replace(files.entries[SERVER_PATH], mode=stat.S_IFREG | 0o755)
    entries = files.entries | {abi.LIBRARY_INTERFACE_PATH: interface, SERVER_PATH: server}
    return replace(files, entries=in_order(entries))


def _check_outputs(outputs: list[str], depfile: StrPath | None, inputs: list[StrPath]) -> None:
    for each in outputs:
        # Writing through a link named as the library would replace the real one.
        if os.path.islink(each) or (os.path.exists(each) and not os.path.isfile(each)):
            raise SgxRewriteError(each, "it is not a regular file", "choose another folder with -o")
        refuse_to_overwrite(each, inputs)
    if depfile is not None:
        if os.path.realpath(depfile) in map(os.path.realpath, outputs):
            raise SgxRewriteError(depfile, "it is also an output", "give --depfile another name")
        refuse_to_overwrite(depfile, inputs)
