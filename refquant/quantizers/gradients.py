"""Straight-through gradients (§5.16), computed where x lies. Their `grad_y` is from `as_gradient`.

CuPy's float arithmetic flushes subnormals, so on a GPU floats are compared as integers, and selected by
their bits instead of multiplied.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import as_floats, common_device, namespace, on_device, to_device, to_host, working_on
from ..errors import InvalidValueError
from ..floats import FLOAT16, Array, bits_of, narrow, native_order, require_ieee_arithmetic, widen
from ..reference.statistics import working, working_dtype
from .functions import against, multiplied, rounded_to


@dataclass(frozen=True, eq=False)
class Gradients:
    """What `TensorQuantizer.backward` returns. The bounds' are None unless the clip stage is on and ran."""

    x: Array
    clip_min: np.float32 | None = None
    clip_max: np.float32 | None = None


def as_gradient(grad_y: object, x: Array) -> Array:
    """The gradient of an output, in the working dtype of `x` and where `x` lies."""
    require_ieee_arithmetic()
    grad = as_floats(grad_y, "grad_y")
    if grad.shape != x.shape:
        raise InvalidValueError(f"grad_y has shape {grad.shape}, but x has shape {x.shape}")
    dtype = working_dtype(x.dtype)
    if on_device(grad) and common_device(x) == common_device(grad) and working_dtype(grad.dtype) == dtype:
        with working_on(grad):
            return working(grad)
    with np.errstate(all="ignore"):
        return to_device(np.asarray(working(to_host(grad)), dtype), common_device(x))


def _order(values: Array) -> Array:
    """Integers in the order of these floats. Both zeros give 0, and a NaN lies beyond an infinity."""
    bits = values.view(f"i{values.itemsize}")
    sign = bits >> (8 * bits.itemsize - 1)  # 0 or -1
    order: Array = ((bits & np.iinfo(bits.dtype).max) ^ sign) - sign
    return order


def _between(x: Array, low: Array, high: Array) -> Array:
    """Where low <= x <= high, for `x` in its working dtype and limits on the host."""
    if not on_device(x):
        return (x >= low) & (x <= high)
    order, device, empty = _order(x), common_device(x), np.isnan(low) | np.isnan(high)
    first = to_device(np.where(empty, 1, _order(low)), device)
    last = to_device(np.where(empty, 0, _order(high)), device)
    return (order >= first) & (order <= last)


def _times(grad_y: Array, mask: Array) -> Array:
    """`grad_y` times 0 or 1. Times 0 it keeps its sign, and an infinity gives NaN."""
    if not on_device(grad_y):
        return np.asarray(grad_y * mask)
    zeros = multiplied(grad_y, np.zeros(()), "zero", "auto")
    product: Array = namespace(grad_y).where(mask, bits_of(grad_y), bits_of(zeros)).view(grad_y.dtype)
    return product


def _limit(x: Array, limit: Array) -> Array:
    """What `x` is compared with. PyTorch rounds a limit of rank 0 to float16 data's own type."""
    placed = against(x, limit, "amax")
    return widen(narrow(placed, FLOAT16)) if native_order(x.dtype) == FLOAT16 and limit.ndim == 0 else placed


def through_range(x: Array, grad_y: Array, low: Array, high: Array) -> Array:
    """The gradient passes where low <= x <= high, and is +0 elsewhere."""
    with working_on(x):
        inside = _between(working(x), _limit(x, low), _limit(x, high))
        passed: Array = namespace(x).asarray(bits_of(grad_y) * inside).view(grad_y.dtype)
    return passed


def through_quantizer(x: Array, grad_y: Array, amax: Array) -> Array:
    """The gradient passes where |x| <= amax, and is +0 elsewhere."""
    return through_range(x, grad_y, np.asarray(-amax), amax)


def straight_through(x: Array, grad_y: object, low: Array, high: Array) -> Gradients:
    """`through_range` for any `grad_y`, with the result in the dtype of `x`."""
    passed = through_range(x, as_gradient(grad_y, x), np.asarray(low), np.asarray(high))
    return Gradients(rounded_to(passed, native_order(x.dtype)))


def through_clip(x: Array, grad_y: Array, low: Array, high: Array) -> Gradients:
    """The gradient goes to x strictly between the bounds, and to a bound at it or beyond."""
    low, high = _limit(x, low), _limit(x, high)
    end = np.full_like(low, np.inf)
    with working_on(x), np.errstate(all="ignore"):
        # x > low is x >= the next float. Nothing is above infinity.
        values = working(x)
        above = _between(values, np.where(low == end, np.nan, np.nextafter(low, end)), end)
        below = _between(values, -end, np.where(high == -end, np.nan, np.nextafter(high, -end)))
        sums = [to_host(_times(grad_y, ~inside).sum(dtype=np.float64)) for inside in (above, below)]
        return Gradients(_times(grad_y, above & below), *map(np.float32, sums))
