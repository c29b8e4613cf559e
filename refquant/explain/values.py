"""The values on `explain`'s command line: numbers or bit patterns, and never a guess between them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import Array, DType
from ..numerals import is_number, to_floats

_HEX = re.compile(r"(0x|(?P<width>[0-9]{0,7})'h)?(?P<digits>[0-9a-f][0-9a-f_]*)", re.ASCII | re.IGNORECASE)
_BOTH = re.compile(r"[0-9]+([ed][0-9]+)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Value:
    """One value as it was typed, and as an array of one element of the input type."""

    text: str
    x: Array
    is_bits: bool


def _digits(word: str) -> str:
    """The digits of a hex word, or nothing if it is not one."""
    match = _HEX.fullmatch(word)
    digits = match["digits"].replace("_", "") if match else ""
    return "" if match and match["width"] and int(match["width"]) != 4 * len(digits) else digits


def _from_bits(digits: str, dtype: DType) -> Value:
    return Value(digits, np.array([int(digits, 16)], f"u{dtype.itemsize}").view(dtype), True)


def read_value(word: str, dtype: DType) -> Value:
    """A number, rounded once to `dtype`, or a bit pattern with all of that type's hex digits."""
    width, digits = 2 * dtype.itemsize, _digits(word)
    pattern = f"0x and {width} hex digits for the bits of a {dtype.name}"
    # From eight digits on, it may also be bits that were meant for another --input.
    if _BOTH.fullmatch(word.replace("_", "")) and (len(digits) == width or len(digits) >= 8):
        as_bits = f"0x{digits} for the bits" if len(digits) == width else pattern
        raise InvalidValueError(
            f"{show(word)} could be a number or a bit pattern; "
            f"write +{digits[:40]} for the number, or {as_bits}"
        )
    if "," in word:
        raise InvalidValueError(
            f"{show(word)} has a comma; use a point in a number, and spaces between values"
        )
    if is_number(word):
        return Value(word, to_floats([word], dtype), False)
    if len(digits) == width:
        return _from_bits(digits, dtype)
    if digits:
        raise InvalidValueError(
            f"{show(word)} has {len(digits)} hex digits, and a {dtype.name} has {width}; "
            "name its type with --input, or pass --bits for a word of several lanes"
        )
    raise InvalidValueError(
        f"{show(word)} is not a value; write a decimal, a hex float such as 0x1.8p3, nan, inf, or {pattern}"
    )


def _read_lanes(word: str, dtype: DType) -> list[Value]:
    """A hex word of one or more lanes, as in input.hex: lane 0 is in the lowest bits."""
    width, digits = 2 * dtype.itemsize, _digits(word)
    if not digits or len(digits) % width:
        raise InvalidValueError(
            f"with --bits, {show(word)} must have {width} hex digits for each {dtype.name}"
        )
    return [_from_bits(digits[end - width : end], dtype) for end in range(len(digits), 0, -width)]


def read_values(words: Sequence[str], dtype: DType, bits: bool = False) -> list[Value]:
    """The lanes, in order. With `bits` every word is hex. A pasted list may keep its brackets and commas."""
    values: list[Value] = []
    for part in " ".join(words).replace("\N{MINUS SIGN}", "-").split():
        if part.startswith("--"):  # options that are not known come here, so that negative values can
            raise InvalidValueError(f"no such option: {show(part)}")
        if word := part.lstrip("[").rstrip("],"):
            values += _read_lanes(word, dtype) if bits else [read_value(word, dtype)]
    if not values:
        raise InvalidValueError("there is no value to explain")
    return values
