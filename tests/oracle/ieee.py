"""IEEE 754 binary floats as exact fractions, and the float32 arithmetic of §3.1."""

import struct
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

# The widths of the exponent and mantissa fields.
FIELDS = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23), "float64": (11, 52)}

ONE = 0x3F800000
NAN = 0x7FC00000
SIGN = 0x80000000
INFINITY = 0x7F800000
FLT_MAX = 0x7F7FFFFF

# Fractions are slow, and tests meet the same numbers again and again.
remembered = lru_cache(maxsize=2**15)


class Number(NamedTuple):
    """A sign and a magnitude, so that -0 is not 0. `kind` is "finite", "infinity" or "nan"."""

    negative: bool
    magnitude: Fraction = Fraction(0)
    kind: str = "finite"

    @property
    def is_zero(self):
        return self.kind == "finite" and self.magnitude == 0

    @property
    def signed(self):
        """The value of a number that is not NaN, for sums and comparisons. Only an infinity is a float."""
        size = self.magnitude if self.kind == "finite" else float("inf")
        return -size if self.negative else size


@cache
def power_of_two(exponent):
    return Fraction(2) ** exponent


def floor_log2(magnitude):
    guess = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    return guess if power_of_two(guess) <= magnitude else guess - 1


@remembered
def from_bits(word, dtype="float32"):
    width, m = FIELDS[dtype]
    if not 0 <= word < 2 ** (1 + width + m):
        raise ValueError(f"{word:#x} is not the bits of a {dtype}")
    bias = 2 ** (width - 1) - 1
    sign, rest = divmod(word, 2 ** (width + m))
    exponent, mantissa = divmod(rest, 2**m)
    if exponent == 2**width - 1:
        return Number(bool(sign), kind="nan" if mantissa else "infinity")
    if exponent == 0:
        return Number(bool(sign), mantissa * power_of_two(1 - bias - m))
    return Number(bool(sign), (2**m + mantissa) * power_of_two(exponent - bias - m))


def to_bits(number, dtype="float32"):
    """Round to nearest with ties to even. Overflow is infinity, and a NaN is the quiet one of its sign."""
    width, m = FIELDS[dtype]
    bias = 2 ** (width - 1) - 1
    sign = number.negative * 2 ** (width + m)
    infinity = (2**width - 1) * 2**m
    if number.kind == "nan":
        return sign + infinity + 2 ** (m - 1)
    if number.kind == "infinity":
        return sign + infinity
    if number.is_zero:
        return sign
    exponent = max(floor_log2(number.magnitude), 1 - bias)
    steps = round(number.magnitude / power_of_two(exponent - m))  # A Fraction's ties go to even.
    # `steps` includes the hidden bit, so a carry out of the mantissa raises the exponent by itself.
    return sign + min((exponent + bias - 1) * 2**m + steps, infinity)


def is_nan(word):
    return word & ~SIGN > INFINITY


def is_finite(word):
    return word & ~SIGN < INFINITY


def is_zero(word):
    return word & ~SIGN == 0


def rank(word):
    """Sorts float32 numbers by value, with -0 below +0."""
    number = from_bits(word)
    return number.signed, not number.negative


def below(left, right):
    """IEEE 754's <, which is false for a NaN and for two zeros."""
    return not is_nan(left) and not is_nan(right) and from_bits(left).signed < from_bits(right).signed


def from_fraction(value, dtype="float32"):
    return to_bits(Number(value < 0, abs(Fraction(value))), dtype)


def from_float(value):
    """The float32 nearest to a Python number."""
    return convert(int.from_bytes(struct.pack(">d", value)), "float64", "float32")


@remembered
def convert(word, source, target):
    """The nearest `target` to a `source`."""
    return to_bits(from_bits(word, source), target)


@remembered
def add(left, right):
    """One float32 sum. Every NaN is the positive one, and only -0 + -0 is -0."""
    u, v = from_bits(left), from_bits(right)
    if "nan" in (u.kind, v.kind) or (u.kind == v.kind == "infinity" and u.negative != v.negative):
        return NAN
    if "infinity" in (u.kind, v.kind):
        return left if u.kind == "infinity" else right
    total = u.signed + v.signed
    return from_fraction(total) if total else left & right & SIGN


def subtract(left, right):
    return add(left, right ^ SIGN)


@remembered
def multiply(left, right):
    """One float32 product. Every NaN is the positive one."""
    u, v = from_bits(left), from_bits(right)
    negative = u.negative != v.negative
    if "nan" in (u.kind, v.kind):
        return NAN
    if "infinity" in (u.kind, v.kind):
        return NAN if u.is_zero or v.is_zero else to_bits(Number(negative, kind="infinity"))
    return to_bits(Number(negative, u.magnitude * v.magnitude))


@remembered
def divide(left, right):
    """One float32 quotient. Every NaN is the positive one."""
    u, v = from_bits(left), from_bits(right)
    negative = u.negative != v.negative
    if "nan" in (u.kind, v.kind) or u.kind == v.kind == "infinity" or (u.is_zero and v.is_zero):
        return NAN
    if u.kind == "infinity" or v.is_zero:
        return to_bits(Number(negative, kind="infinity"))
    if v.kind == "infinity":
        return to_bits(Number(negative))
    return to_bits(Number(negative, u.magnitude / v.magnitude))
