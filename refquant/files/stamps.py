"""Telling that a file is still the one whose header was read."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from ..errors import InvalidValueError

# A file's times move in steps of up to 10 ms, so a write within the step of the last one would leave no mark.
TICK_SECONDS = 0.012


class SourceChangedError(InvalidValueError):
    """A file changed after it was opened, so what has been read of it may be a mix of two versions."""


@dataclass(frozen=True)
class Stamp:
    """The state of a file. A writer can put mtime back, but not ctime."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    host: str

    @classmethod
    def of(cls, file: IO[bytes] | Path) -> "Stamp":
        """The file as it is now. A path is opened, which makes a network file system ask its server."""
        if isinstance(file, Path):
            with file.open("rb", buffering=0) as opened:
                return cls.of(opened)
        status = os.fstat(file.fileno())
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, platform.node())

    def _change(self, file: IO[bytes] | Path) -> str | None:
        try:
            now = Stamp.of(file)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            # A worker elsewhere may never have had it, which reading then reports.
            return "it was moved or removed" if platform.node() == self.host else None
        if now.host != self.host:  # each machine may number the files of a shared folder for itself
            now = replace(now, inode=self.inode, host=self.host)
        if now == self:
            return None
        if now.inode != self.inode:
            return "another file took its place"
        if now.size != self.size:
            return f"it had {self.size} bytes, and now has {now.size}"
        if now.mtime_ns != self.mtime_ns:
            return "it was written to, or touched"
        return "it was written to with its date kept, or its name, links or permissions were changed"

    def check(self, path: Path, file: IO[bytes] | None = None, *, called: str | None = None) -> None:
        """Refuse the file at `path`, or the one that was opened there, if it is no longer as it was."""
        if change := self._change(file or path):
            # To one who has it open, a file that was replaced has only lost a link.
            change = (file and self._change(path)) or change
            raise SourceChangedError(
                f"{called or path} changed while it was being read: {change}; "
                "run again once nothing writes to it"
            )


@contextmanager
def unchanged(path: Path) -> Iterator[Stamp]:
    """The stamp of a file that the block reads. A change meanwhile is an error, for the caller to name."""
    if not path.is_file():
        path.stat()
        raise InvalidValueError("it is not a regular file; save it to one first")
    stamp = Stamp.of(path)
    if (age := time.time() - stamp.ctime_ns / 1e9) < TICK_SECONDS:
        time.sleep(TICK_SECONDS - max(age, 0))
    try:
        yield stamp
    except Exception:
        stamp.check(path, called="it")
        raise
    stamp.check(path, called="it")
