"""What is not a value in a table: titles, headers, and the row labels that pandas and R write."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import InvalidValueError, show
from ..numerals import is_number, is_numeric_line
from .rows import Row, Rows, TextLine, line_at, lines_of, split_line

_STARTS_AS_NUMBER = re.compile(r"\W*+(?:\d[\w.,+-]*|(?:nan|inf)(?:\(\w*\))?\W*)", re.IGNORECASE)
# A hex word, a letter typed for a digit, or a number as Python or Verilog prints it.
_DISGUISED = re.compile(
    r"(?=.*\d)(?:[0-9a-fA-F]{8}){1,2}|[xX]{4,}|[-+]?[OolI][.,]\d+|\d*'[hb]\w+"
    r"|(?:np\.\w+|numpy\.\w+|b?float\d*|tensor|array|Decimal|c)[(\[]+'?[-+]?(?:\.?\d|nan|inf).*"
)
_NO_VALUE = re.compile(
    r"#.*|<?n[/.]?a\.?>?|null|none|nil|missing|true|false|err:\d+|\\N|[-?.\u2013\u2014]|--|\*{4,}",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_FRACTION = re.compile(r"\d[.,]\d")
_UNNAMED = re.compile(r"(?:Unnamed: 0(?:\.\d+)?)?")  # pandas' name for labels that it once read as a column
_CORNER = re.compile(r' *(?:""|"?Unnamed: 0"?)? *([,;\t])| *""( )')
_QUOTED_NAMES = re.compile(r'"[^"]+"(?:[,;\t ]"[^"]+")*+')
_QUOTED_LABEL = re.compile(r'"[^"]*+(?:""[^"]*+)*"([,;\t ])[^"]+')


def is_counting(cells: Iterable[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on, or 1, 2, 3."""
    rest = iter(cells)
    first = next(rest, "")
    return first in ("0", "1") and all(cell == str(n) for n, cell in enumerate(rest, int(first) + 1))


def _resembles_number(cell: str) -> bool:
    """Whether a cell is a number, or is more likely a spoiled one than a name."""
    if is_number(cell) or (any(map(str.isdigit, cell)) and not any(map(str.isalpha, cell))):
        return True
    return bool(_STARTS_AS_NUMBER.fullmatch(cell) or _DISGUISED.fullmatch(cell))


def is_labelled_row(row: Row, width: int) -> bool:
    """Whether a row's worth of numbers follows a label, whatever separates them."""
    cells = [cell for cell in row.cells if cell]
    if len(cells) == width > 1:  # a header, such as p=0.5,p=0.9
        return False
    words = re.findall(r"[^\s,;:=]+", " ".join(cells))
    numbers = list(itertools.takewhile(is_number, reversed(words)))
    if len(numbers) < width:
        return False
    return any(map(_FRACTION.search, numbers)) or (width > 1 and len(words) == len(numbers) + 1)


def is_heading(row: Row, width: int) -> bool:
    """Whether a line above rows of `width` numbers is a title or a header, and not a row with a mistake."""
    cells = [cell for cell in row.cells if cell]
    if not cells or (len(cells) == width and all(map(_NO_VALUE.fullmatch, cells))):
        return False
    if _resembles_number(cells[0]):
        return False
    numeric = list(filter(_resembles_number, cells))
    if numeric and (len(cells) == width or (width == 1 and any(map(_FRACTION.search, numeric)))):
        return False
    return 2 * len(numeric) <= len(cells)


class Frame(NamedTuple):
    """A header that leaves the first columns unnamed, so that they hold row labels."""

    header: Row  # with an empty cell above each of them
    delimiter: str
    unnamed: int


def _are_names(names: list[str], header: TextLine, below: TextLine) -> bool:
    """Whether these cells, after an empty one, are names and not a row that lacks its first value."""
    if not names or not all(names) or any(map(_NO_VALUE.fullmatch, names)):
        return False
    if not any(map(is_number, names)) or not all(map(_resembles_number, names)):
        return True
    from_r = header.text.startswith('""') and _QUOTED_LABEL.fullmatch(below.text)
    return bool(from_r) or (names[0] == "0" and is_counting(names))


def _has_values(cells: list[str]) -> bool:
    return any(map(_resembles_number, cells)) and all(
        not cell or _resembles_number(cell) or _NO_VALUE.fullmatch(cell) for cell in cells
    )


def _with_corner(header: TextLine, below: TextLine) -> Frame | None:
    """As to_csv and write.csv have it: an empty cell above the labels."""
    if not (corner := _CORNER.match(header.text)):
        return None
    delimiter = corner[1] or corner[2]
    top, cells = split_line(header, delimiter), split_line(below, delimiter).cells
    unnamed = sum(1 for _ in itertools.takewhile(_UNNAMED.fullmatch, top.cells))
    names = top.cells[unnamed:]
    while names and not names[-1] and not any(cells[unnamed + len(names) - 1 :]):
        names.pop()
    if len(cells) < unnamed + len(names) or any(cells[unnamed + len(names) :]):
        return None
    spoiled = any(cells[:unnamed]) and any(map(is_number, cells[unnamed:]))
    if not _are_names(names, header, below) or not (spoiled or _has_values(cells[unnamed:])):
        return None
    if len(names) == 1 and unnamed > 1 and all(map(is_number, cells[:unnamed])):
        return None  # a title above the last column
    return Frame(Row(header.number, [""] * unnamed + names), delimiter, unnamed)


def _without_corner(header: TextLine, below: TextLine, delimiter: str) -> Frame | None:
    """As write.table has it: the header has one cell fewer than the rows."""
    names, cells = split_line(header, delimiter).cells, split_line(below, delimiter).cells
    if len(cells) != len(names) + 1 or not all(names) or not _has_values(cells[1:]):
        return None
    return Frame(Row(header.number, ["", *names]), delimiter, 1)


def _has_labels(text: str, frame: Frame) -> bool:
    """Unnamed columns that are empty throughout are only a margin."""
    lines = (line for line in lines_of(text) if line.number > frame.header.number)
    return any(any(split_line(line, frame.delimiter).cells[: frame.unnamed]) for line in lines)


def find_frame(text: str, fallback: str) -> Frame | None:
    """The header above row labels, if the text has them beyond doubt. `fallback` is a delimiter to try."""
    worded = None
    for header, below in itertools.pairwise(lines_of(text)):
        frame = _with_corner(header, below)
        if (
            not frame
            and _QUOTED_NAMES.fullmatch(header.text)
            and (row := _QUOTED_LABEL.fullmatch(below.text))
        ):
            frame = _without_corner(header, below, row[1])
        if frame:
            return frame if _has_labels(text, frame) else None
        if is_numeric_line(header.text) and not _CORNER.match(header.text):  # the values have begun
            return None
        worded = worded or _without_corner(header, below, fallback)
    if worded and not any(map(_resembles_number, worded.header.cells)):
        rows = (split_line(line, fallback) for line in lines_of(text) if line.number > worded.header.number)
        if all(len(cells) == len(worded.header.cells) and _is_word(cells[0]) for _, cells in rows):
            return worded
    return None


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _resembles_number(cell) and not _NO_VALUE.fullmatch(cell)


def without_labels(text: str, frame: Frame, rows: Rows) -> Rows:
    """The rows below a frame's header, without their labels."""
    (number, names), unnamed = frame.header, frame.unnamed
    for row in rows:
        if len(row.cells) < len(names) or any(row.cells[len(names) :]):
            raise InvalidValueError(
                f"line {row.number} has {len(row.cells)} cells, but the header on line {number} is for "
                f"{len(names)}, with the row labels"
            )
    numeric = [i for i in range(unnamed) if any(map(is_number, rows.column(i)))]
    if len(numeric) > 1:
        raise InvalidValueError(
            f"columns {numeric[0] + 1} and {numeric[1] + 1} have no name on line {number}, and may be row "
            "labels or values; name them, or remove them"
        )
    first, last = rows[0], rows[-1]
    if not any(first.cells[:unnamed]) and all(map(str.isdigit, first.cells[unnamed : len(names)])):
        raise InvalidValueError(
            f"line {first.number} has no label, and may be values or a second header; label it, or remove it"
        )
    if len(rows) > 1 and (total := next(filter(_TOTAL.fullmatch, last.cells[:unnamed]), None)):
        raise InvalidValueError(
            f"line {last.number}: {show(total)} may be a row of the tensor, or the sum of the others; "
            "remove it, or give it another label"
        )
    cell = rf"{frame.delimiter}[-+.0-9][^{frame.delimiter}\n]*+"
    hidden = re.compile(rf"^#[^\s{frame.delimiter}]*+(?:{cell}){{{len(names) - unnamed}}}$", re.MULTILINE)
    if found := hidden.search(text):
        raise InvalidValueError(
            f"line {line_at(text, found.start())}: {show(found[0])} may be a comment, or a row whose label "
            "starts with #; quote the label, or put a space after the #"
        )
    return rows.right_of(unnamed)
