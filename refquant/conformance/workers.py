"""Running a target in a process of its own, so that a crash or a hang is only a finding."""

import contextlib
import os
import pickle
import secrets
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import IO, TypeVar

from ..compare.verdicts import TargetFailure
from ..errors import InvalidValueError, RefquantError

_Result = TypeVar("_Result")
_TAIL_BYTES = 4096


class _Child:
    """A process, started without a shell. The end of its standard error is kept for the report."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        try:
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | dict(variables),
                start_new_session=True,  # so that whatever it starts can be ended with it
            )
        except (OSError, ValueError) as error:
            raise InvalidValueError(f"cannot start {arguments[0]}: {error}") from None
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self.input, self.output = self.process.stdin, self.process.stdout
        self.tail, self.timed_out = b"", False
        self._listener = threading.Thread(target=self._listen, args=(self.process.stderr,), daemon=True)
        self._listener.start()

    def _listen(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 2**16):
                self.tail = (self.tail + chunk)[-_TAIL_BYTES:]

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            else:
                self.process.kill()

    def close(self) -> None:
        self.kill()
        self.process.wait()
        for stream in (self.input, self.output):
            with contextlib.suppress(OSError):
                stream.close()

    @contextlib.contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        def expire() -> None:
            self.timed_out = True
            self.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def failure(self, seconds: float) -> TargetFailure:
        """Why the process ended."""
        if self.timed_out:
            return TargetFailure(f"hung: timed out after {seconds:g} s", fatal=True)
        status = self.process.wait()
        how = f"exit status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
        self._listener.join(1)
        last = self.tail.decode(errors="replace").strip().rpartition("\n")[2][:300]
        return TargetFailure(f"crashed ({how})" + (last and f": {last}"), fatal=True)


def run_program(
    arguments: Sequence[str], variables: Mapping[str, str], given: bytes, limit: int, seconds: float
) -> bytes:
    """What a program prints for the input `given`, if that is at most `limit` bytes and it ends well."""
    with contextlib.closing(_Child(arguments, variables)) as child:

        def feed() -> None:
            with contextlib.suppress(OSError, ValueError), child.input:
                child.input.write(given)

        threading.Thread(target=feed, daemon=True).start()
        with child.deadline(seconds):
            printed = child.output.read(limit + 1)
            if len(printed) > limit:
                raise TargetFailure(f"printed far more than its answers: {printed[:40]!r}...", fatal=True)
            if child.process.wait() or child.timed_out:
                raise child.failure(seconds)
        return printed


def _send(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


class Worker:
    """Another Python that runs our functions for us. It is started when first needed."""

    def __init__(self) -> None:
        self._child: _Child | None = None

    def call(self, seconds: float, function: Callable[..., _Result], *arguments: object) -> _Result:
        if self._child is None:
            self._child = _Child([sys.executable, "-c", f"from {__name__} import serve; serve()"], {})
        child = self._child
        try:
            with child.deadline(seconds):
                try:
                    _send(child.input, (function, arguments))
                    result: _Result | Exception = pickle.load(child.output)
                except (OSError, EOFError, pickle.UnpicklingError):
                    raise child.failure(seconds) from None
        except BaseException:
            self.close()
            raise
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None


class WorkerPool:
    """The workers of one run, kept between its tasks, since starting Python and importing can take seconds.

    On a cluster, each process keeps a pool for the latest run. That of an earlier run holds stale code.
    """

    def __init__(self, run: str = "") -> None:
        self.run, self._all, self._idle = run or secrets.token_hex(8), list[Worker](), list[Worker]()
        self.close = weakref.finalize(self, _close_all, self._all)

    def __reduce__(self) -> tuple[Callable[[str], "WorkerPool"], tuple[str]]:
        return _pool_of, (self.run,)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Worker]:
        try:
            worker = self._idle.pop()
        except IndexError:
            self._all.append(worker := Worker())
        try:
            yield worker
        finally:
            self._idle.append(worker)


def _close_all(workers: list[Worker]) -> None:
    for worker in workers:
        worker.close()


@lru_cache(maxsize=1)
def _pool_of(run: str) -> WorkerPool:
    return WorkerPool(run)


def serve() -> None:
    """The other end of a `Worker`. The target gets neither of its pipes, so it may print what it likes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    while True:
        try:
            function, arguments = pickle.load(requests)
        except EOFError:
            return
        try:
            _send(replies, function(*arguments))
        except (TargetFailure, RefquantError) as error:
            _send(replies, error)
