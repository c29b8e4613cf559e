"""Telling a live run's files from those of a run that was killed.

A run holds a lock on its work, which the system lets go of however the run ends. So whatever can be locked is
nobody's. Where there are no locks, nothing is cleared.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

LOCK = "refquant.lock"  # stands for the folder that it lies in


def _lock(file: BinaryIO, *, shared: bool) -> None:
    """Raises BlockingIOError if another has the lock, and another OSError if there are no locks."""
    if sys.platform == "win32":
        raise OSError("no locks")
    import fcntl

    fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def claim(file: BinaryIO, path: Path) -> bool:
    """Lock the open file of `path`. False if another run has it, or has removed it since it was opened."""
    try:
        _lock(file, shared=False)
    except BlockingIOError:
        return False
    except OSError:  # some network file systems have no locks
        return True
    return _is_at(file, path)


def _empty(folder: Path) -> None:
    """Remove all but the lock. That goes last, so that a folder left half removed is still known as ours."""
    with suppress(OSError):
        for path in set(folder.iterdir()) - {folder / LOCK}:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


def _remove_emptied(folder: Path) -> None:
    with suppress(OSError):
        if all(path.name == LOCK for path in folder.iterdir()):
            (folder / LOCK).unlink(missing_ok=True)
            folder.rmdir()


@contextmanager
def holding(folder: Path, *, keep: str | None = None) -> Iterator[bool]:
    """Whether the folder could be claimed. If so, it is removed when the block ends.

    keep: after a failure, leave the folder if this pattern matches a file in it.
    """
    try:
        lock = (folder / LOCK).open("ab")
    except FileNotFoundError:  # another run took the new, empty folder for a leftover
        lock = None
    except OSError:
        _remove_emptied(folder)
        raise
    if lock is None or not claim(lock, folder / LOCK):
        if lock is not None:
            lock.close()
        yield False
        return
    kept = False
    try:
        yield True
    except BaseException:
        kept = keep is not None and any(folder.rglob(keep))
        raise
    finally:
        with lock:
            if not kept:
                _empty(folder)
                _remove_emptied(folder)
        if not kept:  # Windows and NFS keep a file for as long as it is open
            with suppress(OSError):
                if sys.platform == "win32":
                    (folder / LOCK).unlink()
                folder.rmdir()


def clear_if_abandoned(path: Path) -> None:
    """Remove a file or a folder of work, unless a live run has it. A failure to do so is no error."""
    with suppress(OSError):
        if path.is_symlink():
            return
        lock = path / LOCK if path.is_dir() else path
        if lock.is_file():
            with lock.open("rb") as file:
                _lock(file, shared=True)
                if lock == path:
                    path.unlink()
                    return
                if _is_at(file, lock):
                    _empty(path)
                    _remove_emptied(path)
        path.rmdir()  # if it is empty: its run was killed before it made the lock
