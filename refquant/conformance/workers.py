"""Running a target in a process of its own, so that a crash or a hang is only a finding."""

import contextlib
import os
import pickle
import signal
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeVar

from ..compare.answers import TargetFailure
from ..errors import InvalidValueError, RefquantError

_Result = TypeVar("_Result")
_LENGTH = struct.Struct("<Q")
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
    raw = pickle.dumps(message)
    stream.write(_LENGTH.pack(len(raw)) + raw)
    stream.flush()


def _receive(stream: IO[bytes]) -> Any:
    head = stream.read(_LENGTH.size)
    size = _LENGTH.unpack(head)[0] if len(head) == _LENGTH.size else 0
    raw = stream.read(size)
    if not size or len(raw) < size:
        raise EOFError
    return pickle.loads(raw)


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
                    result: _Result | Exception = _receive(child.output)
                except (OSError, EOFError):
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


def serve() -> None:
    """The other end of a `Worker`. The target gets neither of its pipes, so it may print what it likes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    while True:
        try:
            function, arguments = _receive(requests)
        except EOFError:
            return
        try:
            _send(replies, function(*arguments))
        except (TargetFailure, RefquantError) as error:
            _send(replies, error)
