"""Where independent tasks run: on this machine, or on a Dask cluster."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from .errors import InvalidValueError, RefquantError, show

CONNECT_SECONDS = 5
WORKER_SECONDS = 30
# Each local task holds a chunk, and the compiled backend has threads of its own.
MAX_THREADS = 4

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")


def cores() -> int:
    """The CPUs that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _local(workers: int | None) -> Iterator[Executor]:
    pool = ThreadPoolExecutor(workers or min(cores(), MAX_THREADS))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise InvalidValueError(
            "--scheduler needs Dask, the extra dask: pip install 'dask[distributed]'"
        ) from None
    if not address.strip():  # Dask would start a cluster of its own
        raise InvalidValueError("--scheduler is empty; give an address such as tcp://127.0.0.1:8786")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # its failures are raised below
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise InvalidValueError(f"no Dask scheduler answers at {show(address)}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise InvalidValueError(
                f"the scheduler has no workers; start one: dask worker {address}"
            ) from None
        try:
            # Tasks read and write files, so equal arguments do not make a result reusable.
            yield client.get_executor(pure=False)
        except distributed.KilledWorker:
            raise RefquantError(
                "a task killed every Dask worker that tried it; each needs this refquant and enough memory"
            ) from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise RefquantError(f"the Dask scheduler at {address} went away or cancelled the work") from None


@contextmanager
def open_executor(scheduler: str | None = None, *, workers: int | None = None) -> Iterator[Executor]:
    """An executor on the Dask cluster at the address `scheduler`, or else on this machine.

    Local `workers` are threads. Tasks that have not started when the block ends are dropped.
    A task must be picklable and safe to repeat: Dask reruns those of a lost worker.
    """
    with _local(workers) if scheduler is None else _cluster(scheduler) as executor:
        yield executor


def run_tasks(
    executor: Executor | None, tasks: Iterable[tuple[_Key, Callable[[], _Result]]], window: int | None = None
) -> Iterator[tuple[_Key, _Result]]:
    """Each task's key with its result, in order. A failure is raised at once, and ends the rest.

    With no executor, the tasks run in this thread. At most `window` are under way at a time, so that memory
    does not follow their number.
    """
    if executor is None:
        yield from ((key, call()) for key, call in tasks)
        return
    waiting, pending = iter(tasks), deque[tuple[_Key, Future[_Result]]]()
    try:
        while True:
            pending += (
                (key, executor.submit(call))
                for key, call in islice(waiting, window and window - len(pending))
            )
            if not pending:
                return
            key, first = pending[0]
            for future in () if first.done() else as_completed(future for _, future in pending):
                future.result()
                if future is first:
                    break
            pending.popleft()
            yield key, first.result()
    finally:
        for _, future in pending:
            future.cancel()
