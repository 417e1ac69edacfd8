"""The lines about an image that several commands print."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from sgxrewrite.commands import print_json
from sgxrewrite.support.errors import printable

if TYPE_CHECKING:
    from sgxrewrite.operations.inspection import FileInfo, ImageInfo
    from sgxrewrite.operations.quotes.verification import QuoteInfo

LABEL_WIDTH = 13


def print_rows(label: str, values: Iterable[str]) -> None:
    for index, value in enumerate(values):
        click.echo(f"  {'' if index else label:{LABEL_WIDTH}}{printable(value)}")


def readable_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def print_warnings(info: ImageInfo | QuoteInfo) -> None:
    for warning in info.warnings:
        click.echo(f"sgxrewrite: warning: {printable(warning)}", err=True)


def print_identity(info: ImageInfo) -> None:
    print_rows("MRENCLAVE", [info.mrenclave])
    print_rows("MRSIGNER", [info.mrsigner or "none: it runs after `sgxrewrite sign`"])


def print_verdict(info: ImageInfo, verdict: str, as_json: bool) -> None:
    print_warnings(info)
    if as_json:
        print_json(info.to_json())
        return
    click.echo(printable(f"{info.image}: {verdict}"))
    print_identity(info)


def print_summary(info: ImageInfo) -> None:
    traits = {"SGX1" if info.sgx1 else "SGX2": True, "debug": info.debug, "thin": info.thin}
    kind = ", ".join(name for name, applies in traits.items() if applies)
    profile = info.policy["profile"]
    caveat = "" if profile == info.assured_profile else " but insecure"
    heading = f"{info.library or info.program} ({kind}, profile {profile}{caveat})"
    click.echo(printable(f"{info.image}: {heading}, {readable_size(info.size)}"))
    files = [file for file in info.files if file.kind == "file"]
    code = sum(file.code for file in files)
    total = readable_size(sum(file.size for file in files))
    print_rows("files", [f"{len(files)} measured, {code} of them code, {total}"])
    sites = info.sites
    partly = f"; {sites.partly_patched} of the patched can still trap" * bool(sites.partly_patched)
    print_rows("sites", [f"{sites.patched} patched, {sites.trapped} left to trap{partly}"])
    print_rows("shuffled", _shuffle_lines(files))
    print_identity(info)
    print_rows("unprotected", info.unprotected)


def _shuffle_lines(files: list[FileInfo]) -> Iterator[str]:
    for file in files:
        if file.shuffle and file.shuffle.code_bytes:
            # Rounded down, so that 100% means all.
            share = 1000 * file.shuffle.moved_bytes // file.shuffle.code_bytes / 10
            yield f"{file.path}: {share}% of {readable_size(file.shuffle.code_bytes)} of code"
    switching = [it.path for it in files if it.shuffle and it.shuffle.stack_switch is not None]
    if switching:
        more = f" (or {len(switching) - 1} more)" * (len(switching) > 1)
        yield f"once {switching[0]}{more} is loaded, which switches stacks, all memory is scanned"


def print_quote(subject: object, info: QuoteInfo) -> None:
    verdict = "matches, but is simulated and proves nothing" if info.simulated else "verified"
    click.echo(printable(f"{subject}: {verdict}"))
    print_rows("MRENCLAVE", [info.mrenclave])
    print_rows("MRSIGNER", [info.mrsigner])
    print_rows("product", [f"{info.product_id}, version {info.version}"])
    print_rows("profile", [info.profile or "not shown to be locked"])
    print_rows("report data", [info.report_data])
    print_rows("platform", [info.platform_status or "simulated", *info.advisories])
