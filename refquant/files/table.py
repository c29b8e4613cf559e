"""Splitting text into headings and rows of numbers, however it was typed or exported."""

import csv
import re
from typing import NamedTuple

from ..errors import InvalidValueError, show
from .numbers import is_number

_TYPOGRAPHY = {"\u2212": "-", "\u221e": "inf", "\ufeff": "", "\u200b": "", "\x1a": ""}
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_HOLDS_COMMA = re.compile(r"[-+]?(?:[0-9]+,[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+\.[0-9]+)")
_STARTS_AS_NUMBER = re.compile(r"\W*+(?:\d[\w.,+-]*|(?:nan|inf)(?:\(\w*\))?\W*)", re.IGNORECASE)
_NO_VALUE = re.compile(r"#.*|n/?a|null|none|[-?]", re.IGNORECASE)
_SPACES = " "


class _Line(NamedTuple):
    number: int
    text: str


class Row(NamedTuple):
    number: int
    cells: list[str]


def _lines(text: str) -> list[_Line]:
    """The lines that hold something, without comments."""
    for old, new in _TYPOGRAPHY.items():
        text = text.replace(old, new)
    # A # that touches a word is not a comment within a line: spreadsheets write #N/A and #DIV/0!.
    comment = re.compile(r"^\s*#(?![A-Z/0]+[!?]|N/A).*|\s#(\s.*)?$")
    lines = (comment.sub("", line) if "#" in line else line for line in re.split(r"\r\n|\r|\n", text))
    filled = re.compile(r'[^\s,;"]|^""$')  # "" is how a single column shows an empty cell
    return [_Line(number, line) for number, line in enumerate(lines, 1) if filled.search(line)]


def _is_numeric(line: _Line) -> bool:
    words = re.findall(r'[^\s,;"]+', line.text)
    return bool(words) and all(map(is_number, words))


def _delimiter(lines: list[_Line]) -> str:
    body = "\n".join(line.text for line in lines)
    body = re.sub(r'"[^"\n]*"', "0", body)
    if ";" in body:
        return ";"
    # A comma that has no digit on one side, or that shares a word with a point or a comma, separates.
    if re.search(r",(?![0-9])|^\s*,|\.\w*+,|,\w*+[-+]?\w*+[.,]", body, re.MULTILINE):
        return ","
    if re.search(r"\t\t|\S *\t *\S", body):
        return "\t"
    return _SPACES if "," not in body or re.search(r"[^\s,][^\S\n]+[^\s,]", body) else ","


def _split(line: _Line, delimiter: str) -> Row:
    if delimiter == _SPACES:
        return Row(line.number, [word.strip('"') for word in re.findall(r"[^ \t]+", line.text.strip())])
    cells = line.text.split(delimiter)
    if '"' in line.text:
        try:
            cells = next(csv.reader([line.text], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InvalidValueError(f"line {line.number}: {error}") from None
    return Row(line.number, [cell.strip() for cell in cells])


def _resembles_number(cell: str) -> bool:
    """Whether a cell is a number, or is more likely a spoiled one than a name."""
    has_letter, has_digit = any(map(str.isalpha, cell)), any(map(str.isdigit, cell))
    return is_number(cell) or (has_digit and not has_letter) or _STARTS_AS_NUMBER.fullmatch(cell) is not None


def _is_heading(row: Row, width: int) -> bool:
    """Whether a line above the numbers is a title or a header, and not a row with a mistake in it."""
    cells = [cell for cell in row.cells if cell]
    if not cells or (len(cells) == width and all(map(_NO_VALUE.fullmatch, cells))):
        return False
    numeric = list(map(_resembles_number, cells))
    if not any(numeric):
        return True
    has_fraction = any(re.search(r"\d[.,]\d", cell) for cell in cells if _resembles_number(cell))
    if numeric[0] or len(cells) == width or (width == 1 and has_fraction):
        return False
    return 2 * sum(numeric) <= len(cells)


def _trim(rows: list[Row]) -> list[Row]:
    """Drop the empty columns on either side, and the separator that ends each line."""
    margin = min(next((i for i, cell in enumerate(row.cells) if cell), 0) for row in rows)
    trimmed = []
    for number, cells in rows:
        end = len(cells)
        while end and not cells[end - 1]:
            end -= 1
        trimmed.append(Row(number, cells[margin:end] or [""]))
    # Where another row fills the place, what looked like a last separator is an empty cell.
    width = max(len(row.cells) for row in trimmed)
    if any(row.cells[-1] for row in rows if len(row.cells) == margin + width):
        return [Row(number, cells[margin : margin + width] or [""]) for number, cells in rows]
    return trimmed


def _check_cells(rows: list[Row]) -> None:
    for number, cells in rows:
        for column, cell in enumerate(cells, 1):
            if is_number(cell):
                continue
            place = f"line {number}, column {column}"
            if not cell:
                raise InvalidValueError(f"{place} is empty; write a number there, or nan")
            if re.fullmatch(r"0x[0-9a-f]+", cell, re.IGNORECASE):
                raise InvalidValueError(
                    f"{place}: {show(cell)} could be a number or its bits; write a hex float like 0x1.8p3, "
                    "or save the bits as raw binary"
                )
            raise InvalidValueError(
                f"{place}: {show(cell)} is not a number; remove labels, brackets, units and thousands "
                "separators, and start a title with #"
            )


def _check_commas(rows: list[Row], delimiter: str) -> None:
    """Commas within cells must be decimal marks beyond doubt."""
    commas = [(number, cell) for number, cells in rows for cell in cells if "," in cell]
    if not commas:
        return
    points = any("." in cell and "x" not in cell.lower() for row in rows for cell in row.cells)
    if points or (delimiter != ";" and all(THOUSANDS.fullmatch(cell) for _, cell in commas)):
        number, cell = commas[0]
        raise InvalidValueError(
            f"line {number}: the comma in {show(cell)} may be a decimal mark or may group thousands; "
            "write every number with a decimal point and no grouping"
        )


def is_counting(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on, or 1, 2, 3."""
    return any(all(cell == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))


def _is_data_frame(header: Row, rows: list[Row]) -> bool:
    """Whether this is how pandas and R save a table: with row numbers, in a first column that has no name."""
    corner, *names = header.cells
    if corner or not names or not rows or any(len(row.cells) != len(header.cells) for row in rows):
        return False
    named = all(names) and not any(map(_resembles_number, names))
    numbered = names[0] == "0" and is_counting(names)
    return (named or numbered) and is_counting([row.cells[0] for row in rows])


def _check_named_columns(header: Row, rows: list[Row]) -> None:
    """An empty column at the side is a margin, unless the header names it as it does the others."""
    if not all(header.cells) or any(len(row.cells) != len(header.cells) for row in rows):
        return
    for column, name in enumerate(header.cells):
        if not any(row.cells[column] for row in rows):
            raise InvalidValueError(
                f"column {column + 1}, {show(name)}, is empty; write numbers or nan there, or remove it"
            )


def split_table(text: str) -> tuple[list[Row], list[Row], str]:
    """The headings, the rows of numbers, and the delimiter."""
    lines = _lines(text)
    numeric = [line for line in lines if _is_numeric(line)] or lines[-1:]
    delimiter = _delimiter(numeric)
    rows = [_split(line, delimiter) for line in lines]
    width = sum(map(bool, _split(numeric[0], delimiter).cells)) if lines else 0
    start = next((i for i, row in enumerate(rows) if not _is_heading(row, width)), None)
    if start is None:
        raise InvalidValueError("it holds no numbers")
    # Column numbers look like a row of values, so such a header is not among the headings yet.
    header = start - 1 if rows[start].cells[0] else start
    if header >= 0 and _is_data_frame(rows[header], rows[header + 1 :]):
        rows, start = [Row(number, cells[1:]) for number, cells in rows], header + 1
    if start:
        _check_named_columns(rows[start - 1], rows[start:])
    body = _trim(rows[start:])
    _check_cells(body)
    _check_commas(body, delimiter)
    if delimiter == ",":
        _check_spaced_commas(lines[start:])
    return rows[:start], body, delimiter


def _check_spaced_commas(lines: list[_Line]) -> None:
    """Refuse "1,5, 2,5" and "1,000.5, 2,000.5", where only the commas before a space separate."""
    for number, text in lines:
        words = text.strip().split(", ")
        if len(words) > 1 and all(map(_HOLDS_COMMA.fullmatch, words)):
            raise InvalidValueError(
                f"line {number}: {show(words[0])} may be one number or two; "
                "write every number with a decimal point and no grouping"
            )
