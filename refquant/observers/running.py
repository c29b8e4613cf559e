"""How a batch's range joins the range so far (§5.1, §5.6), for the core's observers and torch's alike."""

import math
import warnings
from ctypes import c_float
from typing import TypeAlias

import numpy as np

from ..floats import NAN, Array, widen
from . import extremes
from .checks import StateError, resolve_axes

# The minimum and the maximum, as float32 of shape () or (channels,).
Range: TypeAlias = tuple[Array, Array]


def is_unobserved(low: Array, high: Array) -> bool:
    """Whether a range is as it starts: from +inf to -inf, or with no channels yet."""
    if low.size == 0:
        return True
    return low.item(0) == np.inf and bool((low == np.inf).all() and (high == -np.inf).all())


def check_paired(low: Array, high: Array) -> None:
    """The caller may have set one of the two alone."""
    if low.shape != high.shape:
        raise StateError(f"min_val has shape {low.shape}, but max_val has {high.shape}")


def check_range(low: Array, high: Array, whose: str, constant: float | None) -> None:
    """Rounding can put the moving averages of near-constant data out of order, so there any order passes."""
    check_paired(low, high)
    if constant is None and (low > high).any() and not is_unobserved(low, high):
        first = np.argmax(low > high)
        raise StateError(f"{whose} min_val {low.flat[first]} is above its max_val {high.flat[first]}")


def batch_range(x: Array, axis: int | None, backend: str) -> Range:
    """The range of a non-empty batch, for each index of `axis` if there is one."""
    keep = resolve_axes(axis, x.shape, "ch_axis")
    low, high = extremes.min_max(x, keep, backend)
    if x.itemsize == 8:
        low, high = widen(low), widen(high)
    if math.isnan(low.min() if keep else low.item()):
        warnings.warn("the batch holds a NaN, which stays in min_val and max_val until a reset", stacklevel=3)
    shape = (-1,) if keep else ()
    return low.reshape(shape), high.reshape(shape)


def _single(value: float) -> float:
    """Rounded to float32. After one operation on float32 values, that is the float32 operation's result."""
    return c_float(value).value


def _average(old: Array, new: Array, constant: float) -> Array:
    if old.ndim == 0:  # far quicker, which a small batch notices
        start = old.item()
        end = start + _single(_single(constant) * _single(new.item() - start))
        if not math.isnan(end):
            return np.array(_single(end), np.float32)
    with np.errstate(all="ignore"):
        mean: Array = old + np.float32(constant) * (new - old)
    lost = np.isnan(mean)
    if not lost.any():
        return mean
    if (lost & ~np.isnan(old) & ~np.isnan(new)).any():
        warnings.warn("an infinity has turned the moving average into NaN, until a reset", stacklevel=5)
    return np.where(lost, NAN, mean)


def joined(seen: Range, batch: Range, constant: float | None, axis: int, source: str = "the batch") -> Range:
    """The range after a batch: moving averages if there is a `constant`, and else the extremes."""
    (low, high), (least, greatest) = seen, batch
    check_paired(low, high)
    if is_unobserved(low, high):
        return batch
    if least.shape != low.shape:
        raise StateError(
            f"{source} has {least.size} channels on axis {axis}, but {low.size} were observed before; "
            "reset_min_max_vals() starts afresh"
        )
    if constant is None:
        return extremes.lower(low, least), extremes.upper(high, greatest)
    return _average(low, least, constant), _average(high, greatest, constant)
