"""How a batch's range joins the range so far (§5.1, §5.6), for the core's observers and torch's alike."""

import math
import warnings
from ctypes import c_float
from typing import TypeAlias

import numpy as np

from ..floats import NAN, Array, widen
from ..reference import statistics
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


def _warn_of_infinity(depth: int) -> None:
    warnings.warn("an infinity has turned the moving average into NaN, until a reset", stacklevel=depth)


def _average(old: Array, new: Array, constant: float) -> Array:
    with np.errstate(all="ignore"):
        mean = old + np.float32(constant) * (new - old)
    if (np.isnan(mean) & ~np.isnan(old) & ~np.isnan(new)).any():
        _warn_of_infinity(6)
    return np.where(np.isnan(mean), NAN, mean)


def _single(value: float) -> float:
    """Rounded to float32. After one operation on float32 values, that is the float32 operation's result."""
    return c_float(value).value


def _average_number(old: float, new: float, constant: float) -> float:
    mean = _single(old + _single(_single(constant) * _single(new - old)))
    if not math.isnan(mean):
        return mean
    if not (math.isnan(old) or math.isnan(new)):
        _warn_of_infinity(7)
    return math.nan


def joined_numbers(low: float, high: float, batch: Range, constant: float | None) -> tuple[float, float]:
    """`joined` for a whole tensor, in Python's floats, which cost a small batch far less than arrays do."""
    least, greatest = batch[0].item(), batch[1].item()
    if constant is None or (low == math.inf and high == -math.inf):
        return statistics.lower(low, least), statistics.upper(high, greatest)
    return _average_number(low, least, constant), _average_number(high, greatest, constant)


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
    if low.ndim == 0:
        ends = joined_numbers(low.item(), high.item(), batch, constant)
        return np.array(ends[0], np.float32), np.array(ends[1], np.float32)
    if constant is None:
        return extremes.lower(low, least), extremes.upper(high, greatest)
    return _average(low, least, constant), _average(high, greatest, constant)
