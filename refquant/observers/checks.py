"""Errors and argument checks that observers and quantizers share."""

import math
import numbers
from typing import TypeAlias

from ..errors import InvalidTypeError, InvalidValueError, check_integer, show
from ..tiling import Shape

Axis: TypeAlias = int | tuple[int, ...] | None


class StateError(InvalidValueError, RuntimeError):
    """A batch, a value or a call does not fit the state so far. Code ported from PyTorch catches the same."""


class UnsuitableError(InvalidValueError, InvalidTypeError):
    """A bad value for which pytorch-quantization raises a TypeError."""


def check_real(name: str, value: object, low: float, high: float) -> float:
    """`value` as a float, if it is a number within the inclusive bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InvalidTypeError(f"{name} must be a number, not {show(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.nan
    if not low <= number <= high:
        raise InvalidValueError(
            f"{name} must be from {low:g} to {high:g}, not {show(value)}, which is out of range"
        )
    return number


def check_axis(axis: object) -> Axis:
    """The axes to keep, as given: None, an int or a tuple."""
    if axis is None:
        return None
    if isinstance(axis, tuple | list):
        return tuple(check_integer("each axis", each) for each in axis)
    return check_integer("axis", axis)


def resolve_axes(axis: Axis, shape: Shape, name: str = "axis") -> Shape:
    """The axes of a tensor of `shape` that `axis` names, sorted and not negative."""
    if axis is None:
        return ()
    given = axis if isinstance(axis, tuple) else (axis,)
    for each in given:
        if not -len(shape) <= each < len(shape):
            raise InvalidValueError(f"{name} {each} is out of range for shape {shape}")
    return tuple(sorted({each % len(shape) for each in given}))
