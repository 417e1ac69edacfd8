from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sgxrewrite.commands import PATH, json_option, print_json
from sgxrewrite.commands._summary import print_rows, print_summary, readable_size
from sgxrewrite.support.errors import printable

if TYPE_CHECKING:
    from sgxrewrite.operations.inspection import FileInfo, ImageInfo, ShuffleInfo


@click.command()
@click.argument("image", type=PATH)
@click.option("--sites", is_flag=True, help="List every site, not only those that can trap.")
@click.option("--pinned", is_flag=True, help="List each function that shuffling leaves in place.")
@json_option
def command(image: Path, sites: bool, pinned: bool, as_json: bool) -> None:
    """Show an image's identity, policy, files and sites."""
    from sgxrewrite.operations.inspection import inspect

    info = inspect(image)
    if as_json:
        print_json(info.to_json())
        return
    print_summary(info)
    print_rows("signed as", [f"product {info.product_id}, version {info.version}, {info.date}"])
    print_rows("built by", [f"sgxrewrite {info.built_by}, runtime {info.runtime_sha256[:16]}"])
    print_rows("not measured", ["the loader, the release's name, and the notes on each file"])
    print_rows("policy", _setting_lines(info))
    print_rows("interface", info.interface)
    for soname, declarations in info.procedures.items():
        print_rows("procedures", [f"{soname}, which the observer runs:", *declarations])
    click.echo()
    for file in info.files:
        for line in _file_lines(file, sites):
            click.echo(printable(line))
        for line in _shuffle_lines(file.shuffle, pinned) if file.shuffle else ():
            click.echo(printable(f"{'':19}{line}"))


def _setting_lines(info: ImageInfo) -> Iterator[str]:
    for name, value in info.settings().items():
        is_idle = name.startswith("shuffle.") and not info.policy["shuffle"]["objects"]
        if value not in (None, [], {}) and not is_idle:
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


def _shuffle_lines(shuffle: ShuffleInfo, each_pinned: bool) -> Iterator[str]:
    if shuffle.code_bytes:
        yield f"moves {readable_size(shuffle.moved_bytes)} in {shuffle.moved_functions:,} functions"
    sizes = Counter[str]()
    for each in shuffle.pinned:
        sizes[each.reason] += each.size
    for reason, size in sizes.most_common():
        parts = [each for each in shuffle.pinned if each.reason == reason]
        yield f"pins {readable_size(size)} in {len(parts):,}: {reason}"
        for each in parts if each_pinned else ():
            yield f"  {each.address:#x} {readable_size(each.size):>10}  {each.name}".rstrip()
    if shuffle.hooks:
        yield f"hooks: {', '.join(shuffle.hooks)}"
    if shuffle.stack_switch is not None:
        yield f"switches stacks at {shuffle.stack_switch:#x}"
