"""Numbers as people write them, rounded once to a floating-point type."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .floats import FLOAT64, FLOAT_TYPES, Array, DType, round_exact

MAX_CHARACTERS = 1100  # enough for any float64 written out in full

_DECIMAL = r"(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[ed][-+]?[0-9]{1,4})?"
# A hex integer with neither point nor exponent is left out: it is as likely to be a bit pattern.
_HEX = r"0x(?=[0-9a-f]*[.p])(?:[0-9a-f]+(?:\.[0-9a-f]*)?|\.[0-9a-f]+)(?:p[-+]?[0-9]{1,4})?"
_NUMBER = re.compile(rf"[-+]?(?:{_DECIMAL}|{_HEX}|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_WORD = re.compile(r'[^\s,;"]+')


def is_number(word: str) -> bool:
    """Whether `word` is a decimal, with a point or a comma, a hex float, nan or inf."""
    return len(word) <= MAX_CHARACTERS and _NUMBER.fullmatch(word) is not None


def is_numeric_line(line: str) -> bool:
    """Whether a line has numbers and nothing else, whatever separates them."""
    return _WORD.search(line) is not None and all(is_number(word[0]) for word in _WORD.finditer(line))


def _plain(word: str) -> str:
    word = word.lower()
    return word if "x" in word else word.replace(",", ".").replace("d", "e")


def _nearest_double(word: str) -> float:
    try:
        return float.fromhex(word) if "x" in word else float(word)
    except OverflowError:
        return math.inf


def _exact(word: str) -> Fraction:
    if "x" not in word:
        return Fraction(word)
    digits, _, power = word.partition("p")
    whole, _, part = digits.partition(".")
    return int(whole + part, 16) * Fraction(2) ** (int(power or 0) - 4 * len(part))


def to_floats(words: Sequence[str], dtype: DType) -> Array:
    """The nearest value of `dtype` to each number, with ties to even and overflow to infinity."""
    doubles = np.fromiter((_nearest_double(_plain(word)) for word in words), FLOAT64, len(words))
    if dtype == FLOAT64:
        return doubles
    mantissa_bits, emax = FLOAT_TYPES[dtype.name]
    with np.errstate(all="ignore"):
        step = np.maximum(np.frexp(doubles)[1] - 1, 1 - emax) - mantissa_bits
        steps = np.ldexp(doubles, -step)
        rounded = np.ldexp(np.rint(steps), step)
        # Rounding to float64 first can only mislead where it lands on a midpoint.
        for index in np.flatnonzero(np.abs(steps) % 1 == 0.5).tolist():
            rounded[index] = round_exact(_exact(_plain(words[index])), dtype)
        values: Array = rounded.astype(np.float32).astype(dtype)
    return values
