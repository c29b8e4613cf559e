"""What a matrix unit is given: the format of an operand's elements, and of the scales that the unit sees."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..errors import InvalidValueError, show
from ..floats import FLOAT_TYPES
from ..formats import Format, format_data, get_format

# The types of c and d. They are also the elements that are no `Format`.
OUTPUTS = ("float32", "bfloat16", "float16")
TF32 = "tf32"
NO_SCALES = "none"

# A `Format`, or one of OUTPUTS. In a row's `inputs` it may be TF32 too.
Element: TypeAlias = Format | str


def element_name(element: Element) -> str:
    return element if isinstance(element, str) else element.name


def get_element(element: Any) -> Element:
    """The element that a name, a format's file or a table of its fields stands for."""
    if isinstance(element, str) and element.lower() in (*OUTPUTS, TF32):
        return element.lower()
    fmt = Format.from_dict(element) if isinstance(element, Mapping) else get_format(element)
    if fmt.table:
        raise InvalidValueError(f"{show(fmt.name)} is a table, whose values no unit takes")
    return fmt


def element_data(element: Element) -> str | dict[str, Any]:
    """The inverse of `get_element`, as plain data."""
    return format_data(element) if isinstance(element, Format) else element


def least_exponent(element: Element) -> int:
    """emin of §7.2."""
    return 1 - FLOAT_TYPES[element][1] if isinstance(element, str) else element.emin


def least_value(fmt: Format) -> float:
    """The least positive value."""
    return fmt.magnitude(int(fmt.has_zero))


def _alike(one: Element, other: Element) -> bool:
    """A format's name has no bearing on its values."""
    if isinstance(one, Format) and isinstance(other, Format):
        return dataclasses.replace(one, name=other.name) == other
    return one == other or (one, other) == (TF32, "float32")


def parse_scales(text: object) -> tuple[Format, int] | None:
    """The format and the block length in an entry of a row's `scales`."""
    if text == NO_SCALES:
        return None
    match = re.fullmatch(r"(\w+)/([1-9]\d{0,8})", text, re.ASCII) if isinstance(text, str) else None
    if match is None:
        raise InvalidValueError(f"each of scales is 'none' or like 'e8m0/32', not {show(text)}")
    return get_format(match[1]), int(match[2])


@dataclass(frozen=True)
class Input:
    """`block` elements along K share a scale of `scale_format`. Without one, the unit sees no scales."""

    element: Element
    scale_format: Format | None = None
    block: int = 1

    def is_among(self, elements: tuple[Element, ...], scales: tuple[str, ...]) -> bool:
        """Whether a row with these `inputs` and `scales` takes it."""

        def has_scales(entry: tuple[Format, int] | None) -> bool:
            if entry is None or self.scale_format is None:
                return entry is None and self.scale_format is None
            return _alike(entry[0], self.scale_format) and entry[1] == self.block

        return (not elements or any(_alike(element, self.element) for element in elements)) and (
            not scales or any(has_scales(parse_scales(text)) for text in scales)
        )

    @property
    def span(self) -> float:
        """w + m of §7.5: the bits that a scaled element needs as an integer."""
        if isinstance(self.element, str):
            return math.inf
        scale_bits = self.scale_format.mantissa_bits if self.scale_format else 0
        return self.element.emax + 2 - math.log2(least_value(self.element)) + scale_bits

    @property
    def scales(self) -> str:
        """Its entry in a row's `scales`."""
        return f"{self.scale_format.name}/{self.block}" if self.scale_format else NO_SCALES

    def describe(self) -> str:
        return element_name(self.element) + (f" with scales {self.scales}" if self.scale_format else "")
