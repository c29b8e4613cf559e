"""Records of the narrow number formats (spec chapter 1), and of the casts into them (chapter 2)."""

import dataclasses
import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from .errors import (
    InvalidTypeError,
    InvalidValueError,
    check_choice,
    check_flag,
    check_integer,
    show,
    unknown_name,
)
from .records import naming, read_toml, record_fields

NEAREST_ROUNDINGS = ("ties_even", "ties_away", "ties_zero")
DIRECTED_ROUNDINGS = ("toward_zero", "toward_positive", "toward_negative")
DETERMINISTIC_ROUNDINGS = (*NEAREST_ROUNDINGS, *DIRECTED_ROUNDINGS)
ROUNDINGS = (*DETERMINISTIC_ROUNDINGS, "stochastic")
NAN_POLICIES = ("error", "zero", "max")
MAX_FILE_BYTES = 2**16
SPECIALS = ("none", "fn", "ieee", "fnuz")


@dataclass(frozen=True)
class Format:
    """A number format of up to 8 bits (§1.1, §1.7).

    With `exponent_bits=0` it is a two's complement integer of `mantissa_bits` bits plus the sign, times
    2**-bias. `symmetric` then keeps casts away from the most negative code. `has_zero=False` gives a format
    of powers of two only, like E8M0.
    """

    name: str
    _: KW_ONLY
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str = "none"
    signed: bool = True
    has_zero: bool = True
    symmetric: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidTypeError(f"a format's name must be some text, not {show(self.name)}")
        for field, low, high in (("exponent_bits", 0, 8), ("mantissa_bits", 0, 8), ("bias", -300, 300)):
            object.__setattr__(self, field, check_integer(field, getattr(self, field), low, high))
        for field in ("signed", "has_zero", "symmetric"):
            object.__setattr__(self, field, check_flag(field, getattr(self, field)))
        check_choice("specials", self.specials, SPECIALS)
        if problem := self._problem():
            raise InvalidValueError(f"format {show(self.name)}: {problem}")

    def _problem(self) -> str | None:
        if not 2 <= self.bits <= 8:
            return f"it has {self.bits} bits, and a format has 2 to 8"
        if self.is_integer and self.specials != "none":
            return f"an integer format cannot have specials={self.specials!r}"
        if self.symmetric and not (self.is_integer and self.signed):
            return "symmetric applies to signed integer formats only"
        if not self.has_zero and (self.signed or self.mantissa_bits or self.specials != "fn"):
            return "a format without zero must be unsigned, with no mantissa bits and specials='fn'"
        if self.specials == "ieee" and not self.mantissa_bits:
            return "specials='ieee' needs a mantissa bit, to tell NaN from infinity"
        if self.specials == "fnuz" and not self.signed:
            return "specials='fnuz' needs a sign bit"
        if self.max_code < 1:
            return "it has no finite value above zero"
        if self.emin < -127 or self.magnitude(self.max_code + (self.is_integer and self.signed)) >= 2.0**128:
            return f"bias {self.bias} puts its values outside the range of float32"
        return None

    @property
    def bits(self) -> int:
        """The width of a code."""
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def is_integer(self) -> bool:
        return self.exponent_bits == 0

    @property
    def sign_bit(self) -> int:
        """The mask of the sign, or 0 if there is none."""
        return self.signed << (self.bits - 1)

    @property
    def has_negative_zero(self) -> bool:
        return self.signed and not self.is_integer and self.specials != "fnuz"

    @property
    def emin(self) -> int:
        """The exponent below which values are evenly spaced. All of an integer format lies below it."""
        if self.is_integer:
            return self.mantissa_bits - self.bias
        return self.has_zero - self.bias

    @cached_property
    def max_code(self) -> int:
        """The code of the largest finite value."""
        reserved = {"fn": 1, "ieee": 2**self.mantissa_bits}.get(self.specials, 0)
        return int(2 ** (self.exponent_bits + self.mantissa_bits) - 1 - reserved)

    @property
    def max_negative_magnitude(self) -> int:
        """The largest magnitude code that a cast gives to a negative number."""
        if not self.signed:
            return 0
        return self.max_code + (self.is_integer and not self.symmetric)

    @property
    def infinity_code(self) -> int | None:
        return self.max_code + 1 if self.specials == "ieee" else None

    @property
    def nan_code(self) -> int | None:
        """The code that a positive NaN is given (§2.5)."""
        match self.specials:
            case "fn":
                return self.max_code + 1
            case "ieee":
                return self.max_code + 1 + (1 << (self.mantissa_bits - 1))
            case "fnuz":
                return self.sign_bit
        return None

    @cached_property
    def max(self) -> float:
        """Q, the largest finite value."""
        return self.magnitude(self.max_code)

    @property
    def emax(self) -> int:
        """floor(log2 Q)."""
        return math.frexp(self.max)[1] - 1

    def magnitude(self, code: int) -> float:
        """The value of a magnitude code, going on past the largest as if none were special (§1.1, §2.2)."""
        field, mantissa = divmod(code + (not self.has_zero), 1 << self.mantissa_bits)
        significand = mantissa + ((field > 0) << self.mantissa_bits)
        return math.ldexp(significand, self.emin + max(field - 1, 0) - self.mantissa_bits)

    def to_dict(self) -> dict[str, Any]:
        """The fields, as plain data for JSON or TOML."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Format":
        """The inverse of `to_dict`."""
        known = [field.name for field in dataclasses.fields(cls)]
        return cls(
            **record_fields(fields, "format", known, ("name", "exponent_bits", "mantissa_bits", "bias"))
        )


FORMATS = {
    fmt.name: fmt
    for fmt in (
        Format("e2m1", exponent_bits=2, mantissa_bits=1, bias=1),
        Format("e2m3", exponent_bits=2, mantissa_bits=3, bias=1),
        Format("e3m2", exponent_bits=3, mantissa_bits=2, bias=3),
        Format("e4m3", exponent_bits=4, mantissa_bits=3, bias=7, specials="fn"),
        Format("e5m2", exponent_bits=5, mantissa_bits=2, bias=15, specials="ieee"),
        Format("e4m3fnuz", exponent_bits=4, mantissa_bits=3, bias=8, specials="fnuz"),
        Format("e5m2fnuz", exponent_bits=5, mantissa_bits=2, bias=16, specials="fnuz"),
        Format(
            "e8m0", exponent_bits=8, mantissa_bits=0, bias=127, specials="fn", signed=False, has_zero=False
        ),
        Format("int4", exponent_bits=0, mantissa_bits=3, bias=0),
        Format("int8", exponent_bits=0, mantissa_bits=7, bias=0),
        Format("int8_q6", exponent_bits=0, mantissa_bits=7, bias=6, symmetric=True),
    )
}

# ml_dtypes' float8_e4m3 is absent on purpose: it has infinities, so it is not our e4m3.
ML_DTYPES_NAMES = {
    "float4_e2m1fn": "e2m1",
    "float6_e2m3fn": "e2m3",
    "float6_e3m2fn": "e3m2",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e4m3fnuz": "e4m3fnuz",
    "float8_e5m2fnuz": "e5m2fnuz",
    "float8_e8m0fnu": "e8m0",
}

# The other small floats of ml_dtypes. An array of one can be multiplied, but they are not in the catalog.
OTHER_ML_DTYPES = {
    name: Format(name, exponent_bits=e, mantissa_bits=7 - e, bias=bias, specials=specials)
    for name, e, bias, specials in (
        ("float8_e3m4", 3, 3, "ieee"),
        ("float8_e4m3", 4, 7, "ieee"),
        ("float8_e4m3b11fnuz", 4, 11, "fnuz"),
    )
}


def find_format(name: str) -> Format | None:
    """The built-in format with this name, its ml_dtypes name or its name in MX 1.1, in any letter case."""
    key = name.lower()
    return FORMATS.get("e8m0" if key == "ue8m0" else ML_DTYPES_NAMES.get(key, key))


FormatLike: TypeAlias = str | os.PathLike[str] | Format


def is_toml_path(name: object) -> bool:
    """Whether a scheme's name stands for a file."""
    if isinstance(name, str):
        return name.lower().endswith(".toml") or os.path.isfile(name)  # noqa: PTH113 - takes any text
    return isinstance(name, os.PathLike)


def get_format(fmt: FormatLike, /) -> Format:
    """The `Format` that a name, or a TOML file of its fields, stands for. A `Format` is returned as it is."""
    if isinstance(fmt, Format):
        return fmt
    if not isinstance(fmt, str | os.PathLike):
        raise InvalidTypeError(f"a format is a name, a Format or the path of a TOML file, not {show(fmt)}")
    if isinstance(fmt, str) and (found := find_format(fmt)):
        return found
    if not is_toml_path(fmt):
        raise unknown_name("format", fmt, [*FORMATS, *ML_DTYPES_NAMES])
    with naming(path := Path(fmt), keep_type=True):
        table = read_toml(path, "a format file", MAX_FILE_BYTES)
        if table.keys() & {"base", "element"}:
            raise InvalidValueError("it is a recipe, not a format; a format is, for example, e4m3")
        return Format.from_dict({"name": path.stem} | table)


@dataclass(frozen=True)
class Cast:
    """Everything that decides which code a number gets (spec chapter 2)."""

    format: Format
    rounding: str = "ties_even"
    saturate: bool = True
    nan: str = "error"

    def __post_init__(self) -> None:
        check_choice("rounding", self.rounding, ROUNDINGS)
        object.__setattr__(self, "saturate", check_flag("saturate", self.saturate))
        check_choice("nan policy", self.nan, NAN_POLICIES)

    @property
    def refuses_nan(self) -> bool:
        """Whether a NaN input is an error (§2.5)."""
        return self.nan == "error" and self.format.nan_code is None

    def nan_error(self) -> InvalidValueError:
        """What every backend raises when `refuses_nan` holds and it meets one."""
        return InvalidValueError(
            f"the input holds a NaN, which {self.format.name} cannot represent; "
            "pass nan='zero' or nan='max' to give it a code"
        )
