"""The lines of a text, and its cells. A file may have millions of each, so none has an object of its own."""

import csv
import re
import sys
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import InvalidValueError
from ..floats import Array

SPACES = " "  # as a delimiter, any run of spaces and tabs

_TYPOGRAPHY = {
    "\u2212": "-",
    "\u221e": "inf",
    "\ufeff": "",
    "\u200b": "",
    "\x1a": "",
    "\r\n": "\n",
    "\r": "\n",
}
# A # that touches a word is not a comment within a line: spreadsheets write #N/A and #DIV/0!.
_COMMENT = re.compile(r"^\s*+#(?![A-Z/0]+[!?]|N/A).*|\s#(\s.*)?$")
_FILLED = re.compile(r'[^\s,;"]|^""$')  # "" is how a single column shows an empty cell
_WORD = re.compile(r'"[^"]*"(?![^ \t])|[^ \t]+')


class TextLine(NamedTuple):
    number: int
    text: str


class Row(NamedTuple):
    number: int
    cells: list[str]


def plain_text(text: str) -> str:
    """`text` with ASCII signs, no invisible marks, and line feeds."""
    for old, new in _TYPOGRAPHY.items():
        text = text.replace(old, new)
    return text


def lines_of(text: str) -> Iterator[TextLine]:
    """The lines of plain text that hold something, without comments."""
    for number, found in enumerate(re.finditer(r"^.*", text, re.MULTILINE), 1):
        line = _COMMENT.sub("", found[0]) if "#" in found[0] else found[0]
        if _FILLED.search(line):
            yield TextLine(number, line)


def line_at(text: str, position: int) -> int:
    """The number of the line that a character is on."""
    return text.count("\n", 0, position) + 1


def split_line(line: TextLine, delimiter: str) -> Row:
    """A line's cells, without quotes or padding. Equal cells are one object."""
    cells: Iterable[str]
    if delimiter == SPACES:
        cells = (word[0].strip('"') for word in _WORD.finditer(line.text.strip()))
    elif '"' not in line.text:
        cells = map(str.strip, line.text.split(delimiter))
    else:
        try:
            cells = map(str.strip, next(csv.reader([line.text], delimiter=delimiter, skipinitialspace=True)))
        except csv.Error as error:
            raise InvalidValueError(f"line {line.number}: {error}") from None
    return Row(line.number, [sys.intern(cell) if len(cell) < 5 else cell for cell in cells])


@dataclass(frozen=True)
class Rows:
    """Rows of cells. Each is a span of one list, which every part cut from them shares."""

    store: list[str]
    numbers: Array  # of their lines
    starts: Array
    ends: Array

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Rows":
        store: list[str] = []
        numbers, bounds = array("i"), array("i", [0])
        for number, cells in rows:
            store += cells
            numbers.append(number)
            bounds.append(len(store))
        edges = np.asarray(bounds)
        return cls(store, np.asarray(numbers), edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Row:
        return Row(int(self.numbers[index]), self.store[self.starts[index] : self.ends[index]])

    def __iter__(self) -> Iterator[Row]:
        for number, start, end in zip(self.numbers.data, self.starts.data, self.ends.data, strict=True):
            yield Row(number, self.store[start:end])

    @property
    def widths(self) -> Array:
        return self.ends - self.starts

    @property
    def count(self) -> int:
        """The cells in all the rows."""
        return int(self.widths.sum())

    def cells(self) -> Iterator[str]:
        """Every cell, row by row."""
        for start, end in zip(self.starts.data, self.ends.data, strict=True):
            yield from self.store[start:end]

    def column(self, index: int) -> Iterator[str]:
        """A cell of each row, which is empty where the row is too short."""
        for start, end in zip(self.starts.data, self.ends.data, strict=True):
            yield self.store[start + index] if start + index < end else ""

    def below(self, count: int) -> "Rows":
        """Without the first `count` rows."""
        return Rows(self.store, self.numbers[count:], self.starts[count:], self.ends[count:])

    def right_of(self, count: int) -> "Rows":
        """Without the first `count` columns."""
        return replace(self, starts=np.minimum(self.starts + count, self.ends)) if count else self

    def cut_to(self, widths: Array | int) -> "Rows":
        """With at most so many cells in each row."""
        return replace(self, ends=np.minimum(self.starts + widths, self.ends))

    def line_of(self, cell: str) -> int:
        """The first line that has this cell."""
        return next(row.number for row in self if cell in row.cells)
