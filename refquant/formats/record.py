"""The record of a narrow number format (spec chapter 1)."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import (
    InvalidTypeError,
    InvalidValueError,
    check_choice,
    check_flag,
    check_integer,
    show,
)
from ..records import naming, record_fields

SPECIALS = ("none", "fn", "ieee", "fnuz", "p3109")


@dataclass(frozen=True)
class Format:
    """A number format of up to 8 bits (§1.1, §1.7).

    With `exponent_bits=0` it is a two's complement integer of `mantissa_bits` bits plus the sign, times
    2**-bias. `symmetric` then keeps casts away from the most negative code. `has_zero=False` gives a format
    of powers of two only, like E8M0. `from_table` makes one from a list of values (§1.9).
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
    table: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidTypeError(f"a format's name must be some text, not {show(self.name)}")
        for field, low, high in (("exponent_bits", 0, 8), ("mantissa_bits", 0, 8), ("bias", -300, 300)):
            object.__setattr__(self, field, check_integer(field, getattr(self, field), low, high))
        for field in ("signed", "has_zero", "symmetric"):
            object.__setattr__(self, field, check_flag(field, getattr(self, field)))
        check_choice("specials", self.specials, SPECIALS)
        if not isinstance(self.table, tuple) or self.table:
            with naming(f"format {show(self.name)}", keep_type=True):
                object.__setattr__(self, "table", _check_table(self.table))
        if problem := self._problem():
            raise InvalidValueError(f"format {show(self.name)}: {problem}")

    def __eq__(self, other: object) -> bool:
        """Compared as text, so that a table with -0 never gets what was cached for one with +0."""
        return self._identity == other._identity if isinstance(other, Format) else NotImplemented

    @cached_property
    def _identity(self) -> str:
        return repr(self)

    def _problem(self) -> str | None:
        if self.table:
            fixed = _table_fields(len(self.table))
            stray = [field for field, value in fixed.items() if getattr(self, field) != value]
            return f"{stray[0]} has no use with a table" if stray else None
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
        return self.exponent_bits == 0 and not self.table

    @property
    def sign_bit(self) -> int:
        """The mask of the sign, or 0 if there is none."""
        return self.signed << (self.bits - 1)

    @property
    def has_negative_zero(self) -> bool:
        return self.signed and not self.is_integer and self.specials not in ("fnuz", "p3109")

    @property
    def emin(self) -> int:
        """The exponent below which values are evenly spaced. All of an integer format lies below it."""
        if self.is_integer:
            return self.mantissa_bits - self.bias
        return self.has_zero - self.bias

    @cached_property
    def max_code(self) -> int:
        """The code of the largest finite value."""
        reserved = {"fn": 1, "ieee": 2**self.mantissa_bits, "p3109": 2 - self.signed}
        return int(2 ** (self.exponent_bits + self.mantissa_bits) - 1 - reserved.get(self.specials, 0))

    @property
    def max_negative_magnitude(self) -> int:
        """The largest magnitude code that a cast gives to a negative number."""
        if not self.signed:
            return 0
        return self.max_code + (self.is_integer and not self.symmetric)

    @property
    def infinity_code(self) -> int | None:
        return self.max_code + 1 if self.specials in ("ieee", "p3109") else None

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
            case "p3109":
                return self.sign_bit or self.max_code + 2
        return None

    @cached_property
    def max(self) -> float:
        """Q, the largest finite value."""
        return self.table[-1] if self.table else self.magnitude(self.max_code)

    @property
    def min(self) -> float:
        """L, the least finite value that a cast gives."""
        if self.table:
            return self.table[0]
        return -self.magnitude(self.max_negative_magnitude) if self.signed else self.magnitude(0)

    @cached_property
    def thresholds(self) -> tuple[float, ...]:
        """Between each two neighbours of a table, the largest number that gets the lower code (§2.8)."""
        return _thresholds(self.table)

    @property
    def format_version(self) -> int:
        """The earliest version of the stored formats that can describe it."""
        return 2 if self.table or self.specials == "p3109" else 1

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
        if self.table:
            return {"name": self.name, "table": list(self.table)}
        return {key: value for key, value in dataclasses.asdict(self).items() if key != "table"}

    @classmethod
    def from_table(cls, name: str, table: Sequence[float]) -> "Format":
        """The format whose code c is `table[c]`: 4, 8, ... or 256 rising values, taken as float32 (§1.9)."""
        return cls.from_dict({"name": name, "table": table})

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Format":
        """The inverse of `to_dict`."""
        known = [field.name for field in dataclasses.fields(cls)]
        if isinstance(fields, Mapping) and "table" in fields:
            given = record_fields(fields, "format", known, ("name",), latest=2)
            with naming(f"format {show(given['name'])}", keep_type=True):
                given["table"] = _check_table(given["table"])
            return cls(**(_table_fields(len(given["table"])) | given))
        needed = ("name", "exponent_bits", "mantissa_bits", "bias")
        return cls(**record_fields(fields, "format", known, needed, latest=2))


def _table_fields(length: int) -> dict[str, Any]:
    """The other fields of a format with a table. Its codes are plain indices."""
    flags = {"specials": "none", "signed": False, "has_zero": True, "symmetric": False}
    return {"exponent_bits": 0, "mantissa_bits": length.bit_length() - 1, "bias": 0} | flags


def _thresholds(table: Sequence[float]) -> tuple[float, ...]:
    with np.errstate(under="ignore"):
        return tuple(float((np.float32(u) + np.float32(v)) / 2) for u, v in itertools.pairwise(table))


def _check_table(table: object) -> tuple[float, ...]:
    entries = table.tolist() if isinstance(table, np.ndarray) else table
    if not isinstance(entries, list | tuple):
        raise InvalidTypeError(f"table must be a list of numbers, not {show(table)}")
    for entry in entries[:256]:
        if isinstance(entry, bool) or not isinstance(entry, numbers.Real):
            raise InvalidTypeError(f"table must be a list of numbers, but holds {show(entry)}")
        if entry < -(2.0**126) or not entry <= 2.0**126:
            raise InvalidValueError(f"table must hold numbers from -2^126 to 2^126, not {show(entry)}")
    with np.errstate(under="ignore"):
        values = tuple(float(np.float32(entry)) for entry in entries[:256])
    for code, ((u, v), middle) in enumerate(
        zip(itertools.pairwise(values), _thresholds(values), strict=True)
    ):
        if not u <= middle < v:
            fault = (
                "has a duplicate"
                if u == v
                else "is not sorted"
                if u > v
                else "has values too close to tell apart"
            )
            raise InvalidValueError(f"table {fault}: entries {code} and {code + 1} are {u:.9g} and {v:.9g}")
    if len(entries) not in [2**bits for bits in range(2, 9)]:
        raise InvalidValueError(f"table has {len(entries)} values, and needs 4, 8, 16, 32, 64, 128 or 256")
    if values[-1] <= 0:
        raise InvalidValueError("table has no value above zero")
    return values
