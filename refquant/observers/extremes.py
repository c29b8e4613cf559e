"""Minimum, maximum and amax of a tensor, found by a backend where the tensor lies (§5.1)."""

import numpy as np

from ..arrays import on_device
from ..floats import Array
from ..ops import run_on
from ..reference import statistics
from ..tiling import Shape
from .checks import Axis, resolve_axes

# Below this many float32 or float64, numpy finds the overall extremes sooner than a kernel can be called.
_QUICK = 2**18


def min_max(x: Array, keep: Shape, backend: str) -> tuple[Array, Array]:
    """`Backend.min_max`."""
    if backend == "auto" and not keep and x.size < _QUICK and x.itemsize >= 4 and not on_device(x):
        backend = "numpy"
    return run_on(backend, x, lambda b, array: b.min_max(array, keep))


def amax(x: Array, axis: Axis, backend: str) -> Array:
    """max |x| over the axes not in `axis`, which stay at length 1. One element has rank 0."""
    low, high = min_max(x, resolve_axes(axis, x.shape), backend)
    largest = np.asarray(np.abs(np.maximum(np.maximum(-low, high), 0)))
    return largest.reshape(()) if largest.size == 1 else largest


def lower(a: Array, b: Array) -> Array:
    """The elementwise minimum of §5.1. numpy's own may return either zero."""
    if a.ndim == 0:  # far quicker, which a small batch notices
        return np.array(statistics.lower(float(a), float(b)), a.dtype)
    return np.where(np.isnan(b) | (b < a) | ((b == a) & np.signbit(b)), b, a)


def upper(a: Array, b: Array) -> Array:
    """The elementwise maximum of §5.1."""
    if a.ndim == 0:
        return np.array(statistics.upper(float(a), float(b)), a.dtype)
    return np.where(np.isnan(b) | (b > a) | ((b == a) & np.signbit(a)), b, a)
