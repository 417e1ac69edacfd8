"""`cost`: where a run would spend the modelled time, and what may lessen the largest part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sgxrewrite.operations.costs.counters import add_up, read_processes
from sgxrewrite.operations.costs.prices import Prices, load_prices
from sgxrewrite.support.output import StrPath

# Below this, a run costs little more than one start of a small program, and needs no remedy.
_TRIFLING_NANOSECONDS = 10e6
# A trap leaves the enclave, and so does the entry that handles it.
_EXITS_OF_A_TRAP = 2


@dataclass(frozen=True)
class CostCause:
    """One counter's part of a `ModelledCost`."""

    counter: str
    count: int
    price_nanoseconds: float
    nanoseconds: float
    share: float


@dataclass(frozen=True)
class ModelledCost:
    """The result of `cost`: a model of what SGX hardware adds to a run, never a timing."""

    modelled_nanoseconds: float
    prices: str
    processes: int
    causes: tuple[CostCause, ...]
    narrowed_pages: int
    is_complete: bool
    remedy: str | None


def cost(stats: StrPath, *, prices: StrPath | None = None) -> ModelledCost:
    """Price the counters in the file `stats`: as assumed, or as the report `prices` has it."""
    return cost_of(read_processes(stats), load_prices(prices))


def cost_of(processes: Iterable[Mapping[str, Any]], prices: Prices) -> ModelledCost:
    totals = add_up(
        {**process, "complete": int(process.keys() >= prices.nanoseconds.keys())}
        for process in processes
    )
    total = prices.total(totals)
    causes = [
        CostCause(
            name, totals[name], price, totals[name] * price, totals[name] * price / (total or 1)
        )
        for name, price in prices.nanoseconds.items()
    ]
    causes.sort(key=lambda cause: -cause.nanoseconds)
    remedy = _remedy(causes[0].counter, totals) if total > _TRIFLING_NANOSECONDS else None
    narrowing = totals["narrowed_pages"] * prices.narrowing
    if narrowing > max(causes[0].nanoseconds, _TRIFLING_NANOSECONDS):
        remedy = (
            f"The narrowed pages may cost more than any of these: {narrowing / 1e6:,.0f} ms, if "
            "each takes half of a removal. Freeing memory narrows it, so have the allocator keep "
            "what is freed."
        )
    return ModelledCost(
        modelled_nanoseconds=total,
        prices=prices.source,
        processes=totals["processes"],
        causes=tuple(causes),
        narrowed_pages=totals["narrowed_pages"],
        is_complete=totals["complete"] == totals["processes"],
        remedy=remedy,
    )


def _remedy(counter: str, totals: Counter[str]) -> str | None:
    if counter == "exits":
        return _remedy_for_exits(totals)
    # A few helpers do not make a run one of many processes.
    has_many_processes = totals["processes"] > 4
    if counter == "measured_pages" or has_many_processes:
        return (
            "Each process builds an enclave, a fork copies memory into it, and an exec loads it "
            "anew. Use threads or long-lived workers, and posix_spawn in place of fork and exec."
            if totals["processes"] > 1
            else None
        )
    if 2 * totals["removed_pages"] > totals["added_pages"]:
        return (
            "Most of the memory is given back while the program runs. If it is then taken again, "
            "have the allocator keep it: for glibc, set MALLOC_MMAP_MAX_=0 and a large "
            "MALLOC_TRIM_THRESHOLD_."
        )
    return (
        "A process pays once for each page that it touches, so keep it running across jobs. "
        "With --sgx1 it pays for its whole heap: lower sgx1.heap."
    )


def _remedy_for_exits(totals: Counter[str]) -> str | None:
    if 2 * totals["ocalls"] > totals["exits"]:
        exitless = "" if totals["exitless_calls"] else ", or try --exitless"
        return (
            "Most exits are system calls, which --trace lists. Read and write in larger "
            f"pieces{exitless}."
        )
    if 2 * _EXITS_OF_A_TRAP * totals["traps"] > totals["exits"]:
        return (
            "Most exits are instructions that trap. `sgxrewrite inspect` lists the sites that can; "
            "in generated code, any such instruction does."
        )
    return None
