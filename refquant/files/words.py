"""Text whose words are bit patterns, as in a memory file for a simulator. It is never read as decimal."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import Array, DType
from ..numerals import is_number, is_numeric_line
from .rows import Row, Rows, TextLine, line_at, lines_of

WORD_SUFFIXES = {".hex": 16, ".memh": 16, ".mem": 16, ".vmem": 16, ".memb": 2}

_RADIXES = {
    "h": 16,
    "hex": 16,
    "hexadecimal": 16,
    "b": 2,
    "bin": 2,
    "binary": 2,
    "o": 8,
    "oct": 8,
    "octal": 8,
}
_RADIXES |= dict.fromkeys(("d", "u", "dec", "decimal", "uns", "unsigned", "signed"), 10)
_RADIX = re.compile(
    r"(?:(?<!address)(?<!address_)radix[ \t=:,;]++|(?:^[^\w\n]*+|\bin +)base[ =:]++(?=(?:2|8|10|16)\W*?$))"
    rf"(\d\d?|{'|'.join(_RADIXES)})\b(?![.,]\d)",
    re.IGNORECASE | re.MULTILINE,
)
_MENTION = re.compile(r"(?<![a-z])(?:hex(?:adecimal)?|octal|readmem[hb])(?![a-z])|^v2\.0 raw", re.IGNORECASE)
_FOREIGN = {
    "Intel HEX": r"^:[0-9A-F]{10,}\s*$",
    "a Motorola S-record file": r"^S[1-3][0-9A-F]{10,}\s*$",
    "a memory initialization file (.mif)": r"^[ \t]*+CONTENT\s++BEGIN\b",
}
_COE = re.compile(r"memory_initialization_(?:radix\s*=\s*\w+|vector\s*=)|^[ \t]*+;.*", re.I | re.MULTILINE)
_COMMENT = re.compile(r"#[^\n]*|/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_TOKEN = re.compile(r'[^\s,;"]+')
_WORD = re.compile(r"(?P<mark>0x|\d*'[hb]|@)?(?P<digits>[0-9a-f][0-9a-f_]*)", re.IGNORECASE)
_WIDTHS = (4, 8, 16)  # the hex digits of a float


class Radix(NamedTuple):
    """The base that a file's words are in, and how that is known."""

    base: int
    because: str
    certain: bool = True


def stated_radix(text: str) -> Radix | None:
    """The radix that the text states. Formats that have addresses and checksums are refused by name."""
    for name, pattern in _FOREIGN.items():
        if re.search(pattern, text, re.MULTILINE | re.IGNORECASE):
            raise InvalidValueError(f"it is {name}, which cannot be read; save hex words or raw binary")
    stated = None
    for found in _RADIX.finditer(text):
        base = _RADIXES.get(found[1].lower()) or int(found[1])
        if stated and stated.base != base:
            raise InvalidValueError(f"{stated.because}, and a later line radix {base}; keep one")
        stated = stated or Radix(base, f"line {line_at(text, found.start(1))} states radix {base}")
    if stated and stated.base == 10 and "memory_initialization" in text.lower():
        raise InvalidValueError("it is a .coe file in radix 10, of values or of bits; save it in radix 16")
    return stated


def _blank(comment: re.Match[str]) -> str:
    """What takes a comment's place. One that is never closed stays, and is then refused as a word."""
    text = comment[0]
    stays = text.startswith("#") or (text.startswith("/*") and not text[2:].endswith("*/"))
    return text if stays else " " + "\n" * text.count("\n")


def _lines(text: str) -> Iterator[TextLine]:
    """The lines without Verilog's comments, or the keywords and comments of a .coe file."""
    if re.search("memory_initialization", text, re.IGNORECASE):
        text = _COE.sub(lambda found: "\n" * found[0].count("\n"), text)
    return lines_of(_COMMENT.sub(_blank, text))


def _tokens(line: TextLine) -> Iterator[str]:
    return (token[0] for token in _TOKEN.finditer(line.text))


def _is_plausible(word: str) -> bool:
    """Whether decimal digits, taken as hex, are a zero or a float of ordinary size."""
    return word[0] in "34" or (word[0] in "08" and not word[1:].strip("0"))


def _by_looks(words: Callable[[], Iterable[str]], dtype: DType | None) -> Radix | None:
    """What words of hex digits, and nothing else, show of their radix."""
    widths = set(map(len, words()))
    width, even = max(widths), len(widths) == 1

    def first(test: Callable[[str], object]) -> str | None:
        return next(filter(test, words()), None)

    if even and width in (8, 16, 32, 64) and not first(lambda w: w.strip("01")) and first(lambda w: "1" in w):
        return Radix(2, f"every word has {width} binary digits", certain=False)
    # A header such as `a` or `fc1` is all hex digits too, but is not as wide as a word.
    wide = (width in _WIDTHS or (even and width > 1)) and first(
        lambda w: len(w) == width and not is_number(w)
    )
    if wide:
        return Radix(16, f"{show(wide)} is a hex word", certain=even)
    if not even or width not in (2, *_WIDTHS):
        return None
    doubtful = first(lambda w: re.match(r"0\d|\d+d|\d+e0", w, re.IGNORECASE))
    if width == 4 and first(str.isdigit):
        doubtful = doubtful or first(lambda w: not w.isdigit())
    fits = width >= 8 or (width == 4 and dtype is not None and dtype.itemsize == 2)
    if fits and all(map(_is_plausible, words())):
        doubtful = doubtful or first(bool)
    if doubtful:
        return Radix(16, f"every word has {width} hex digits, as {show(doubtful)} has", certain=False)
    return None


def _by_suffix(suffix: str) -> Radix:
    return Radix(WORD_SUFFIXES[suffix], f"it is named {suffix}")


def implied_radix(text: str, suffix: str, dtype: DType | None) -> Radix | None:
    """The radix of a text that is nothing but words below its titles, if anything says that it is not ten."""

    def is_title(line: TextLine) -> bool:
        return not all(map(_WORD.fullmatch, _tokens(line))) and not is_numeric_line(line.text)

    def words() -> Iterator[str]:
        return (word for line in itertools.dropwhile(is_title, _lines(text)) for word in _tokens(line))

    marked, count = None, 0
    for word in words():
        if not (found := _WORD.fullmatch(word)):
            # In a file that is named for words, a spoiled one must not turn the others into decimals.
            return None if is_number(word) or suffix not in WORD_SUFFIXES else _by_suffix(suffix)
        marked, count = marked or (found["mark"] and word), count + 1
    if not count:
        return None
    if marked:
        base = 2 if "'b" in marked.lower() else 16
        return Radix(base, f"{show(marked)} could be a number or its bits")
    looks = _by_looks(lambda: (w.replace("_", "") if len(w) > 8 else w for w in words()), dtype)
    if mention := _MENTION.search(text):
        base = {"octal": 8, "readmemb": 2}.get(mention[0].lower(), 16)
        return Radix(base, f"line {line_at(text, mention.start())} says {show(mention[0])}")
    if suffix in WORD_SUFFIXES:
        binary = looks and looks.base == 2 and dtype is not None and len(next(words())) == 8 * dtype.itemsize
        return _by_suffix(suffix)._replace(base=2) if binary else _by_suffix(suffix)
    # One lettered line may be a header, such as a,b,c. Two are words.
    lettered = list(itertools.islice(itertools.dropwhile(is_title, _lines(text)), 2))
    if not looks and len(lettered) == 2 and not any(is_numeric_line(line.text) for line in lettered):
        word = next(word for word in _tokens(lettered[0]) if not is_number(word))
        if all(len(word) == 1 for word in words()) and not lettered[0].text.startswith(","):
            return Radix(16, f"{show(word)} is a hex word", certain=False)
    return looks


def check_decimal(rows: Rows, dtype: DType | None) -> None:
    """Refuse the cells of a table, below its header and beside its labels, if they may be words."""
    if all(map(_WORD.fullmatch, rows.cells())) and (radix := _by_looks(rows.cells, dtype)):
        raise _doubt(radix)


def _doubt(radix: Radix) -> InvalidValueError:
    return InvalidValueError(
        f"{radix.because}, so it may hold bit patterns; if so, add a line `# radix {radix.base}` and pass "
        "--dtype; if they are decimals, add `# radix 10`"
    )


def _row(line: TextLine, base: int, dtype: DType, count: int) -> Row:
    """The digits of each word on a line, which has `count` words before it."""
    width, cells = dtype.itemsize * (2 if base == 16 else 8), list[str]()
    for token in _tokens(line):
        found = _WORD.fullmatch(token)
        mark, digits = (found["mark"] or "", found["digits"].replace("_", "")) if found else ("", "")
        if mark == "@":
            if int(digits, 16) != count + len(cells):
                raise InvalidValueError(
                    f"line {line.number}: the address {show(token)} is not that of the next word, "
                    f"@{count + len(cells):x}; a tensor has no gaps"
                )
            continue
        marks = ("", "0x", "'h", f"{8 * dtype.itemsize}'h") if base == 16 else ("", "'b", f"{width}'b")
        if not found or mark.lower() not in marks or (base == 2 and digits.strip("01")):
            raise InvalidValueError(
                f"line {line.number}: {show(token)} is not a word of {dtype} in radix {base}; "
                "start a title with // or #"
            )
        if len(digits) != width and digits != "0":
            raise InvalidValueError(
                f"line {line.number}: {show(token)} has {len(digits)} digits, and a {dtype} has {width}; "
                "write one whole value a word, or change --dtype, and start a title with // or #"
            )
        cells.append(digits)
    return Row(line.number, cells)


def read_words(text: str, radix: Radix, dtype: DType | None) -> tuple[Rows, Array]:
    """The rows of words, and the values of `dtype` that have those bits."""
    if not radix.certain:
        raise _doubt(radix)
    if radix.base not in (2, 16):
        raise InvalidValueError(f"{radix.because}, and only radix 2, 10 and 16 can be read")
    if dtype is None:
        raise InvalidValueError(
            f"{radix.because}; to read the words as bit patterns, name their type, as in --dtype float32; "
            "if they are decimals, state `# radix 10`"
        )

    def rows() -> Iterator[Row]:
        count = 0
        for line in _lines(text):
            stated = not count and (_RADIX.search(line.text) or _MENTION.search(line.text))
            if stated and not re.search(r"\b[0-9a-f_]{4,}\b|0x", line.text, re.IGNORECASE):
                continue
            row = _row(line, radix.base, dtype, count)
            count += len(row.cells)
            if row.cells:
                yield row

    found = Rows.of(rows())
    if not found:
        raise InvalidValueError("it holds no numbers")
    words = np.fromiter((int(word, radix.base) for word in found.store), f"u{dtype.itemsize}", found.count)
    return found, words.view(dtype)
