"""Where a folder's shards wait until all are done, so that an interrupted run can resume."""

import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import InvalidValueError, RefquantError
from ...files.folders import INDEX, read_index, visible
from ...files.safetensors import read_safetensors
from ...files.stored import KEY

_INSIDE = ".refquant-partial"
_LOCK = "refquant.lock"


def staging_path(out: Path) -> Path:
    """Beside the output, or inside it if it exists, since it may be a file system of its own."""
    return out / _INSIDE if out.is_dir() else out.with_name(f"{out.name}.partial")


def _earlier_shards(out: Path) -> set[Path]:
    """The shards of an earlier output in this folder, which a new one replaces whatever their names."""
    try:
        shards = set(read_index(out / INDEX).values())
        return {path for path in shards if KEY in read_safetensors(path).metadata}
    except (RefquantError, OSError):
        return set()


def check_folder(out: Path, names: Collection[str], *, force: bool, inputs: Collection[Path]) -> None:
    """Refuse, before any work is done, an output folder that would destroy or confuse the user's files."""
    if out.exists() and not out.is_dir():
        raise InvalidValueError(f"{out} is a file; give a folder, or a name that ends in .safetensors")
    for folder in (out, staging_path(out)):
        if any(folder.resolve() in (*path.resolve().parents, path.parent.resolve()) for path in inputs):
            raise InvalidValueError(f"{folder} holds the input; choose another output")
    if out.is_dir() and not force and any(path.name != _INSIDE for path in out.iterdir()):
        raise InvalidValueError(f"{out} exists already and is not empty; pass --force to write into it")
    for path in sorted(set(visible(out, "*.safetensors")) - _earlier_shards(out)):
        if path.name not in names:
            raise InvalidValueError(f"{path} would be mixed up with the new shards; choose another output")


def _lock(descriptor: int, folder: Path) -> None:
    if sys.platform == "win32":
        return
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InvalidValueError(f"another run is writing to {folder}") from None
    except OSError:  # some network file systems have no locks
        pass


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """The folder to write the files of `out` into. It is kept only after a failure with shards finished."""
    folder = staging_path(out)
    if folder.exists() and not (folder / _LOCK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InvalidValueError(f"{folder} is in the way, and is not from an earlier run; move it")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("ab") as lock:
        _lock(lock.fileno(), folder)
        for leftover in folder.rglob(".*.partial"):  # of a run that was killed
            leftover.unlink()
        try:
            yield folder / "files"
        except BaseException:
            if not any(folder.rglob("*.receipt")):
                shutil.rmtree(folder, ignore_errors=True)
            raise
    shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, out: Path, names: Collection[str]) -> None:
    """Make the staged files `names` the output. The user's other files there are left alone."""
    wanted = {staged / name for name in names}
    for path in list(staged.rglob("*")):
        if path.is_file() and path not in wanted:
            path.unlink()
    if not out.exists():
        staged.rename(out)
        return
    # The old model goes first, so that an interruption leaves shards missing and never two models mixed.
    for path in (*_earlier_shards(out), out / INDEX, *(out / name for name in names)):
        path.unlink(missing_ok=True)
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(out / name)
