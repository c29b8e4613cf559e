"""Reading hex dumps as simulators and people write them, a piece at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import Array
from ..numerals import is_number
from ..records import open_text
from ..vectors.signature import Field
from .hex import HEX_DIGITS, WordError, Words, has_prefixes, hex_words, parse_digits, parse_words

MAX_LINE_BYTES = 2**20
WRITE_HEX = "write hex, as $writememh and %h do"
BASES = {2: "binary, as from $writememb or %b", 10: "decimal, as from %d"}
_CHUNK = 2**18
_MAX_DIGITS = 2**22  # short words are padded, so a small piece of text can stand for much more

_COMMENT = re.compile(rb"(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_ADDRESS = re.compile(rb"@(?:0[xX])?([0-9a-fA-F][0-9a-fA-F_]{0,31})")


@dataclass(frozen=True)
class HexLayout:
    """How a field's lanes lie in a file. By default a vector is one word, with lane 0 in the lowest bits."""

    reverse_lanes: bool = False
    element_per_line: bool = False

    def word(self, field: Field) -> Field:
        """The part of a field that one word holds."""
        return Field(field.name, field.bits) if self.element_per_line else field

    def text(self, patterns: Array, field: Field) -> bytes:
        word = self.word(field)
        ordered = patterns[:, ::-1] if self.reverse_lanes else patterns
        return hex_words(ordered.reshape(-1, word.lanes), word)


class Dump:
    """The words of one field in an open file. `words` counts those parsed so far."""

    def __init__(self, file: BufferedReader, path: Path, field: Field, layout: HexLayout) -> None:
        self.path, self.field, self.layout = path, field, layout
        self.word = layout.word(field)
        self.words = 0
        self._line = 1
        self._comment_line: int | None = None  # where a /* that is still open began
        self._prefixed: bool | None = None
        self._pieces = (words for text in self._texts(file) for words in self._parse(text))
        self._waiting = parse_digits(b"", self.word)

    @property
    def words_per_vector(self) -> int:
        return self.field.lanes // self.word.lanes

    def read(self, vectors: int) -> Words:
        """The next vectors, or as many whole ones as are left."""
        wanted = vectors * self.words_per_vector
        pieces, have = [self._waiting], len(self._waiting)
        while have < wanted and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            have += len(piece)
        words = Words.join(pieces) if len(pieces) > 1 else pieces[0]
        wanted = min(wanted, have - have % self.words_per_vector)
        self._waiting = words.take(slice(wanted, None))
        found = words.take(slice(wanted)).reshape(self.field.lanes)
        return found.take(np.s_[:, ::-1]) if self.layout.reverse_lanes else found

    def finish(self) -> int:
        """Read to the end, and return how many words the file has."""
        for _ in self._pieces:
            pass
        return self.words

    def _error(self, message: object, lines_on: int = 0) -> InvalidValueError:
        return InvalidValueError(f"{self.path}, line {self._line + lines_on}: {message}")

    def _texts(self, file: BufferedReader) -> Iterator[bytes]:
        """Runs of whole lines, each of which ends in a line feed alone."""
        rest, stream = b"", open_text(file)
        while chunk := stream.read(_CHUNK):
            text = rest + chunk.encode()
            if len(text) > MAX_LINE_BYTES and b"\n" not in text[: MAX_LINE_BYTES + 1]:
                raise self._error(f"the line is longer than {MAX_LINE_BYTES} bytes")
            end = text.rfind(b"\n") + 1
            rest = text[end:]
            if end:
                yield text[:end]
            self._line += text.count(b"\n")
        yield rest + b"\n"
        if self._comment_line is not None:
            raise self._error("this /* comment is never closed", self._comment_line - self._line)

    def _without_comments(self, text: bytes) -> bytes:
        opened, self._comment_line = self._comment_line, None
        source = text if opened is None else b"/*" + text

        def blank(comment: re.Match[bytes]) -> bytes:
            if comment[0].endswith(b"\n"):  # only an open /* reaches the end of the text
                before = source.count(b"\n", 0, comment.start())
                self._comment_line = opened if opened and not comment.start() else self._line + before
            return b" " + b"\n" * comment[0].count(b"\n")

        return _COMMENT.sub(blank, source)

    def _without_addresses(self, words: list[bytes], text: bytes) -> list[bytes]:
        kept: list[bytes] = []
        for index, word in enumerate(words):
            if not word.startswith(b"@"):
                kept.append(word)
                continue
            match, due = _ADDRESS.fullmatch(word), self.words + len(kept)
            if match is None or int(match[1].replace(b"_", b""), 16) != due:
                found = show(word.decode("utf-8", "replace"))
                message = (
                    f"the address is {found} where @{due:x} is due; words go in order from 0, with no gaps"
                )
                raise self._error(message, _line_of(text, index, b""))
        return kept

    def _is_plain(self, text: bytes) -> bool:
        """Whether every line is one word of full length, which needs no splitting."""
        count, spare = divmod(len(text), self.word.digits + 1)
        ends = text[self.word.digits :: self.word.digits + 1]
        return not spare and ends == b"\n" * count and text.translate(None, HEX_DIGITS) == ends

    def _parse(self, text: bytes) -> Iterator[Words]:
        start = self.words
        if self._comment_line is not None or b"/" in text or b"#" in text:
            text = self._without_comments(text)
        try:
            for words in self._split(text):
                self.words += len(words)
                yield words
        except WordError as error:
            line = _line_of(text, self.words - start + error.index, b"@")
            raise self._error(f"{error}{_other_base(text)}", line) from None

    def _split(self, text: bytes) -> Iterator[Words]:
        if self._is_plain(text):
            yield parse_digits(text.replace(b"\n", b""), self.word)
            return
        words = self._without_addresses(text.split(), text) if b"@" in text else text.split()
        if self._prefixed is None and words:
            self._prefixed = not self.words and has_prefixes(words, self.word)
        step = max(_MAX_DIGITS // self.word.digits, 1)
        for at in range(0, len(words), step):
            yield parse_words(words[at : at + step], self.word, bool(self._prefixed))


def _other_base(text: bytes) -> str:
    """What a dump that is not hex looks like, as words to add to an error."""
    words = {w.replace(b"_", b"").lower() for w in text.split() if not w.startswith(b"@")}

    def all_like(pattern: bytes) -> bool:
        return all(re.fullmatch(pattern, w) for w in words)

    if all_like(rb"(0b|\d*'b)?[01xz]+"):
        look = BASES[2]
    elif all_like(rb"(\d*'d)?[-+]?\d+|[xz]"):
        look = BASES[10]
    elif all(is_number(w.decode("latin-1")) for w in words):
        look = "decimal values, and must hold their bits"
    else:
        return ""
    return f"; the dump looks like {look}: {WRITE_HEX}"


def _line_of(text: bytes, index: int, skipped: bytes) -> int:
    """How many lines come before the word at `index`. Words that start with `skipped` do not count."""
    for number, line in enumerate(text.split(b"\n")):
        index -= sum(word[:1] != skipped for word in line.split())
        if index < 0:
            return number
    return 0
