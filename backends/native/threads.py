"""Sharing a kernel's work items among threads. ctypes releases the GIL while C runs."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from refquant.errors import InvalidValueError, show
from refquant.executors import cores

# Waking a thread costs about as much as this many elements do.
_ELEMENTS_PER_THREAD = 2**18
# The last shares are this part of a thread's work, so that none has long to wait for the others.
_LEAST_SHARE = 32

_Result = TypeVar("_Result")


def thread_count() -> int:
    """REFQUANT_THREADS, or the number of CPUs that this process may use."""
    setting = os.environ.get("REFQUANT_THREADS")
    if not setting:
        return cores()
    if not setting.isdecimal() or len(setting) > 4 or int(setting) < 1:
        raise InvalidValueError(f"REFQUANT_THREADS must be a number from 1 to 9999, not {show(setting)}")
    return int(setting)


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, "refquant")


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _shares(items: int, threads: int, elements: int) -> list[tuple[int, int]]:
    """Ranges that cover `items`. Each takes half of a thread's part of what is left."""
    least = max(items // (threads * _LEAST_SHARE), items * _ELEMENTS_PER_THREAD // (2 * elements), 1)
    ends = [0]
    while left := items - ends[-1]:
        ends.append(ends[-1] + min(max(left // (2 * threads), least), left))
    return list(itertools.pairwise(ends))


def share_out(work: Callable[[int, int], _Result], items: int, elements: int) -> list[_Result]:
    """Call `work(first, end)` on ranges that cover `items`. The results come in no particular order."""
    threads = min(items, elements // _ELEMENTS_PER_THREAD)
    available = thread_count() if threads > 1 or "REFQUANT_THREADS" in os.environ else 1
    threads = min(threads, available)
    if threads <= 1:
        return [work(0, items)]
    pending = iter(_shares(items, threads, elements))

    def drain() -> list[_Result]:
        return [work(first, end) for first, end in pending]

    helpers: list[Future[list[_Result]]] = []
    try:
        for _ in range(threads - 1):
            helpers.append(_pool(available - 1).submit(drain))
    except RuntimeError:  # no thread can be started, as at interpreter exit; this one does the rest
        pass
    try:
        results = drain()
    finally:  # even after an interrupt, nothing may still be writing when the caller frees its arrays
        helpers = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)
    return results + [result for helper in helpers for result in helper.result()]
