"""Fields as fixed-width hex words, with lane 0 in the lowest bits, and back."""

import binascii
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import Array, Arrays
from ..layout import pack_bits, unpack_bits
from ..vectors.batch import Batch
from ..vectors.signature import Field

HEX_DIGITS = b"0123456789abcdefABCDEF"
_UNKNOWN_DIGITS = b"xXzZ"
_AS_ZERO = bytes.maketrans(_UNKNOWN_DIGITS, b"0000")
_AS_MASK = bytes.maketrans(HEX_DIGITS + _UNKNOWN_DIGITS, b"0" * len(HEX_DIGITS) + b"ffff")


class WordError(InvalidValueError):
    """The word at `index` of a list is malformed. The caller knows which line that is."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True)
class Words:
    """Bit patterns shaped vectors x lanes. `unknown` marks lanes with an x or z digit, if there are any."""

    patterns: Array
    unknown: Array | None = None

    def __len__(self) -> int:
        return len(self.patterns)

    def take(self, index: slice | tuple[slice, slice]) -> "Words":
        return Words(self.patterns[index], None if self.unknown is None else self.unknown[index])

    def reshape(self, lanes: int) -> "Words":
        unknown = None if self.unknown is None else self.unknown.reshape(-1, lanes)
        return Words(self.patterns.reshape(-1, lanes), unknown)

    @staticmethod
    def join(pieces: list["Words"]) -> "Words":
        patterns = np.concatenate([piece.patterns for piece in pieces])
        if all(piece.unknown is None for piece in pieces):
            return Words(patterns)
        masks = [np.zeros(p.patterns.shape, bool) if p.unknown is None else p.unknown for p in pieces]
        return Words(patterns, np.concatenate(masks))


def _pack_wide(patterns: Array, field: Field) -> Array:
    """`pack_bits` for lanes of more than 8 bits that do not fill their type."""
    bits = (patterns[..., None] >> np.arange(field.bits, dtype=field.storage)) & 1
    return np.packbits(bits.reshape(len(patterns), -1).astype(np.uint8), axis=1, bitorder="little")


def _unpack_wide(data: Array, field: Field) -> Array:
    bits = np.unpackbits(data, axis=1, count=field.width, bitorder="little").astype(field.storage)
    weighted = bits.reshape(-1, field.lanes, field.bits) << np.arange(field.bits, dtype=field.storage)
    patterns: Array = weighted.sum(2, field.storage)
    return patterns


def hex_words(patterns: Array, field: Field) -> bytes:
    """Each vector's word on a line of its own, in lower case as in Verilog."""
    if not len(patterns):
        return b""
    if field.bits > 64:
        return b"".join(b"%0*x\n" % (field.digits, word) for word in patterns[:, 0])
    if field.bits != 8 * field.storage.itemsize:
        patterns = pack_bits(patterns, field.bits) if field.bits < 8 else _pack_wide(patterns, field)
    raw = np.ascontiguousarray(patterns[:, ::-1], patterns.dtype.newbyteorder(">"))
    text = binascii.hexlify(raw.data, b"\n", raw[0].nbytes) + b"\n"
    return _characters(text, len(raw))[:, 1:].tobytes() if field.digits % 2 else text


def _characters(text: bytes, lines: int) -> Array:
    return np.frombuffer(text, np.uint8).reshape(lines, -1)


def hex_strings(patterns: Array, field: Field) -> list[str]:
    return hex_words(patterns, field).decode().split()


def _lanes(digits: bytes, field: Field) -> Array:
    if field.bits > 64:
        numbers = [int(digits[at : at + field.digits], 16) for at in range(0, len(digits), field.digits)]
        return np.array(numbers, object).reshape(-1, 1)
    if field.digits % 2:
        padded = np.full((len(digits) // field.digits, field.digits + 1), ord("0"), np.uint8)
        padded[:, 1:] = np.frombuffer(digits, np.uint8).reshape(-1, field.digits)
        digits = padded.tobytes()
    whole = field.bits == 8 * field.storage.itemsize
    unit = field.storage if whole else np.dtype(np.uint8)
    raw = np.frombuffer(binascii.unhexlify(digits), unit.newbyteorder(">"))
    words = raw.reshape(-1, -(-field.width // (8 * unit.itemsize)))[:, ::-1].astype(unit)
    if whole:
        return words
    return unpack_bits(words, field.bits, field.lanes) if field.bits < 8 else _unpack_wide(words, field)


def parse_digits(digits: bytes, field: Field) -> Words:
    """Words of exactly the field's length, with nothing between them."""
    odd = digits.translate(None, HEX_DIGITS)
    if stray := odd.translate(None, _UNKNOWN_DIGITS)[:1]:
        index = digits.index(stray) // field.digits
        word = digits[index * field.digits :][: field.digits].lstrip(b"0").decode("utf-8", "replace")
        raise WordError(f"{show(word)} is not a hex word", index)
    known = digits.translate(_AS_ZERO) if odd else digits
    if spare := field.width % 4:
        first = np.frombuffer(known, np.uint8)[:: field.digits]
        if (wide := first >= ord("0") + 2**spare).any():
            raise WordError(
                f"the word is wider than the {field.width} bits of {field.name}", int(wide.argmax())
            )
    return Words(_lanes(known, field), _lanes(digits.translate(_AS_MASK), field) != 0 if odd else None)


def _fit(word: bytes, field: Field, prefixed: bool) -> bytes:
    word = word.replace(b"_", b"")
    # A word of full length that starts with 0x has an unknown second digit, unless all words start so.
    if word[:2] in (b"0x", b"0X") and len(word) > 2 and (prefixed or len(word) != field.digits):
        word = word[2:]
    if not word:
        raise WordError("a word has no digits")
    if len(word) <= field.digits:  # as in Verilog, a leading x or z extends to the left
        return word.rjust(field.digits, word[:1] if word[:1] in _UNKNOWN_DIGITS else b"0")
    excess, word = word[: -field.digits], word[-field.digits :]
    if excess.translate(None, HEX_DIGITS + _UNKNOWN_DIGITS):
        raise WordError(f"{show((excess + word).decode('utf-8', 'replace'))} is not a hex word")
    if excess.translate(None, b"0" + _UNKNOWN_DIGITS):
        raise WordError(f"the word is wider than the {field.width} bits of {field.name}")
    return b"x" + word[1:] if excess.strip(b"0") else word


def has_prefixes(words: list[bytes], field: Field) -> bool:
    """Whether these words were all written with 0x in front."""
    return all(w[:2] in (b"0x", b"0X") for w in words) and any(len(w) != field.digits for w in words)


def parse_words(words: list[bytes], field: Field, prefixed: bool = False) -> Words:
    """Words as people write them: with 0x, underscores, and too few or too many leading zeros."""
    digits = b"".join(words)
    if prefixed or b"_" in digits or set(map(len, words)) - {field.digits}:
        fitted = []
        try:
            for word in words:
                fitted.append(_fit(word, field, prefixed))
        except WordError as error:
            raise WordError(str(error), len(fitted)) from None
        digits = b"".join(fitted)
    return parse_digits(digits, field)


def format_lines(batch: Batch, fields: Sequence[Field]) -> bytes:
    """A line for each vector, as in Berkeley TestFloat: these fields, each one hex word."""
    columns = [_characters(hex_words(batch.data[f.name], f).replace(b"\n", b" "), len(batch)) for f in fields]
    table = np.concatenate(columns, axis=1)
    table[:, -1] = ord("\n")
    return table.tobytes().upper()


def parse_lines(lines: Sequence[bytes], fields: Sequence[Field], *, echoed: int = 0) -> tuple[Arrays, Arrays]:
    """The patterns of each field, and the masks of x and z digits, as `Tally.add` takes them.

    A line may start with `echoed` more words, which are skipped. A WordError has the index of its line.
    """
    rows = [line.split() for line in lines]
    for index, row in enumerate(rows):
        if len(row) not in (len(fields), len(fields) + echoed):
            names = " and ".join(field.name for field in fields)
            raise WordError(f"it has {len(row)} words, where {names} should be", index)
    patterns, unknown = {}, {}
    for position, field in enumerate(fields, -len(fields)):
        column = [row[position] for row in rows]
        words = parse_words(column, field, has_prefixes(column, field))
        patterns[field.name] = words.patterns
        if words.unknown is not None:
            unknown[field.name] = words.unknown
    return patterns, unknown
