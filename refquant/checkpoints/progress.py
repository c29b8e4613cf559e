"""One progress figure for all the tasks on a checkpoint."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import TypeAlias, TypeVar

from ..executors import open_executor, run_tasks

# Called with the bytes of input that are done, and their total.
Progress: TypeAlias = Callable[[int, int], None]
# Called by a task with the bytes that it has just done.
Advance: TypeAlias = Callable[[int], None]

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def ignore(*_: int) -> None:
    """Progress that nobody watches."""


class _Meter:
    def __init__(self, total: int, progress: Progress) -> None:
        self.done, self.total, self.progress = 0, total, progress
        self.stopped = False
        self.lock = threading.Lock()

    def advance(self, count: int) -> None:
        # A thread cannot be interrupted from outside, so it ends itself here and removes its partial output.
        if self.stopped:
            raise CancelledError
        with self.lock:
            self.done += count
            self.progress(self.done, self.total)


def run_all(
    work: Callable[..., _Result],
    tasks: Sequence[_Task],
    sizes: Sequence[int],
    scheduler: str | None,
    progress: Progress,
) -> list[_Result]:
    """`work(task, advance=...)` for each task, in order. A cluster's progress moves a task at a time."""
    meter = _Meter(sum(sizes), progress)
    advance, results = meter.advance if scheduler is None else ignore, []
    calls = (functools.partial(work, task, advance=advance) for task in tasks)
    with open_executor(scheduler) as executor:
        try:
            for size, result in run_tasks(executor, zip(sizes, calls, strict=True)):
                results.append(result)
                meter.advance(0 if scheduler is None else size)
        finally:
            meter.stopped = True
    return results
