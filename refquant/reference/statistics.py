"""The three passes over a tensor that observers and quantizers need (§5.1 to §5.3), in bounded memory."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..floats import FLOAT16, FLOAT32, FLOAT64, Array, DType, narrow, widen
from ..formats import FORMATS, Cast
from ..tiling import Region, Shape, regions
from . import casts

FLOAT16_MAX = 65504.0
TINY = 2.0**-24

_E4M3 = Cast(FORMATS["e4m3"])


@dataclass(frozen=True)
class Bins:
    """Where a histogram counts x: in bin min(trunc((|x| * factor) / divisor), count - 1) (§5.2)."""

    count: int  # 1 to 2**24
    factor: np.float32  # positive and finite, as is the divisor
    divisor: np.float32
    skip_zeros: bool = False


@dataclass(frozen=True, eq=False)
class Scaling:
    """The parameters of §5.3: y = clamp(round(x * multiplier), low, high) / divisor.

    `multiplier` and `divisor` are numpy arrays of one shape and of `working_dtype(x.dtype)`. They have the
    rank of x, and each extent is x's own or 1. They may hold any value. `low` and `high` are float32 values,
    possibly infinite but not NaN.
    """

    multiplier: Array
    divisor: Array
    rounding: Literal["integer", "e4m3", "none"]
    low: float = -np.inf
    high: float = np.inf
    half_division: bool = False  # only ever set for float16 x


def working_dtype(dtype: DType) -> DType:
    """float64 for float64, and float32 for the other three input types."""
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


def working(x: Array) -> Array:
    """The same values in `working_dtype`."""
    return x.astype(np.float64, copy=False) if x.itemsize == 8 else widen(x)


def kept_shape(shape: Shape, keep: Shape) -> Shape:
    """`shape`, with every axis that is not in `keep` reduced to length 1."""
    return tuple(n if axis in keep else 1 for axis, n in enumerate(shape))


def facing(region: Region, shape: Shape) -> Region:
    """The part of an array of `shape` that broadcasts against a region of the tensor."""
    return tuple(slice(None) if n == 1 else s for s, n in zip(region, shape, strict=True))


def lower(a: float, b: float) -> float:
    """The minimum of two numbers (§5.1)."""
    return b if math.isnan(b) or b < a or (b == a == 0 and math.copysign(1, b) < 0) else a


def upper(a: float, b: float) -> float:
    """The maximum of two numbers (§5.1)."""
    return b if math.isnan(b) or b > a or (b == a == 0 and math.copysign(1, b) > 0) else a


def _overall_min_max(x: Array) -> tuple[float, float]:
    """In Python's floats, which cost a small batch far less than numpy's arrays do."""
    low, high = math.inf, -math.inf
    for region in regions(x.shape):
        part = working(x[region])
        least, greatest = float(np.minimum.reduce(part, None)), float(np.maximum.reduce(part, None))
        if math.isnan(least):
            return math.nan, math.nan
        if least == 0:  # numpy returns either zero where both occur, so the sign comes from the sign bits
            least = -0.0 if np.signbit(part).any() else 0.0
        if greatest == 0:
            greatest = -0.0 if np.signbit(part).all() else 0.0
        low, high = lower(low, least), upper(high, greatest)
    return low, high


def _channel_min_max(x: Array, keep: Shape) -> tuple[Array, Array]:
    shape, dtype = kept_shape(x.shape, keep), working_dtype(x.dtype)
    axes = tuple(axis for axis in range(x.ndim) if axis not in keep)
    low, high = np.full(shape, np.inf, dtype), np.full(shape, -np.inf, dtype)
    any_negative, all_negative = np.zeros(shape, bool), np.ones(shape, bool)
    with np.errstate(invalid="ignore"):
        for region in regions(x.shape):
            part, here = working(x[region]), facing(region, shape)
            low[here] = np.minimum(low[here], part.min(axes, keepdims=True))
            high[here] = np.maximum(high[here], part.max(axes, keepdims=True))
            negative = np.signbit(part)
            any_negative[here] |= negative.any(axes, keepdims=True)
            all_negative[here] &= negative.all(axes, keepdims=True)
        low, high = np.abs(low), np.abs(high)
    low, high = np.where(any_negative, -low, low), np.where(all_negative, -high, high)
    nan = np.isnan(low)
    low[nan] = high[nan] = np.nan
    return low, high


def min_max(x: Array, keep: Shape) -> tuple[Array, Array]:
    """The least and greatest element for each index of the axes in `keep` (§5.1)."""
    if keep:
        return _channel_min_max(x, keep)
    low, high = _overall_min_max(x if x.ndim else x.reshape(1))
    dtype = working_dtype(x.dtype)
    return np.array(low, dtype, ndmin=x.ndim), np.array(high, dtype, ndmin=x.ndim)


def histogram(x: Array, bins: Bins) -> Array:
    """The int64 count of each bin (§5.2)."""
    source = np.atleast_1d(x)
    counts = np.zeros(bins.count, np.int64)
    for region in regions(source.shape):
        v = np.abs(widen(source[region])).ravel()
        with np.errstate(all="ignore"):
            counted = np.isfinite(v) & (v != 0) if bins.skip_zeros else np.isfinite(v)
            position = (v[counted] * bins.factor) / bins.divisor
        found = np.bincount(np.minimum(position, bins.count - 1).astype(np.intp))
        counts[: found.size] += found
    return counts


def _scaled(x: Array, multiplier: Array, divisor: Array, scaling: Scaling) -> Array:
    v: Array = x * multiplier
    if scaling.rounding == "integer":
        v = np.rint(v)
    elif scaling.rounding == "e4m3":
        v = casts.decode(casts.encode(v, _E4M3), _E4M3.format).astype(v.dtype)
    v = np.where(v > scaling.high, scaling.high, v)
    v = np.where(v < scaling.low, scaling.low, v)
    if scaling.half_division:
        fits = divisor <= FLOAT16_MAX
        v = np.where(fits, widen(narrow(v, FLOAT16)), v)
        divisor = np.where(fits, widen(narrow(divisor, FLOAT16)), divisor)
    v = v / divisor
    return np.where(np.abs(x) < TINY, 0.0, v) if scaling.rounding == "e4m3" else v


def scale_round_clamp(x: Array, scaling: Scaling, dtype: DType) -> Array:
    """Each element scaled, rounded, clamped and divided, as `dtype` (§5.3)."""
    source, multiplier, divisor = np.atleast_1d(x, scaling.multiplier, scaling.divisor)
    y = np.empty(source.shape, dtype)
    with np.errstate(all="ignore"):
        for region in regions(source.shape):
            here = facing(region, multiplier.shape)
            v = _scaled(working(source[region]), multiplier[here], divisor[here], scaling)
            y[region] = np.where(np.isnan(v), np.nan, v) if dtype == FLOAT64 else narrow(v, dtype)
    return y.reshape(x.shape)
