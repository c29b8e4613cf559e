"""Writing a file so that it appears whole or not at all."""

import os
import secrets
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
    check_output(path, force=force)
    target = path.resolve()  # write through a link, not over it
    partial = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            check_output(path, force=force)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidValueError(f"cannot write {path}: {error.strerror or error}") from None
