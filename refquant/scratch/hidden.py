"""Hidden files and folders, named .NAME.*.partial, that last as long as the run that works in them."""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .locks import claim, clear_if_abandoned, holding

_NAME_CHARACTERS = 48


def clear_leftovers(parent: Path, name: str) -> None:
    """Remove what killed runs left in `parent` of their work on `name`."""
    ours = re.compile(rf"\.{re.escape(name[:_NAME_CHARACTERS])}\.[0-9a-f]{{8}}\.partial")
    with suppress(OSError):
        for found in filter(ours.fullmatch, os.listdir(parent)):  # noqa: PTH208  (no Path for each entry)
            clear_if_abandoned(parent / found)


def _new_path(parent: Path, name: str) -> Path:
    return parent / f".{name[:_NAME_CHARACTERS]}.{secrets.token_hex(4)}.partial"


@contextmanager
def scratch_file(parent: Path, name: str) -> Iterator[tuple[Path, BinaryIO]]:
    """A new, open file. It is this run's until the block ends, even once closed, and is then removed."""
    clear_leftovers(parent, name)
    while True:
        path, held = _new_path(parent, name), None
        try:
            with path.open("xb") as file:
                if claim(file, path):
                    # Windows cannot rename an open file, and has no lock to hold.
                    held = None if sys.platform == "win32" else os.dup(file.fileno())
                    yield path, file
                    return
        finally:
            if held is not None:
                os.close(held)
            path.unlink(missing_ok=True)


@contextmanager
def scratch_folder(parent: Path, name: str, *, mode: int = 0o777) -> Iterator[Path]:
    """A new folder that is this run's until the block ends, and is then removed."""
    clear_leftovers(parent, name)
    while True:
        folder = _new_path(parent, name)
        folder.mkdir(mode)
        with holding(folder) as claimed:
            if claimed:
                yield folder
                return
