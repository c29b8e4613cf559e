"""What each code means (spec chapter 1)."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from .ieee import Number, floor_log2, power_of_two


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
        return self.signed and not self.is_integer and self.specials != "fnuz"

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

    def limit(self, negative):
        """The last magnitude code that a cast can give on one side of zero (§1.5, §2.3)."""
        if negative and self.is_integer and not self.symmetric:
            return self.largest_code + 1
        return self.largest_code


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
}
