"""A layout as data: an order of the digits of the row and the column, and the padding (§4.3)."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_integer, show
from ..records import as_toml, naming, record_fields

FORMAT_VERSION = 1
MAX_DIGITS = 16
MAX_EXTENT = 2**10  # of a tile, on either axis
MAX_TILE = 2**14
MAX_TEXT = 400
AXES = ("rows", "columns")
EVIDENCE = {
    "standard": "a standard or the vendor's manual defines it",
    "run": "it gives the bytes that the library gave when it was run",
    "source": "it was read in the library's source, which was not run",
}

_DIGIT = re.compile(r"(?:(\d{1,6})-)?([rc])(?://?(\d{1,6}))?(?:%(\d{1,6}))?", re.ASCII)


class IndexDigit(NamedTuple):
    """index / step % radix, of the row (axis 0) or the column. The highest of an axis has no radix."""

    axis: int
    step: int
    radix: int | None
    descends: bool

    @classmethod
    def parse(cls, text: object) -> "IndexDigit":
        found = _DIGIT.fullmatch("".join(text.split())) if isinstance(text, str) else None
        if not found:
            raise InvalidValueError(f"order has {show(text)}, which is not a digit like r/32%4, c/8 or 1-c%2")
        step, radix = int(found[3] or 1), None if found[4] is None else int(found[4])
        if step < 1 or (radix is not None and radix < 2):
            raise InvalidValueError(f"order has {show(text)}; divide by 1 or more, and take % of 2 or more")
        if found[1] is not None and int(found[1]) + 1 != radix:
            raise InvalidValueError(f"order has {show(text)}; a digit %N is reversed by taking it from N-1")
        return cls("rc".index(found[2]), step, radix, found[1] is not None)

    def __str__(self) -> str:
        top = f"{self.radix - 1}-" if self.radix and self.descends else ""
        return top + "rc"[self.axis] + f"/{self.step}" * (self.step > 1) + f"%{self.radix}" * bool(self.radix)


def _listed(name: str, value: object, most: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise InvalidTypeError(f"{name} must be a list, not {show(value)}")
    if len(value) > most:
        raise InvalidValueError(f"{name} has at most {most} entries, not {len(value)}")
    return value


def _highest_step(digits: Sequence[IndexDigit], axis: int) -> int:
    """The step of an axis's highest digit, if the digits together spell each index in exactly one way."""
    own = sorted((d for d in digits if d.axis == axis), key=lambda d: (d.step, d.radix is None))
    step, letter = 1, "rc"[axis]
    for digit in own:
        if digit.step < step or (digit.radix is None and digit is not own[-1]):
            raise InvalidValueError(f"order has {digit}, which overlaps another digit of {letter}")
        if digit.step > step:
            break
        if digit.radix is None:
            return step
        step *= digit.radix
    raise InvalidValueError(f"order lacks a digit that begins {IndexDigit(axis, step, None, False)}")


@dataclass(frozen=True)
class Layout:
    """Where each code of a row, or each scale of a matrix, lies in memory (§4.3).

    holds: "codes", for `pack`, or "scales", for `swizzle`.
    order: the digits of the row r and the column c, such as "r/32%4", the outermost first.
    bits: the one width of code that it is for, if not any.
    pad_to: the multiples that rows and columns of scales are padded to; by default, the least possible.
    open_padding: "rows", "columns" or both, where added ones may hold anything, and not only 00.
    word: the bytes in each little-endian integer, if the library hands its scales out as those.
    """

    name: str
    _: KW_ONLY
    holds: str
    order: Sequence[str]
    bits: int | None = None
    pad_to: Sequence[int] | None = None
    open_padding: Sequence[str] = ()
    word: int = 1
    evidence: str | None = None
    description: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not 0 < len(self.name) <= MAX_TEXT:
            raise InvalidTypeError(f"a layout's name must be some short text, not {show(self.name)}")
        with naming(f"layout {show(self.name)}", keep_type=True):
            check_choice("holds", self.holds, ("codes", "scales"))
            if self.evidence is not None:
                check_choice("evidence", self.evidence, EVIDENCE)
            if not isinstance(self.description, str) or len(self.description) > MAX_TEXT:
                raise InvalidValueError(f"description must be text of at most {MAX_TEXT} characters")
            digits = [IndexDigit.parse(text) for text in _listed("order", self.order, MAX_DIGITS)]
            axes = [
                check_choice("open_padding", n, AXES) for n in _listed("open_padding", self.open_padding, 2)
            ]
            fields = {"order": tuple(map(str, digits)), "open_padding": tuple(n for n in AXES if n in axes)}
            vars(self).update(fields, word=check_integer("word", self.word))
            vars(self).update(self._of_codes(digits) if self.holds == "codes" else self._of_scales(digits))

    def _of_codes(self, digits: Sequence[IndexDigit]) -> dict[str, Any]:
        unused = {
            "pad_to": self.pad_to is not None,
            "open_padding": self.open_padding,
            "word": self.word != 1,
        }
        for name in filter(unused.get, unused):
            raise InvalidValueError(f"{name} has no use in a layout of codes")
        if any(digit.axis == 0 for digit in digits):
            raise InvalidValueError("order has a digit of r, but codes stay in their own row")
        check_integer("the run of codes in order", _highest_step(digits, 1), 1, MAX_EXTENT)
        if digits[0].radix is not None:
            raise InvalidValueError(
                "order must begin with the highest digit: runs of codes follow each other"
            )
        return {"bits": None if self.bits is None else check_integer("bits", self.bits, 1, 8)}

    def _of_scales(self, digits: Sequence[IndexDigit]) -> dict[str, Any]:
        if self.bits is not None:
            raise InvalidValueError("bits has no use in a layout of scales, which are bytes")
        least = [_highest_step(digits, axis) for axis in (0, 1)]
        name, given = (
            ("order", least) if self.pad_to is None else ("pad_to", _listed("pad_to", self.pad_to, 2))
        )
        tile = tuple(check_integer(f"each extent of the tile in {name}", n, 1, MAX_EXTENT) for n in given)
        if len(tile) != 2 or tile[0] % least[0] or tile[1] % least[1]:
            raise InvalidValueError(f"pad_to must be multiples of {least}, as order has it, not {list(tile)}")
        check_integer(f"the size of the tile in {name}", tile[0] * tile[1], 1, MAX_TILE)
        if self.word not in (1, 2, 4, 8) or tile[0] * tile[1] % self.word:
            raise InvalidValueError(f"word must be 1, 2, 4 or 8 and divide a tile, not {show(self.word)}")
        return {"pad_to": tile}

    @cached_property
    def digits(self) -> tuple[IndexDigit, ...]:
        return tuple(map(IndexDigit.parse, self.order))

    @cached_property
    def tile(self) -> tuple[int, int]:
        """What a padded matrix is a whole number of. For codes, it is one run of a row."""
        rows, columns = self.pad_to or (1, self.digits[0].step)
        return rows, columns

    def padded_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        return shape[0] + -shape[0] % self.tile[0], shape[1] + -shape[1] % self.tile[1]

    def is_like(self, other: "Layout") -> bool:
        """Whether the two differ in their words at most."""
        return self.replace(name=other.name, evidence=other.evidence, description=other.description) == other

    def check_row(self, length: int, bits: int) -> None:
        """Refuse a row of codes that this layout cannot hold."""
        if self.bits not in (None, bits):
            raise InvalidValueError(f"layout {show(self.name)} is for codes of {self.bits} bits, not {bits}")
        if length % self.tile[1]:
            raise InvalidValueError(
                f"layout {show(self.name)} takes codes in runs of {self.tile[1]}, "
                f"which do not divide a row of {length}"
            )

    def replace(self, **changes: Any) -> "Layout":
        return dataclasses.replace(self, **record_fields(changes, "layout", FIELDS, ()))

    def to_dict(self) -> dict[str, Any]:
        """The fields that are not at their defaults, as JSON and TOML hold them."""
        given = {
            f.name: value for f in dataclasses.fields(self) if (value := getattr(self, f.name)) != f.default
        }
        plain = {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
        return {"format_version": FORMAT_VERSION} | plain

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Layout":
        return cls(**record_fields(fields, "layout", FIELDS, ("name", "holds", "order")))

    def to_toml(self) -> str:
        return as_toml(self.to_dict())


FIELDS = tuple(field.name for field in dataclasses.fields(Layout))
