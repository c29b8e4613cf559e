"""What each code means (spec chapter 1)."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from .ieee import Number, add, divide, floor_log2, from_bits, from_float, from_fraction, power_of_two


@dataclass(frozen=True)
class Format:
    """An integer format has no exponent bits, and `mantissa_bits` bits beside its sign."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str = "none"
    signed: bool = True
    has_zero: bool = True
    symmetric: bool = False

    @property
    def bits(self):
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def is_integer(self):
        return self.exponent_bits == 0

    @property
    def magnitude_codes(self):
        """How many there are. This is also the weight of the sign bit."""
        return 2 ** (self.exponent_bits + self.mantissa_bits)

    @property
    def has_negative_zero(self):
        return self.signed and not self.is_integer and self.specials not in ("fnuz", "p3109")

    @property
    def p3109_nan(self):
        """The sign bit alone, or the last code. Infinity is the code before it (§1.2)."""
        return self.magnitude_codes if self.signed else self.magnitude_codes - 1

    def magnitude(self, code):
        """The value of a magnitude code, as if the exponent field were wider and no code were special."""
        if self.is_integer:  # §1.5
            return code * power_of_two(-self.bias)
        if not self.has_zero:  # §1.4
            return power_of_two(code - self.bias)
        exponent, mantissa = divmod(code, 2**self.mantissa_bits)  # §1.1
        fraction = Fraction(mantissa, 2**self.mantissa_bits)
        if exponent == 0:
            return power_of_two(1 - self.bias) * fraction
        return power_of_two(exponent - self.bias) * (1 + fraction)

    def value(self, code):
        if not 0 <= code < 2**self.bits:
            raise ValueError(f"{code:#x} is not a code of {self}")
        sign, rest = divmod(code, self.magnitude_codes)
        if self.is_integer:
            return Number(bool(sign), self.magnitude(2**self.bits - code if sign else code))
        exponent, mantissa = divmod(rest, 2**self.mantissa_bits)
        if self.specials == "fnuz" and sign and rest == 0:  # §1.2
            return Number(False, kind="nan")
        if self.specials == "p3109" and code == self.p3109_nan:
            return Number(False, kind="nan")
        if self.specials == "p3109" and rest == self.p3109_nan - 1:
            return Number(bool(sign), kind="infinity")
        if self.specials == "fn" and rest == self.magnitude_codes - 1:
            return Number(bool(sign), kind="nan")
        if self.specials == "ieee" and exponent == 2**self.exponent_bits - 1:
            return Number(bool(sign), kind="nan" if mantissa else "infinity")
        return Number(bool(sign), self.magnitude(rest))

    @cached_property
    def largest_code(self):
        return max(code for code in range(self.magnitude_codes) if self.value(code).kind == "finite")

    @cached_property
    def largest(self):
        """Q."""
        return self.magnitude(self.largest_code)

    @cached_property
    def emax(self):
        return floor_log2(self.largest)

    @cached_property
    def ladder(self):
        """The magnitudes of §2.2, far enough that the last one overflows on either side of zero."""
        return [self.magnitude(code) for code in range(self.largest_code + 3)]

    @cached_property
    def least(self):
        """L."""
        return -self.magnitude(self.limit(True)) if self.signed else self.magnitude(0)

    def limit(self, negative):
        """The last magnitude code that a cast can give on one side of zero (§1.5, §2.3)."""
        if negative and self.is_integer and not self.symmetric:
            return self.largest_code + 1
        return self.largest_code


@dataclass(frozen=True)
class Table:
    """The float32 bits of each code's value (§1.9)."""

    words: tuple[int, ...]

    specials = "none"
    is_integer = has_negative_zero = False

    @property
    def bits(self):
        return len(self.words).bit_length() - 1

    @property
    def largest(self):
        return from_bits(self.words[-1]).signed

    @property
    def least(self):
        return from_bits(self.words[0]).signed

    @property
    def emax(self):
        return floor_log2(self.largest)

    @cached_property
    def thresholds(self):
        """§2.8."""
        return [from_bits(divide(add(u, v), from_fraction(2))).signed for u, v in pairwise(self.words)]

    def value(self, code):
        return from_bits(self.words[code])


FORMATS = {
    "e2m1": Format(2, 1, 1),
    "e2m3": Format(2, 3, 1),
    "e3m2": Format(3, 2, 3),
    "e4m3": Format(4, 3, 7, "fn"),
    "e5m2": Format(5, 2, 15, "ieee"),
    "e4m3fnuz": Format(4, 3, 8, "fnuz"),
    "e5m2fnuz": Format(5, 2, 16, "fnuz"),
    "e8m0": Format(8, 0, 127, "fn", signed=False, has_zero=False),
    "int4": Format(0, 3, 0),
    "int8": Format(0, 7, 0),
    "int8_q6": Format(0, 7, 6, symmetric=True),
    "int2": Format(0, 1, 0),
    "uint2": Format(0, 2, 0, signed=False),
    "uint4": Format(0, 4, 0, signed=False),
    "uint8": Format(0, 8, 0, signed=False),
}

_NF4 = """BF800000 BF3239B1 BF066B30 BECA32A0 BE91A24D BE3D353F BDBA7871 00000000
          3DA2FAFF 3E24CAE3 3E7C04DD 3EAD033A 3EE1A4B8 3F1007AB 3F3913B3 3F800000"""
TABLES = {"nf4": Table(tuple(int(word, 16) for word in _NF4.split()))}


def _p3109(bits, precision, signed, extended):
    """§1.8."""
    width = bits - signed - (precision - 1)
    specials = "p3109" if extended else "fnuz" if signed else "fn"
    return Format(width, precision - 1, 2 ** (width - 1), specials, signed)


P3109 = {
    f"binary{bits}p{precision}{sign}{domain}": _p3109(bits, precision, sign == "s", domain == "e")
    for bits in range(3, 9)
    for sign in "su"
    for precision in range(1, bits + (sign == "u"))
    for domain in "ef"
}
_NAMED = FORMATS | TABLES | P3109


def get_format(fmt):
    """The Format or Table for a name, for the fields that a recipe's file would hold, or for itself."""
    if isinstance(fmt, str):
        return _NAMED[fmt]
    if not isinstance(fmt, dict):
        return fmt
    if "table" in fmt:
        return Table(tuple(from_float(value) for value in fmt["table"]))
    return Format(**{field: value for field, value in fmt.items() if field != "name"})
