"""Moving a matrix's elements into a layout's order, and back (§4.3). Each digit is an axis of a view."""

from functools import lru_cache
from typing import NamedTuple

from ..floats import Array
from .record import IndexDigit, Layout


class DigitAxes(NamedTuple):
    """sizes: of the digits as the matrix has them. moved: their order in memory. turned: which descend."""

    sizes: tuple[int, ...]
    moved: tuple[int, ...]
    turned: tuple[slice, ...]


@lru_cache(maxsize=256)
def _axes(digits: tuple[IndexDigit, ...], shape: tuple[int, ...]) -> DigitAxes:
    if all(digit.axis for digit in digits):  # codes stay in their own row
        digits = (IndexDigit(0, 1, None, False), *digits)
    natural = sorted(digits, key=lambda digit: (digit.axis, -digit.step))
    return DigitAxes(
        tuple(digit.radix or shape[digit.axis] // digit.step for digit in natural),
        tuple(map(natural.index, digits)),
        tuple(slice(None, None, -1 if digit.descends else 1) for digit in natural),
    )


def dense(array: Array) -> Array:
    """`array`, or a copy of it if it has gaps or runs backward."""
    return array if array.flags.c_contiguous else array.copy()


def to_memory_order(matrix: Array, layout: Layout) -> Array:
    """A matrix of whole tiles, flat and in the layout's order. It may share the matrix's memory."""
    sizes, moved, turned = _axes(layout.digits, matrix.shape)
    return dense(matrix.reshape(sizes)[turned].transpose(moved).reshape(-1))


def from_memory_order(data: Array, layout: Layout, shape: tuple[int, int]) -> Array:
    """The inverse of `to_memory_order`. It may be a view."""
    sizes, moved, turned = _axes(layout.digits, shape)
    back = sorted(range(len(moved)), key=moved.__getitem__)
    return data.reshape([sizes[axis] for axis in moved]).transpose(back)[turned].reshape(shape)
