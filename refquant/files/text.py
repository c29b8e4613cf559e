"""Reading a tensor that was typed, printed or saved by a spreadsheet. docs/files.md gives the rules."""

import itertools
import math
import re
import sys
from pathlib import Path

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import FLOAT32, Array, DType, float_name
from ..numerals import is_number, to_floats
from ..records import to_text
from ..tiling import Shape
from .dtypes import fit_shape
from .labels import is_counting
from .lazy import LazyTensor, Shard
from .rows import SPACES, Row, Rows, plain_text
from .table import THOUSANDS, Table, split_table
from .words import check_decimal, implied_radix, read_words, stated_radix

MAX_TEXT_BYTES = 2**25

_BATCH = 2**10  # numbers that are rounded together
_INTEGER = re.compile(r"[-+]?[0-9]+")
_INDEX_NAME = re.compile(r"index|idx|id|row|level_0", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]")


# Each way to read the text as rows of numbers, and the doubt if there is one.
_Readings = tuple[list[Rows], str]


def is_text(raw: bytes) -> bool:
    """Whether `raw` is text, not binary numbers. Those may pass for UTF-16, but not without an error."""
    text = to_text(raw)
    return not _CONTROL.search(text) and not (b"\0" in raw and "\N{REPLACEMENT CHARACTER}" in text)


def _is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def _comma_readings(rows: Rows) -> _Readings | None:
    """Lines like 1,5 may be one column with decimal commas."""
    if rows.widths.max() != 2 or not all(is_number(",".join(row.cells)) for row in rows):
        return None
    column = Rows.of(Row(number, [sys.intern(",".join(cells))]) for number, cells in rows)
    first = next(row for row in column if "," in row.cells[0])
    doubt = f"line {first.number}: {show(first.cells[0])} may be two numbers or one"
    grouped = all(THOUSANDS.fullmatch(cell) for cell in column.cells() if "," in cell)
    return [rows] if grouped else [rows, column], doubt


def _are_fractions(values: Rows, counted: int) -> bool:
    """Whether the values are unlike the `counted` integers beside them.

    A spreadsheet writes 2.0 as 2, so a count that is too long for chance may have some integers beside it.
    """
    return sum(map(_is_integer, values.cells())) <= (values.count // 2 if counted > 3 else 0)


def _may_number_columns(rows: Rows) -> bool:
    if len(rows) < 2 or rows[0].cells == ["1"] or not is_counting(rows[0].cells):
        return False
    return _are_fractions(rows.below(1), rows.widths[0])


def _may_state_size(rows: Rows) -> bool:
    """Whether the first line is the count or the shape of the rest, as a C program writes it for fscanf."""
    rest = rows.below(1)
    if rest.count < 8 or rows.widths[0] > 4 or not all(map(str.isdigit, rows[0].cells)):
        return False
    sizes = list(map(int, rows[0].cells))
    return math.prod(sizes) == rest.count and _are_fractions(rest, rest.count)


def _has_named_index(header: Row | None, rows: Rows) -> bool:
    names = list(filter(None, header.cells)) if header else []
    if not 1 < len(names) == rows.widths[0] or not _INDEX_NAME.fullmatch(names[0]):
        return False
    return all(map(_is_integer, rows.column(0)))


def _may_number_rows(table: Table) -> bool:
    header, rows, delimiter, _ = table
    rest = rows.right_of(1)
    if not rest.count or not all(map(_is_integer, rows.column(0))):
        return False
    # A header that is one name short may be a title.
    if header and all(header.cells) and np.all(rest.widths == len(header.cells)):
        named = len(header.cells) > 1 and not any(" " in name for name in header.cells)
        if named and (delimiter != SPACES or not all(map(_is_integer, rest.cells()))):
            return True
    # Two typed rows could start with 1 and 2 by chance.
    counts = len(rows) > (1 if header else 2) and is_counting(rows.column(0))
    return counts and _are_fractions(rest, len(rows))


def _readings(text: str, table: Table) -> _Readings:
    header, rows, delimiter, labelled = table
    if _has_named_index(header, rows):
        return [rows, rows.right_of(1)], "the first named column may be values, or may number the rows"
    if labelled:
        return [rows], ""
    two_names = header is not None and len(header.cells) == 2
    spaced = re.search(r'[0-9],[ \t"]+[-+]?[0-9]', text)
    if delimiter == "," and not two_names and not spaced and (found := _comma_readings(rows)):
        return found
    if not header and _may_number_columns(rows):
        return [rows, rows.below(1)], f"line {rows.numbers[0]} may be values, or may number the columns"
    if _may_state_size(rows):
        return [rows, rows.below(1)], f"line {rows.numbers[0]} may be values, or the size of the rest"
    if _may_number_rows(table):
        return [rows, rows.right_of(1)], "column 1 may be values, or may number the rows"
    return [rows], ""


def _own_shape(rows: Rows) -> Shape:
    widths = rows.widths
    width, odd = int(widths[0]), np.argmax(widths != widths[0])
    if odd:
        raise InvalidValueError(
            f"line {rows.numbers[odd]} has {widths[odd]} numbers, but line {rows.numbers[0]} has {width}; "
            "if lines are not rows, pass --shape"
        )
    return (rows.count,) if 1 in (width, len(rows)) else (len(rows), width)


def _choose(readings: list[Rows], doubt: str, shape: Shape | None) -> tuple[Rows, Shape]:
    if shape is None and not doubt:
        return readings[0], _own_shape(readings[0])
    counts = " or ".join(str(rows.count) for rows in readings)
    fits = [(rows, fit) for rows in readings if shape and (fit := fit_shape(shape, rows.count))]
    if len(fits) == 1:
        return fits[0]
    if shape is None or fits:
        raise InvalidValueError(f"{doubt}; pass a full --shape, of {counts} elements, to say which")
    raise InvalidValueError(f"it holds {counts} numbers, which do not fit --shape {show(shape)}")


def _round(rows: Rows, dtype: DType) -> Array:
    values, cells = np.empty(rows.count, dtype), rows.cells()
    for start in range(0, len(values), _BATCH):
        words = list(itertools.islice(cells, _BATCH))
        values[start : start + _BATCH] = batch = to_floats(words, dtype)
        for word in (words[index] for index in np.flatnonzero(np.isinf(batch))):
            if "inf" not in word.lower():
                raise InvalidValueError(
                    f"line {rows.line_of(word)}: {show(word)} is too large for {dtype}; "
                    "write inf, or change --dtype"
                )
    return values


def parse_text(text: str, dtype: DType | None = None, shape: Shape | None = None, suffix: str = "") -> Array:
    """The numbers in `text`, each rounded once to `dtype` or float32. One row or one column is a vector.

    Hex or binary words are the bits of `dtype`. `suffix` is that of the file's name, which may tell of them.
    """
    if dtype is not None and not float_name(dtype):
        raise InvalidValueError(f"text is read as float32, bfloat16, float16 or float64, not {dtype}")
    text = plain_text(text)
    radix = stated_radix(text) or implied_radix(text, suffix, dtype)
    if radix and radix.base != 10:
        rows, values = read_words(text, radix, dtype)
        return values.reshape(_choose([rows], "", shape)[1])
    table = split_table(text)
    if not radix:
        check_decimal(table.rows, dtype)
    rows, shape = _choose(*_readings(text, table), shape)
    return _round(rows, FLOAT32 if dtype is None else dtype).reshape(shape)


def read_text(path: Path, dtype: DType | None, shape: Shape | None) -> Shard:
    """The one tensor of a text file, named after the file."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InvalidValueError(f"a text tensor has at most {MAX_TEXT_BYTES} bytes; save it as .npy")
    if not is_text(raw := path.read_bytes()):
        raise InvalidValueError("it is not text; for raw binary, name it .bin and pass --dtype and --shape")
    values = parse_text(to_text(raw), dtype, shape, path.suffix.lower())
    return Shard(path, (LazyTensor(path.stem, values.shape, values.dtype, path, values=values),))
