"""Reading a tensor that was typed, printed or saved by a spreadsheet. docs/files.md gives the rules."""

import codecs
import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import FLOAT32, Array, DType, float_name
from ..tiling import Shape
from .dtypes import fit_shape
from .lazy import LazyTensor, Shard
from .numbers import is_number, to_floats

MAX_TEXT_BYTES = 2**25

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TYPOGRAPHY = {"\u2212": "-", "\u221e": "inf", "\ufeff": "", "\u200b": "", "\x1a": ""}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_HOLDS_COMMA = re.compile(r"[-+]?(?:[0-9]+,[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+\.[0-9]+)")
_STARTS_AS_NUMBER = re.compile(r"\W*+(?:\d[\w.,+-]*|(?:nan|inf)\W*)", re.IGNORECASE)
_NO_VALUE = re.compile(r"#.*|n/?a|null|none|[-?]", re.IGNORECASE)
_SPACES = " "


class _Line(NamedTuple):
    number: int
    text: str


class _Row(NamedTuple):
    number: int
    cells: list[str]


def decode_text(raw: bytes) -> str | None:
    """The text in `raw`, or None if it is binary. Only titles can be anything but ASCII."""
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and raw[:2].count(0) == 1:  # UTF-16 without its mark
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return None if _CONTROL.search(text) else text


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


def _split(line: _Line, delimiter: str) -> _Row:
    if delimiter == _SPACES:
        return _Row(line.number, [word.strip('"') for word in re.findall(r"[^ \t]+", line.text.strip())])
    cells = line.text.split(delimiter)
    if '"' in line.text:
        try:
            cells = next(csv.reader([line.text], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InvalidValueError(f"line {line.number}: {error}") from None
    return _Row(line.number, [cell.strip() for cell in cells])


def _resembles_number(cell: str) -> bool:
    """Whether a cell is a number, or is more likely a spoiled one than a name."""
    has_letter, has_digit = any(map(str.isalpha, cell)), any(map(str.isdigit, cell))
    return is_number(cell) or (has_digit and not has_letter) or _STARTS_AS_NUMBER.fullmatch(cell) is not None


def _is_heading(row: _Row, width: int) -> bool:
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


def _trim(rows: list[_Row]) -> list[_Row]:
    """Drop the empty columns on either side, and the separator that ends each line."""
    margin = min(next((i for i, cell in enumerate(row.cells) if cell), 0) for row in rows)
    trimmed = []
    for number, cells in rows:
        end = len(cells)
        while end and not cells[end - 1]:
            end -= 1
        trimmed.append(_Row(number, cells[margin:end] or [""]))
    # Where another row fills the place, what looked like a last separator is an empty cell.
    width = max(len(row.cells) for row in trimmed)
    if any(row.cells[-1] for row in rows if len(row.cells) == margin + width):
        return [_Row(number, cells[margin : margin + width] or [""]) for number, cells in rows]
    return trimmed


def _check_cells(rows: list[_Row]) -> None:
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
                f"{place}: {show(cell)} is not a number; remove labels, units and thousands separators, "
                "and start a title with #"
            )


def _check_commas(rows: list[_Row], delimiter: str) -> None:
    """Commas within cells must be decimal marks beyond doubt."""
    commas = [(number, cell) for number, cells in rows for cell in cells if "," in cell]
    if not commas:
        return
    points = any("." in cell and "x" not in cell.lower() for row in rows for cell in row.cells)
    if points or (delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        number, cell = commas[0]
        raise InvalidValueError(
            f"line {number}: the comma in {show(cell)} may be a decimal mark or may group thousands; "
            "write every number with a decimal point and no grouping"
        )


def _table(text: str) -> tuple[list[_Row], list[_Row], str]:
    """The headings, the rows of numbers, and the delimiter."""
    lines = _lines(text)
    numeric = [line for line in lines if _is_numeric(line)] or lines[-1:]
    delimiter = _delimiter(numeric)
    rows = [_split(line, delimiter) for line in lines]
    width = sum(map(bool, _split(numeric[0], delimiter).cells)) if lines else 0
    start = next((i for i, row in enumerate(rows) if not _is_heading(row, width)), None)
    if start is None:
        raise InvalidValueError("it holds no numbers")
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


def _has_integer(row: _Row) -> bool:
    return any(re.fullmatch(r"[-+]?[0-9]+", cell) for cell in row.cells)


def _readings(text: str) -> tuple[list[list[_Row]], str]:
    """Each way to read the text as rows of numbers, and the doubt if there is one."""
    headings, rows, delimiter = _table(text)
    width = len(rows[0].cells)
    two_names = bool(headings) and len(headings[-1].cells) == 2
    if delimiter == "," and not two_names and not re.search(r'[0-9],[ \t"]+[-+]?[0-9]', text):
        column = [_Row(number, [",".join(cells)]) for number, cells in rows]
        pairs = [row for row in column if "," in row.cells[0]]
        if pairs and all(is_number(row.cells[0]) for row in column):
            doubt = f"line {pairs[0].number}: {show(pairs[0].cells[0])} may be two numbers or one"
            grouped = all(_THOUSANDS.fullmatch(row.cells[0]) for row in pairs)
            return [rows] if grouped else [rows, column], doubt
    counting = any(rows[0].cells == [str(n + base) for n in range(width)] for base in (0, 1)[:width])
    if counting and not headings and rows[1:] and not any(map(_has_integer, rows[1:])):
        return [rows, rows[1:]], f"line {rows[0].number} may be values, or may number the columns"
    return [rows], ""


def _count(rows: list[_Row]) -> int:
    return sum(len(row.cells) for row in rows)


def _own_shape(rows: list[_Row]) -> Shape:
    width = len(rows[0].cells)
    for number, cells in rows:
        if len(cells) != width:
            raise InvalidValueError(
                f"line {number} has {len(cells)} numbers, but line {rows[0].number} has {width}; "
                "if lines are not rows, pass --shape"
            )
    return (_count(rows),) if 1 in (width, len(rows)) else (len(rows), width)


def _choose(text: str, shape: Shape | None) -> tuple[list[_Row], Shape]:
    readings, doubt = _readings(text)
    if shape is None and not doubt:
        return readings[0], _own_shape(readings[0])
    counts = " or ".join(str(_count(rows)) for rows in readings)
    fits = [(rows, fit) for rows in readings if shape and (fit := fit_shape(shape, _count(rows)))]
    if len(fits) == 1:
        return fits[0]
    if shape is None or fits:
        raise InvalidValueError(f"{doubt}; pass a full --shape, of {counts} elements, to say which")
    raise InvalidValueError(f"it holds {counts} numbers, which do not fit --shape {show(shape)}")


def parse_text(text: str, dtype: DType = FLOAT32, shape: Shape | None = None) -> Array:
    """The numbers in `text`, each rounded once to `dtype`. One row or one column is a vector."""
    if not float_name(dtype):
        raise InvalidValueError(f"text is read as float32, bfloat16, float16 or float64, not {dtype}")
    rows, shape = _choose(text, shape)
    words = [cell for row in rows for cell in row.cells]
    values = to_floats(words, dtype)
    for index in np.flatnonzero(np.isinf(values)):
        if "inf" not in words[index].lower():
            number = next(row.number for row in rows if words[index] in row.cells)
            raise InvalidValueError(
                f"line {number}: {show(words[index])} is too large for {dtype}; write inf, or change --dtype"
            )
    return values.reshape(shape)


def read_text(path: Path, dtype: DType | None, shape: Shape | None) -> Shard:
    """The one tensor of a text file, named after the file."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InvalidValueError(f"a text tensor has at most {MAX_TEXT_BYTES} bytes; save it as .npy")
    text = decode_text(path.read_bytes())
    if text is None:
        raise InvalidValueError("it is not text; for raw binary, name it .bin and pass --dtype and --shape")
    values = parse_text(text, FLOAT32 if dtype is None else dtype, shape)
    return Shard(path, (LazyTensor(path.stem, values.shape, values.dtype, path, values=values),))
