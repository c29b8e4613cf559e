"""Writing a file, or a folder of them, so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InvalidValueError
from ..records import naming
from ..scratch.hidden import clear_leftovers, scratch_file, scratch_folder
from ..scratch.locks import LOCK, clear_if_abandoned, holding
from .stamps import Stamp

RESUME_INSIDE = ".refquant-partial"


def check_output(path: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output file that would destroy something of the user's."""
    if any(path.exists() and source.exists() and path.samefile(source) for source in inputs):
        raise InvalidValueError(f"{path} is also an input; choose another output")
    if path.exists() and not path.is_file():
        raise InvalidValueError(f"cannot write {path}: it is a folder or a device, not a regular file")
    if path.exists() and not force:
        raise InvalidValueError(f"{path} exists already; pass --force to replace it")
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InvalidValueError(f"cannot write {path}: {folder} is not a folder that may be written to")


def check_distinct(*outputs: Path | None) -> None:
    """Refuse two outputs of one command that are the same file. Those not asked for are None."""
    seen = set()
    for path in filter(None, outputs):
        if os.path.realpath(path) in seen:
            raise InvalidValueError(f"{path} is given for two outputs; choose another for one of them")
        seen.add(os.path.realpath(path))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidValueError(f"cannot write {path}: {error.strerror or error}") from None


def clear_killed(path: Path) -> None:
    """Free the space that killed runs took for the output `path`, sooner than staging it would."""
    target = Path(os.path.realpath(path))
    clear_leftovers(target.parent, target.name)


def _put_in_place(partial: Path, path: Path, force: bool) -> None:
    check_output(path, force=force)
    target = Path(os.path.realpath(path))
    if target.exists():
        shutil.copymode(target, partial)  # a private file stays private
    partial.replace(target)


@contextmanager
def staged_file(path: Path, *, force: bool) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` once the block ends without an error."""
    target = Path(os.path.realpath(path))  # write through a link, not over it
    with _writing(path):
        check_output(path, force=force)
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_file(target.parent, target.name) as (partial, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            _put_in_place(partial, path, force)


@contextmanager
def staged_path(path: Path, *, force: bool) -> Iterator[Path]:
    """`staged_file` for another process to write. One that outlives this run cannot replace `path`."""
    target = Path(os.path.realpath(path))
    with _writing(path):
        check_output(path, force=force)
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(target.parent, target.name) as folder:
            with suppress(OSError):  # the writer may be another user
                folder.chmod(target.parent.stat().st_mode | 0o700)
            yield folder / "file"
            _put_in_place(folder / "file", path, force)


def copy_file(source: Path, target: Path) -> None:
    """Copy a file that does not change meanwhile, whole or not at all."""
    with naming(source):
        original = source.open("rb")
    with original, staged_file(target, force=True) as copy:
        stamp = Stamp.of(original)
        shutil.copyfileobj(original, copy)
        stamp.check(source, original)


def resume_path(out: Path) -> Path:
    """Where a run that can be resumed keeps its work."""
    return out / RESUME_INSIDE if out.is_dir() else out.with_name(f"{out.name}.partial")


@contextmanager
def _resumable_folder(target: Path, keep: str) -> Iterator[Path]:
    folder, beside = resume_path(target), target.parent / f"{target.name}.partial"
    if folder != beside and (beside / LOCK).exists() and not (beside / "files").exists():
        clear_if_abandoned(beside)  # its run was killed just after its files became `target`
    if folder.exists() and not (folder / LOCK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InvalidValueError(f"{folder} is in the way, and is not from an earlier run; move it")
    folder.mkdir(exist_ok=True)
    with holding(folder, keep=keep) as claimed:
        if not claimed:
            raise InvalidValueError(f"another run is writing to {folder}")
        # Even a locked one is of a dead run. Its Dask worker may live on, and must not finish that shard.
        for leftover in folder.rglob(".*.partial"):
            leftover.unlink(missing_ok=True)
        yield folder


def _publish(staged: Path, target: Path, names: Sequence[str], stale: Iterable[Path]) -> None:
    for path in set(staged.rglob("*")) - {staged / name for name in names}:
        if path.is_file():
            path.unlink()
    if not target.exists():
        staged.rename(target)
        return
    for path in stale:
        path.unlink(missing_ok=True)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(target / name)


@contextmanager
def staged_folder(
    out: Path, names: Sequence[str], stale: Callable[[], Iterable[Path]], *, resumable: str | None = None
) -> Iterator[Path]:
    """A folder whose files `names` move into `out`, in that order, once the block ends without an error.

    It lies beside `out`, or inside it if that exists, since it may be a file system of its own. The user's
    other files there are left alone.
    stale: gives the files of `out` to delete first, or raises.
    resumable: after a failure, keep the work for the next run if this pattern matches a file beside it.
    """
    target = out.resolve()
    with _writing(out):
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_killed(target)  # beside it, from when it did not exist
        parent = target if target.exists() else target.parent
        work = _resumable_folder(target, resumable) if resumable else scratch_folder(parent, target.name)
        with work as folder:
            (folder / "files").mkdir(exist_ok=True)
            yield folder / "files"
            _publish(folder / "files", target, names, stale())
