from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.commands._summary import print_rows, print_summary, readable_size
from sgxrewrite.support.errors import printable

if TYPE_CHECKING:
    from sgxrewrite.operations.inspection import FileInfo, ImageInfo


@click.command()
@click.argument("image", type=PATH)
@click.option("--sites", is_flag=True, help="List every site, not only those that can trap.")
@json_option
def command(image: Path, sites: bool, as_json: bool) -> None:
    """Show an image's identity, policy, files and sites."""
    from sgxrewrite.operations.inspection import inspect

    info = inspect(image)
    if as_json:
        print_json(info.to_json())
        return
    print_summary(info)
    print_rows("signed as", [f"product {info.product_id}, version {info.version}, {info.date}"])
    print_rows("built by", [f"sgxrewrite {info.built_by}, runtime {info.runtime_sha256[:16]}"])
    print_rows("not measured", ["the loader, the release's name, and the files' reasons and sites"])
    print_rows("policy", _setting_lines(info))
    print_rows("interface", info.interface)
    for soname, declarations in info.procedures.items():
        print_rows("procedures", [f"{soname}, which the observer runs:", *declarations])
    click.echo()
    for file in info.files:
        for line in _file_lines(file, sites):
            click.echo(printable(line))


def _setting_lines(info: ImageInfo) -> Iterator[str]:
    for name, value in info.settings().items():
        if value not in (None, [], {}):
            yield f"{name} = {json.dumps(value, ensure_ascii=False)}"


def _file_lines(file: FileInfo, all_sites: bool) -> Iterator[str]:
    if file.kind == "symlink":
        yield f"link {'':>10}  {file.path} -> {file.link_target}"
    elif file.kind == "file":
        role = "code" if file.code else "both" if file.mappable else "data"
        yield f"{role} {readable_size(file.size):>10}  {file.path}  ({file.reason})"
    for site in file.sites:
        if all_sites or site.partly_patched or not site.patched:
            outcome = f"{site.tactic}, but can trap" if site.partly_patched else site.tactic
            outcome += f": {site.reason}" if site.reason else ""
            yield f"{'':19}{site.kind} at {site.address:#x}, {outcome}"
