"""Runs a batch's jobs in parallel. A job that fails, or kills its worker, stops no other."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from sgxrewrite.support.errors import SgxRewriteError
from sgxrewrite.support.termination import ENDING_SIGNALS, unwinding_on_signals

Result = TypeVar("Result")

PR_SET_PDEATHSIG = 1

# Set in workers only. They get it by forking, so it may hold what cannot be pickled: a key.
_work: Callable[[str], Any]


def run_jobs(
    work: Callable[[str], Result], names: Sequence[str], workers: int
) -> Iterator[tuple[str, Result | SgxRewriteError]]:
    """Yield each name with its result, as they finish. Jobs start in the order given."""
    pending = list(names)
    while pending:
        pending = yield from _run_pool(work, pending, workers)
        # If any are left, a worker died. The job that killed it was running or next in line, so
        # each of those runs again by itself.
        suspects, pending = pending[: workers + 1], pending[workers + 1 :]
        for name in suspects:
            if (yield from _run_pool(work, [name], 1)):
                remedy = "check the file and the free memory, then run the batch again"
                yield name, SgxRewriteError(name, "the process that worked on it died", remedy)


def _run_pool(
    work: Callable[[str], Result], names: list[str], workers: int
) -> Generator[tuple[str, Result | SgxRewriteError], None, list[str]]:
    """Returns the names that were left undone."""
    undone = dict.fromkeys(names)
    pool = ProcessPoolExecutor(
        min(workers, len(names)),
        mp_context=multiprocessing.get_context("fork"),
        initializer=_start_worker,
        initargs=(work, os.getpid()),
    )
    try:
        futures = {pool.submit(_run_job, name): name for name in names}
        for future in as_completed(futures):
            if future.exception() is None:
                del undone[futures[future]]
                yield futures[future], future.result()
    except BrokenProcessPool:
        pass
    finally:
        pool.shutdown(cancel_futures=True)
    return list(undone)


def _start_worker(work: Callable[[str], Any], parent: int) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The parent's handlers raise an exception, which the pool would take for a job's result.
    for number in ENDING_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    # Without this, the workers of a killed batch would wait for jobs forever.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _run_job(name: str) -> Any:
    try:
        with unwinding_on_signals():
            return _work(name)
    except SgxRewriteError as error:
        return error
    except Exception as error:
        return SgxRewriteError(name, f"an internal error ({error!r})", "please report it")
