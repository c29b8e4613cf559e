"""Refusing SystemVerilog that was saved in a form of which Yosys would silently read only a part."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InvalidValueError, show
from ..records import naming
from .rows import line_at

_LONE_RETURN = re.compile(r"\r(?![\r\n]|\Z)")
# Comments and strings are matched only to pass over them.
_TOKEN = re.compile(
    r'`include\s*"(?P<included>[^"\n]+)"|//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*+"|(?P<foreign>[^\x00-\x7f])',
    re.DOTALL,
)


def _included(text: str, ascii_only: bool) -> list[str]:
    """The names that a sound text includes."""
    if "\0" in text:
        raise InvalidValueError(
            f"line {line_at(text, text.index(chr(0)))} has a NUL byte, as UTF-16 has, and Yosys would skip "
            "the rest; save it as UTF-8"
        )
    if found := _LONE_RETURN.search(text):
        raise InvalidValueError(
            f"line {line_at(text, found.start())} has a carriage return with no line feed, which ends a "
            "comment for only some tools; save it with LF or CRLF line ends"
        )
    names = []
    for token in _TOKEN.finditer(text):
        if token["included"]:
            names.append(token["included"])
        elif token["foreign"] and ascii_only:
            what = "a byte order mark" if token[0] == "\ufeff" else show(token[0])
            raise InvalidValueError(
                f"line {line_at(text, token.start())} has {what} outside a comment, where Yosys's reader "
                "stops; remove it"
            )
    return names


def check_verilog(files: Sequence[Path], folders: Sequence[Path], *, ascii_only: bool) -> None:
    """Check `files` and what they include, which lies beside them, in `folders` or in the current folder."""
    waiting, seen = list(files), set()
    while waiting:
        if (path := waiting.pop(0)).resolve() in seen:
            continue
        seen.add(path.resolve())
        with naming(path):
            for name in _included(path.read_bytes().decode("utf-8", "replace"), ascii_only):
                places = (folder / name for folder in (path.parent, *folders, Path()))
                waiting += [place for place in places if place.is_file()][:1]
