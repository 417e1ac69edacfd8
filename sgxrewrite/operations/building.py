"""`build`: from a program to a signed image."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable

from sgxrewrite.image.keys import default_key_path
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.operations.container_command import container_command
from sgxrewrite.operations.depfile import depfile_text
from sgxrewrite.operations.inspection import ImageInfo, inspect
from sgxrewrite.operations.pipeline import Pipeline
from sgxrewrite.operations.procedures import with_split_libraries
from sgxrewrite.operations.shuffling import with_treatments
from sgxrewrite.operations.steering import steering_warnings
from sgxrewrite.resolve.root import open_root
from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.output import StrPath, refuse_to_overwrite, write_output


def build(
    program: StrPath | None,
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
) -> ImageInfo:
    """Convert `program` and its libraries into the image `output`.

    The arguments are the options of `sgxrewrite build`. After an SgxRewriteError, `output` is
    as it was before. If `program` is None, the container `root` says what to run.
    """
    if os.path.exists(output) and not os.path.isfile(output):
        raise SgxRewriteError(output, "it is not a regular file", "name the image's file with -o")
    if depfile is not None and os.path.realpath(depfile) == os.path.realpath(output):
        raise SgxRewriteError(depfile, "it is also the image", "give --depfile another name")
    pipeline = Pipeline(
        [output, depfile],
        include=include,
        manifest=manifest,
        key=key,
        passphrase=passphrase,
        unsigned=unsigned,
        sgx1=sgx1,
        debug=debug,
    )
    with open_root(root) as tree:
        if program is None:
            program, pipeline.manifest = container_command(tree, pipeline.manifest)
        resolver = pipeline.resolver(tree)
        files = with_treatments(resolver.files_of(program), pipeline.manifest, resolver.system.view)
        files, pipeline.manifest = with_split_libraries(files, pipeline.manifest)
        inputs = [*files.inputs, *pipeline.inputs]
        refuse_to_overwrite(output, [*inputs, default_key_path()])
        steering = steering_warnings(pipeline.manifest, resolver, files, [files.program_path])
        with pipeline.write_image(output, files.program_path, files):
            if depfile is not None:
                refuse_to_overwrite(depfile, [*inputs, output, default_key_path()])
                write_output(depfile, [depfile_text(output, inputs)])
    if depfile is not None:
        pipeline.date_after_inputs(output)
    return dataclasses.replace(inspect(output), warnings=(*files.warnings, *steering))
