"""Reading a tensor that was typed, printed or saved by a spreadsheet. docs/files.md gives the rules."""

import re
from pathlib import Path

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import FLOAT32, Array, DType, float_name
from ..records import to_text
from ..tiling import Shape
from .dtypes import fit_shape
from .lazy import LazyTensor, Shard
from .numbers import is_number, to_floats
from .table import THOUSANDS, Row, is_counting, split_table

MAX_TEXT_BYTES = 2**25

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]")


# Each way to read the text as rows of numbers, and the doubt if there is one.
_Readings = tuple[list[list[Row]], str]


def is_text(raw: bytes) -> bool:
    """Whether `raw` is text, not binary numbers. Those may pass for UTF-16, but not without an error."""
    text = to_text(raw)
    return not _CONTROL.search(text) and not (b"\0" in raw and "\N{REPLACEMENT CHARACTER}" in text)


def _has_integer(rows: list[Row]) -> bool:
    return any(re.fullmatch(r"[-+]?[0-9]+", cell) for row in rows for cell in row.cells)


def _comma_readings(rows: list[Row]) -> _Readings | None:
    """Lines like 1,5 may be one column with decimal commas."""
    column = [Row(number, [",".join(cells)]) for number, cells in rows]
    pairs = [row for row in column if "," in row.cells[0]]
    if not pairs or not all(is_number(row.cells[0]) for row in column):
        return None
    doubt = f"line {pairs[0].number}: {show(pairs[0].cells[0])} may be two numbers or one"
    grouped = all(THOUSANDS.fullmatch(row.cells[0]) for row in pairs)
    return [rows] if grouped else [rows, column], doubt


def _may_number_columns(rows: list[Row]) -> bool:
    first = rows[0].cells
    return len(rows) > 1 and first != ["1"] and is_counting(first) and not _has_integer(rows[1:])


def _readings(text: str) -> _Readings:
    headings, rows, delimiter = split_table(text)
    two_names = bool(headings) and len(headings[-1].cells) == 2
    spaced = re.search(r'[0-9],[ \t"]+[-+]?[0-9]', text)
    if delimiter == "," and not two_names and not spaced and (found := _comma_readings(rows)):
        return found
    if not headings and _may_number_columns(rows):
        return [rows, rows[1:]], f"line {rows[0].number} may be values, or may number the columns"
    # Two typed rows could start with 1 and 2 by chance.
    if len(rows) > (1 if headings else 2) and is_counting([row.cells[0] for row in rows]):
        rest = [Row(number, cells[1:]) for number, cells in rows]
        if _count(rest) and not _has_integer(rest):
            return [rows, rest], "column 1 may be values, or may number the rows"
    return [rows], ""


def _count(rows: list[Row]) -> int:
    return sum(len(row.cells) for row in rows)


def _own_shape(rows: list[Row]) -> Shape:
    width = len(rows[0].cells)
    for number, cells in rows:
        if len(cells) != width:
            raise InvalidValueError(
                f"line {number} has {len(cells)} numbers, but line {rows[0].number} has {width}; "
                "if lines are not rows, pass --shape"
            )
    return (_count(rows),) if 1 in (width, len(rows)) else (len(rows), width)


def _choose(text: str, shape: Shape | None) -> tuple[list[Row], Shape]:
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
    if not is_text(raw := path.read_bytes()):
        raise InvalidValueError("it is not text; for raw binary, name it .bin and pass --dtype and --shape")
    values = parse_text(to_text(raw), FLOAT32 if dtype is None else dtype, shape)
    return Shard(path, (LazyTensor(path.stem, values.shape, values.dtype, path, values=values),))
