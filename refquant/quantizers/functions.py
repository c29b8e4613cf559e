"""pytorch-quantization's functions (§5.13, §5.14). They work out the scales; a backend does the rest."""

import math

import numpy as np

from ..arrays import as_array, as_floats, to_host, working_on
from ..errors import InvalidTypeError, InvalidValueError, check_flag, show
from ..floats import (
    FLOAT16,
    FLOAT64,
    NAN,
    Array,
    DType,
    float_name,
    narrow,
    native_order,
    require_ieee_arithmetic,
    widen,
)
from ..formats import FORMATS
from ..observers import extremes
from ..observers.calibrators import max_bound
from ..observers.checks import UnsuitableError
from ..ops import run_on
from ..reference.statistics import FLOAT16_MAX, TINY, Scaling, working, working_dtype
from ..tiling import regions

FP8 = (4, 3)
FP8_MAX = FORMATS["e4m3"].max


def upstream_says(words: str) -> str:
    """The end of a message, for programs that know the error by pytorch-quantization's words."""
    return f' (in pytorch-quantization: "{words}")'


def as_parameter(value: object, name: str) -> Array:
    """An amax, a bound or a factor as a new host array: float32, unless it is an array of float64."""
    array = to_host(as_array(value, name))
    if not float_name(array.dtype) and array.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} must be a number or an array of numbers, not {show(value)}")
    keeps_precision = float_name(array.dtype) and hasattr(value, "dtype")
    return np.array(working(array) if keeps_precision else widen(array))


def as_amax(value: object) -> Array:
    """`as_parameter` for an amax. NaN passes, as upstream marks a quantizer that had no data with it."""
    amax = as_parameter(value, "amax")
    if (amax < 0).any():
        raise InvalidValueError(f"amax must not be negative, but holds {np.nanmin(amax)}")
    return np.abs(amax, out=amax)


def against(x: Array, parameter: Array, name: str) -> Array:
    """A parameter with the rank and the working dtype of `x`."""
    shape = (1,) * (x.ndim - parameter.ndim) + parameter.shape if parameter.size != 1 else (1,) * x.ndim
    if len(shape) != x.ndim or any(n not in (1, size) for n, size in zip(shape, x.shape, strict=True)):
        raise InvalidValueError(
            f"{name} has shape {parameter.shape}, which does not broadcast to the input's shape {x.shape}"
        )
    with np.errstate(all="ignore"):
        return parameter.astype(working_dtype(x.dtype)).reshape(shape)


def rounded_to(values: Array, dtype: DType) -> Array:
    """Values in the working dtype of `dtype`, rounded to `dtype` where they lie (§3.9)."""
    with working_on(values):
        return np.where(np.isnan(values), NAN, values) if dtype == FLOAT64 else narrow(values, dtype)


def apply(x: Array, scaling: Scaling, backend: str, dtype: DType | None = None) -> Array:
    """`x` scaled, rounded, clamped and divided (§5.3), on the host or the GPU where it lies.

    The result has the dtype of `x`, unless `dtype` asks for its working dtype.
    """
    out = native_order(x.dtype) if dtype is None else dtype
    return run_on(backend, x, lambda b, array: b.scale_round_clamp(array, scaling, out))


def _bounds(x: Array, num_bits: int, unsigned: bool, narrow_range: bool, backend: str) -> tuple[float, float]:
    """L and M, as float32 values."""
    high, narrow_range = max_bound(num_bits, unsigned), check_flag("narrow_range", narrow_range)
    if not unsigned:
        return float(np.float32(-high if narrow_range else -high - 1)), float(np.float32(high))
    least = extremes.min_max(x, (), backend)[0].item()
    if math.isnan(least):  # a NaN hides the minimum, which is rare enough to look for it on the host
        host = np.atleast_1d(to_host(x))
        least = min(np.fmin.reduce(working(host[part]), None, initial=0) for part in regions(host.shape))
    if least < 0:
        raise UnsuitableError(
            f"an unsigned quantizer cannot take the negative value {least:g}"
            + upstream_says("Negative values encountered")
        )
    return 0.0, float(np.float32(high))


def _placed_amax(x: Array, amax: Array) -> Array:
    """`against`, in the precision in which s is computed: float64 only if x and amax both are."""
    placed = against(x, amax, "amax")
    return placed if amax.dtype == FLOAT64 else widen(placed)


def _scales(x: Array, amax: Array, bound: float) -> tuple[Array, Array]:
    """The s that multiplies and the s that divides. They differ where amax is tiny."""
    require_ieee_arithmetic()
    placed = _placed_amax(x, amax)
    with np.errstate(all="ignore"):
        scale = np.asarray(bound / placed, working_dtype(x.dtype))
    return np.where(placed <= TINY, 0, scale), np.where(placed <= TINY, 1, scale)


def tensor_quant(
    x: object,
    amax: object,
    num_bits: int = 8,
    unsigned: bool = False,
    narrow_range: bool = True,
    *,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """The integer codes rint(x * s), clamped, and the scale s = M / amax, both in the dtype of `x` (§5.13).

    This scale multiplies: it is the inverse of an observer's. It is a numpy array of amax's shape.
    """
    values, limit = as_floats(x), as_amax(amax)
    low, high = _bounds(values, num_bits, unsigned, narrow_range, backend)
    multiplier, scale = _scales(values, limit, high)
    if native_order(values.dtype) == FLOAT16 and (scale > FLOAT16_MAX).any():
        raise InvalidValueError(
            f"the scale {np.nanmax(scale):g} is too large for float16; pass x as float32"
            + upstream_says("scale is too large for FP16")
        )
    codes = apply(values, Scaling(multiplier, np.ones_like(scale), "integer", low, high), backend)
    return codes, rounded_to(scale, native_order(values.dtype)).reshape(limit.shape)


def fake_tensor_quant(
    x: object,
    amax: object,
    num_bits: int = 8,
    unsigned: bool = False,
    narrow_range: bool = True,
    *,
    backend: str = "auto",
) -> Array:
    """The codes of `tensor_quant` divided by its scale, in the dtype of `x` (§5.13)."""
    values, limit = as_floats(x), as_amax(amax)
    low, high = _bounds(values, num_bits, unsigned, narrow_range, backend)
    multiplier, divisor = _scales(values, limit, high)
    half = native_order(values.dtype) == FLOAT16 and high <= FLOAT16_MAX
    if half:  # a smaller divisor would be 0 in float16, and its codes are all 0
        divisor = np.where((divisor > 0) & (divisor < TINY), TINY, divisor)
    return apply(values, Scaling(multiplier, divisor, "integer", low, high, half), backend)


def scaled_e4m3(x: Array, amax: Array, backend: str) -> Array:
    """`x` scaled so that amax is 448, cast to E4M3, and scaled back (§5.14)."""
    require_ieee_arithmetic()
    with np.errstate(all="ignore"):
        scale = np.asarray((1 / _placed_amax(x, amax)) * FP8_MAX, working_dtype(x.dtype))
    return apply(x, Scaling(scale, scale, "e4m3"), backend)


def multiplied(x: Array, factor: Array, name: str, backend: str) -> Array:
    """x * factor, in the dtype of `x`."""
    placed = against(x, factor, name)
    return apply(x, Scaling(placed, np.ones_like(placed), "none"), backend)
