"""Reading the small TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from .errors import InvalidValueError


def read_toml(path: Path, kind: str, max_bytes: int) -> dict[str, Any]:
    """The document in a file. `kind` names that file in errors."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise InvalidValueError(
            f"cannot read the {kind} {path}: {getattr(error, 'strerror', error)}"
        ) from None
    if len(raw) > max_bytes:
        raise InvalidValueError(f"{path}: a {kind} has at most {max_bytes} bytes")
    try:
        # Windows editors add a byte order mark, and PowerShell writes UTF-16.
        return tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path} is not valid TOML in UTF-8: {error}") from None
