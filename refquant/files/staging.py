"""Writing a file so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import InvalidValueError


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
def atomic_file(path: Path, *, force: bool) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` once the block ends without an error."""
    target = Path(os.path.realpath(path))  # write through a link, not over it
    partial = target.parent / f".{target.name[:48]}.{secrets.token_hex(4)}.partial"
    try:
        check_output(path, force=force)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            check_output(path, force=force)
            if target.exists():
                shutil.copymode(target, partial)  # a private file stays private
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidValueError(f"cannot write {path}: {error.strerror or error}") from None
