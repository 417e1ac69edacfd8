"""A quote's chain of signatures up to Intel's root, checked by dcap-qvl."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath

if TYPE_CHECKING:
    from dcap_qvl import QuoteCollateralV3


def check_signature(
    name: StrPath, quote: bytes, collateral: StrPath | None, pccs: str | None, at: datetime
) -> tuple[str, tuple[str, ...]]:
    """Return the platform's TCB status, and the advisories that apply to it."""
    try:
        import dcap_qvl
    except ImportError as error:
        remedy = "install it with `pip install 'sgxrewrite[quote]'`"
        raise SgxRewriteError(name, "checking a real quote needs dcap-qvl", remedy) from error

    if collateral is None:
        found = _fetch_collateral(quote, pccs or dcap_qvl.INTEL_PCS_URL)
    else:
        found = read_collateral(collateral)
    try:
        report = dcap_qvl.verify(quote, found, int(at.timestamp()))
    except (ValueError, OverflowError) as error:
        remedy = "do not trust it, unless newer collateral mends this"
        raise SgxRewriteError(name, f"it does not verify ({_one_line(error)})", remedy) from error
    return report.status, tuple(report.advisory_ids)


def read_collateral(path: StrPath) -> QuoteCollateralV3:
    from dcap_qvl import QuoteCollateralV3

    with explain_os_errors(path, "read it", "check the path"):
        content = Path(path).read_bytes()
    try:
        return QuoteCollateralV3.from_json(content.decode("utf-8-sig"))
    except ValueError as error:
        cause = f"it is not collateral ({_one_line(error)})"
        raise SgxRewriteError(path, cause, "pass the JSON that dcap-qvl writes") from error


def _fetch_collateral(quote: bytes, url: str) -> QuoteCollateralV3:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from dcap_qvl import get_collateral

    async def fetch() -> QuoteCollateralV3:
        return await get_collateral(url, quote)

    try:
        with ThreadPoolExecutor(1) as pool:  # the caller's thread may have an event loop already
            return pool.submit(asyncio.run, fetch()).result()
    except (ValueError, RuntimeError) as error:
        cause = f"cannot get the quote's collateral ({_one_line(error)})"
        remedy = "name another service with --pccs, or a file with --collateral"
        raise SgxRewriteError(url, cause, remedy) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
