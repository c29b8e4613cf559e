"""Minimum, maximum and amax of a tensor, found by a backend where the tensor lies (§5.1)."""

import numpy as np

from ..arrays import working_on
from ..floats import Array, bits_of, native_order
from ..ops import run_on
from ..tiling import Shape
from .checks import Axis, resolve_axes


def min_max(x: Array, keep: Shape, backend: str) -> tuple[Array, Array]:
    """`Backend.min_max`."""
    return run_on(backend, x, lambda b, array: b.min_max(array, keep), kind="min_max")


def _negated(x: Array, value: float) -> Array:
    """A copy in which `value` has the other sign. Only integers are computed with, as a GPU may flush."""
    dtype = native_order(x.dtype)
    with working_on(x):
        bits = bits_of(x.reshape(-1))
        found = (bits == int(bits_of(np.array(value, dtype)))).astype(f"u{x.itemsize}")
        flipped: Array = bits ^ (found << (8 * x.itemsize - 1))
        return flipped.view(dtype)


def finite_min_max(x: Array, backend: str) -> tuple[float, float]:
    """The extremes of a tensor with no NaN, without its infinities: +inf and -inf if nothing is left."""
    low = min_max(_negated(x, -np.inf), (), backend)[0]
    return low.item(), min_max(_negated(x, np.inf), (), backend)[1].item()


def amax(x: Array, axis: Axis, backend: str) -> Array:
    """max |x| over the axes not in `axis`, which stay at length 1. One element has rank 0."""
    low, high = min_max(x, resolve_axes(axis, x.shape), backend)
    largest = np.asarray(np.abs(np.maximum(np.maximum(-low, high), 0)))
    return largest.reshape(()) if largest.size == 1 else largest


def lower(a: Array, b: Array) -> Array:
    """The elementwise minimum of §5.1. numpy's own may return either zero."""
    return np.where(np.isnan(b) | (b < a) | ((b == a) & np.signbit(b)), b, a)


def upper(a: Array, b: Array) -> Array:
    """The elementwise maximum of §5.1."""
    return np.where(np.isnan(b) | (b > a) | ((b == a) & np.signbit(a)), b, a)
