"""Splitting text into headings and rows of numbers, however it was typed or exported."""

import io
import itertools
import re
from typing import NamedTuple

import numpy as np

from ..errors import InvalidValueError, show
from ..numerals import is_number, is_numeric_line
from .labels import find_frame, is_heading, is_labelled_row, without_labels
from .rows import SPACES, Row, Rows, TextLine, lines_of, split_line

THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_HOLDS_COMMA = re.compile(r"[-+]?(?:[0-9]+,[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+\.[0-9]+)")


class Table(NamedTuple):
    header: Row | None  # the last line above the numbers
    rows: Rows
    delimiter: str
    labelled: bool  # whether a column of row labels was dropped


def _delimiter(body: str) -> str:
    body = re.sub(r'"[^"\n]*"', "0", body)
    if ";" in body:
        return ";"
    # A comma that has no digit on one side, or that shares a word with a point or a comma, separates.
    if re.search(r",(?![0-9])|^\s*,|\.\w*+,|,\w*+[-+]?\w*+[.,]", body, re.MULTILINE):
        return ","
    if re.search(r"\t\t|\S *\t *\S", body):
        return "\t"
    return SPACES if "," not in body or re.search(r"[^\s,][^\S\n]+[^\s,]", body) else ","


def _layout(text: str) -> tuple[str, int]:
    """The delimiter, and the width of the first row, by the lines of numbers or else by the last line."""
    first = last = None
    with io.StringIO() as body:
        for last in lines_of(text):
            if is_numeric_line(last.text):
                first = first or last
                body.write(last.text + "\n")
        if last is None:
            raise InvalidValueError("it holds no numbers")
        delimiter = _delimiter(body.getvalue() or last.text)
    return delimiter, sum(map(bool, split_line(first or last, delimiter).cells))


def _margin(row: Row) -> int:
    return next((i for i, cell in enumerate(row.cells) if cell), 0)


def _filled_width(row: Row) -> int:
    return len(row.cells) - next(
        (i for i, cell in enumerate(reversed(row.cells)) if cell), len(row.cells) - 1
    )


def _trim(rows: Rows) -> Rows:
    """Drop the empty columns on either side, and the separator that ends each line."""
    if all(rows.cells()):
        return rows
    rows = rows.right_of(min(map(_margin, rows)))
    widths = np.fromiter(map(_filled_width, rows), np.intc, len(rows))
    # Where another row fills the place, what looked like a last separator is an empty cell.
    width = int(widths.max())
    return rows.cut_to(width if np.any((widths == width) & (rows.widths == width)) else widths)


def _check_cells(rows: Rows, skipped: int, *, headed: bool = True) -> None:
    if all(map(is_number, rows.cells())):
        return
    for number, cells in rows:
        for column, cell in enumerate(cells, 1 + skipped):
            if is_number(cell):
                continue
            place = f"line {number}, column {column}"
            if not cell:
                labels = "; or, if this is a header above row labels, use names that are not numbers"
                hint = labels if not headed and (number, column) == (rows.numbers[0], 1) else ""
                raise InvalidValueError(f"{place} is empty; write a number there, or nan{hint}")
            if "\N{REPLACEMENT CHARACTER}" in cell:
                raise InvalidValueError(
                    f"{place}: {show(cell)} has a byte that is not UTF-8; save the file as UTF-8"
                )
            if re.fullmatch(r"0x[0-9a-f]+|(?:[0-9a-f]{8}){1,2}", cell, re.IGNORECASE):
                raise InvalidValueError(
                    f"{place}: {show(cell)} could be a number or its bits; write a hex float like 0x1.8p3, "
                    "or have nothing but hex words in the file, and pass --dtype"
                )
            raise InvalidValueError(
                f"{place}: {show(cell)} is not a number; remove labels, brackets, units and thousands "
                "separators, and start a title with #"
            )


def _check_commas(rows: Rows, delimiter: str) -> None:
    """Commas within cells must be decimal marks beyond doubt."""
    first = next((cell for cell in rows.cells() if "," in cell), None)
    if first is None:
        return
    points = any("." in cell and "x" not in cell.lower() for cell in rows.cells())
    if points or (delimiter != ";" and all(THOUSANDS.fullmatch(c) for c in rows.cells() if "," in c)):
        raise InvalidValueError(
            f"line {rows.line_of(first)}: the comma in {show(first)} may be a decimal mark or may group "
            "thousands; write every number with a decimal point and no grouping"
        )


def _check_named_columns(header: Row, rows: Rows, skipped: int) -> None:
    """Refuse an empty column that has a name, and a column of integers that alone has none."""
    names = header.cells[skipped:]
    if np.any(rows.widths != len(names)):
        return
    if names.count("") == 1 and len(names) > 2 and all(map(str.isdigit, rows.column(at := names.index("")))):
        raise InvalidValueError(
            f"column {skipped + at + 1} has no name on line {header.number}, and may be row labels or "
            "values; name it, or remove it"
        )
    if not all(names):
        return
    for column, name in enumerate(names):
        if not any(rows.column(column)):
            raise InvalidValueError(
                f"column {skipped + column + 1}, {show(name)}, is empty; "
                "write numbers or nan there, or remove it"
            )


def _check_spaced_commas(line: TextLine) -> None:
    """Refuse "1,5, 2,5" and "1,000.5, 2,000.5", where only the commas before a space separate."""
    first, _, rest = line.text.strip().partition(", ")
    if rest and _HOLDS_COMMA.fullmatch(first) and all(map(_HOLDS_COMMA.fullmatch, rest.split(", "))):
        raise InvalidValueError(
            f"line {line.number}: {show(first)} may be one number or two; "
            "write every number with a decimal point and no grouping"
        )


def split_table(text: str) -> Table:
    """The rows of numbers in plain text."""
    delimiter, width = _layout(text)
    frame = find_frame(text, delimiter)
    header, skipped = None, 0
    if frame:
        header, delimiter, skipped = frame
        for line in itertools.takewhile(lambda line: line.number < frame.header.number, lines_of(text)):
            _check_title(split_line(line, delimiter), len(frame.header.cells) - skipped)
    else:
        for row in (split_line(line, delimiter) for line in lines_of(text)):
            if not is_heading(row, width):
                break
            header = row
        else:
            raise InvalidValueError("it holds no numbers")
        del row  # it may be the whole file
        if header and is_labelled_row(header, width):
            _check_cells(Rows.of([header]).right_of(_margin(header)), _margin(header))
    after = header.number if header else 0
    rows = Rows.of(split_line(line, delimiter) for line in lines_of(text) if line.number > after)
    if frame:
        rows = without_labels(text, frame, rows)
    if header:
        _check_named_columns(header, rows, skipped)
    rows = _trim(rows)
    _check_cells(rows, skipped, headed=header is not None)
    _check_commas(rows, delimiter)
    if delimiter == "," and ", " in text:
        for line in lines_of(text):
            if line.number > after:
                _check_spaced_commas(line)
    return Table(header and Row(header.number, header.cells[skipped:]), rows, delimiter, frame is not None)


def _check_title(row: Row, width: int) -> None:
    if row.cells[0] and not is_heading(row, width):
        raise InvalidValueError(
            f"line {row.number} looks like a row of numbers, but is above the header; start a title with #"
        )
