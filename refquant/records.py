"""What users store: text, TOML and JSON, their typed fields, and the version of their format."""

import io
import json
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

from .errors import InvalidTypeError, InvalidValueError, RefquantError, check_choice, show

_Value = TypeVar("_Value")


def to_text(raw: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32 as text. Numbers and keys are ASCII, so what does not decode is replaced."""
    return raw.decode(json.detect_encoding(raw), "replace")


def open_text(file: io.BufferedReader) -> TextIO:
    """`to_text` for a stream, with every line end as a line feed."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "replace")


@contextmanager
def naming(place: object, *, keep_type: bool = False) -> Iterator[None]:
    """Put a file's name, or a place in it, into whatever goes wrong there."""
    try:
        yield
    except RefquantError as error:
        raise (type(error) if keep_type else InvalidValueError)(f"{place}: {error}") from None
    except OSError as error:
        raise InvalidValueError(f"cannot read {place}: {error.strerror or error}") from None


def read_limited(path: Path, kind: str, max_bytes: int) -> bytes:
    """The bytes of a small file. `kind` is what to call it if it is too large."""
    if "\0" in str(path):
        raise InvalidValueError("it is not a valid path")
    with path.open("rb") as file:
        raw = file.read(max_bytes + 1)
    if len(raw) > max_bytes:
        raise InvalidValueError(f"{kind} has at most {max_bytes} bytes")
    return raw


def read_toml(path: Path, kind: str, max_bytes: int) -> dict[str, Any]:
    text = to_text(read_limited(path, kind, max_bytes))
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # The line is shown with escapes, since its fault may be invisible, as a no-break space is.
        place = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = ": " + show(text.split("\n")[int(place[1]) - 1]) if place else ""
        raise InvalidValueError(f"it is not valid TOML: {error}{line}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {show(key)} occurs twice")
        table[key] = value
    return table


def parse_json(text: str | bytes, what: str) -> dict[str, Any]:
    """A JSON object with no repeated key."""
    try:
        table = json.loads(text, object_pairs_hook=_unique_keys)
    except RecursionError:
        raise InvalidValueError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise InvalidValueError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise InvalidValueError(f"{what} must be a JSON object, not {show(table)}")
    return table


def typed_field(table: object, key: str, kind: type[_Value]) -> _Value:
    """An entry of a table that must be there, and of exactly this type."""
    if not isinstance(table, Mapping) or key not in table:
        raise InvalidValueError(f"{show(key)} is missing")
    if type(table[key]) is not kind:
        raise InvalidValueError(f"{show(key)} must be of type {kind.__name__}, not {show(table[key])}")
    return table[key]  # type: ignore[no-any-return]


def check_version(
    version: object,
    what: str,
    key: str = "format_version",
    error: type[Exception] = InvalidValueError,
    *,
    latest: int = 1,
) -> None:
    """Refuse what a later refquant wrote."""
    if type(version) is not int or not 1 <= version <= latest:
        known = " and ".join(map(str, range(1, latest + 1)))
        raise error(f"{what} has {key} {show(version)}, and this refquant reads {key} {known}")


def record_fields(
    table: object, kind: str, known: Collection[str], needed: Collection[str], *, latest: int = 1
) -> dict[str, Any]:
    """The fields of a record that a user may have typed, once they are known and complete.

    Its `format_version`, which may be left out, is checked and dropped.
    """
    if not isinstance(table, Mapping):
        raise InvalidTypeError(f"a {kind} is a table of fields, not {show(table)}")
    fields = dict(table)
    check_version(fields.pop("format_version", 1), f"the {kind}", latest=latest)
    for key in fields:
        check_choice(f"{kind} field", key, known)
    for key in needed:
        if key not in fields:
            raise InvalidValueError(f"a {kind} needs the field {key!r}")
    return fields


def as_toml(fields: Mapping[str, Any]) -> str:
    """The fields of a record, as the text of its file."""
    return "".join(f"{key} = {_toml(value)}\n" for key, value in fields.items())


def _toml(value: object) -> str:
    match value:
        case str():
            escaped = (c if " " <= c <= "~" and c not in '"\\' else f"\\U{ord(c):08X}" for c in value)
            return f'"{"".join(escaped)}"'
        case dict():
            return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
        case [str() | dict(), *_]:
            if len(line := f"[{', '.join(map(_toml, value))}]") <= 48:
                return line
            return "[\n" + "".join(f"    {_toml(item)},\n" for item in value) + "]"
    return str(value).lower()
