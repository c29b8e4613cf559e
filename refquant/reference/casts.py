"""Numbers to codes and back (spec chapters 1 and 2). Rounding uses integers only."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..floats import Array, widen
from ..formats import Cast, Format


@dataclass(frozen=True)
class Noise:
    """The r of each element, and n, for stochastic rounding (§2.7)."""

    bits: Array
    width: int


def code_value(code: int, fmt: Format) -> float:
    """The exact value of one code (chapter 1)."""
    if fmt.table:
        return fmt.table[code]
    sign = -1.0 if code & fmt.sign_bit else 1.0
    magnitude = code & ~fmt.sign_bit
    if fmt.is_integer:
        return sign * fmt.magnitude(2**fmt.bits - code if sign < 0 else code)
    if code == fmt.nan_code:
        return math.copysign(math.nan, 1.0)
    if magnitude > fmt.max_code:
        return math.copysign(math.inf if magnitude == fmt.infinity_code else math.nan, sign)
    return sign * fmt.magnitude(magnitude)


@lru_cache(maxsize=256)
def code_values(fmt: Format) -> Array:
    """The float32 value of every code, in order."""
    table = np.array([code_value(code, fmt) for code in range(2**fmt.bits)], np.float32)
    table.flags.writeable = False
    return table


def decode(codes: Array, fmt: Format) -> Array:
    """Each code's exact float32 value, NaN and infinity included (§1.6)."""
    return code_values(fmt).take(codes)


def round_magnitude(x: Array, fmt: Format, rounding: str, noise: Noise | None = None) -> Array:
    """The rounded magnitude code of float32 or float64 `x`, with no upper limit (§2.1, §2.2).

    This is the one place where refquant rounds to a narrow format. In a format without zero, -1 stands for
    anything below code 0.
    """
    precision, bias = (52, 1023) if x.itemsize == 8 else (23, 127)
    bits: Array = x.view(np.int64 if x.itemsize == 8 else np.int32)
    size = bits & (2 ** (8 * x.itemsize - 1) - 1)
    field = size >> precision

    # |x| = significand * 2**(exponent - bias - precision). Subnormals have exponent 1 and no leading one.
    exponent = np.maximum(field, 1)
    significand = size - ((exponent - 1) << precision)

    # Around |x|, the format's values are 2**(emin + binade - mantissa_bits) apart.
    binade = np.maximum(field - (bias + fmt.emin), 0)
    dropped = binade - exponent + (fmt.emin - fmt.mantissa_bits + bias + precision)
    shift = np.minimum(dropped, precision + 2)  # dropping more still leaves less than half a step
    steps = significand >> shift
    lower: Array = (binade << fmt.mantissa_bits) + steps  # c
    if not fmt.has_zero:
        lower -= 1
    if rounding == "toward_zero":
        return lower

    rest = significand - (steps << shift)  # f = rest / 2**dropped
    half = 1 << (shift - 1)
    match rounding:
        case "ties_even":
            away = rest + (lower & 1) > half  # an odd c tips a tie
        case "ties_away":
            away = rest >= half
        case "ties_zero":
            away = rest > half
        case "to_odd":
            away = (rest > 0) & (lower & 1 == 0)
        case "toward_positive":
            away = (rest > 0) & (bits >= 0)
        case "toward_negative":
            away = (rest > 0) & (bits < 0)
        case _:  # §2.7: f + r / 2**n >= 1 exactly when floor(f * 2**n) + r >= 2**n
            assert noise is not None
            excess = dropped.astype(np.int64) - noise.width
            leading = (rest.astype(np.int64) << np.maximum(-excess, 0)) >> np.clip(excess, 0, 63)
            away = leading + noise.bits.astype(np.int64) >= 2**noise.width
    lower += away
    return lower


def _escapes(x: Array, magnitude: Array, cast: Cast) -> Array:
    """Where a cast that does not saturate goes past the limit, to infinity or NaN (§2.3)."""
    negative = np.signbit(x)
    inward = {"toward_zero": True, "toward_positive": negative, "toward_negative": ~negative}
    inward["to_odd"] = cast.format.max_code % 2 == 1
    held = np.isfinite(x) & inward.get(cast.rounding, False)
    escapes: Array = (magnitude > cast.format.max_code) & ~held & (cast.format.signed | ~negative)
    return escapes


def _look_up(x: Array, cast: Cast) -> Array:
    """The number of a table's thresholds that lie below each element (§2.8)."""
    thresholds, nan = np.array(cast.format.thresholds, x.dtype), np.isnan(x)
    if cast.refuses_nan and nan.any():
        raise cast.nan_error()
    numbers = np.where(nan, x.dtype.type(np.inf if cast.nan == "max" else 0), x)
    return np.searchsorted(thresholds, numbers).astype(np.uint8)


def encode(x: Array, cast: Cast, noise: Noise | None = None) -> Array:
    """The uint8 code of each element of `x`, which has at least one axis (spec chapter 2)."""
    fmt = cast.format
    x = x.astype(np.float64, copy=False) if x.itemsize == 8 else widen(x)
    if fmt.table:
        return _look_up(x, cast)
    negative, nan = np.signbit(x), np.isnan(x)
    magnitude = round_magnitude(x, fmt, cast.rounding, noise)

    limit = fmt.max_code  # §2.3
    if fmt.has_zero and fmt.max_negative_magnitude != limit:
        limit = np.where(negative, fmt.max_negative_magnitude, limit)  # type: ignore[assignment]
    codes: Array = np.minimum(magnitude, limit)
    if not cast.saturate and fmt.infinity_code is not None:
        codes[_escapes(x, magnitude, cast)] = fmt.infinity_code
    elif not cast.saturate and fmt.nan_code is not None:
        nan |= _escapes(x, magnitude, cast)

    if not fmt.has_zero:  # §2.6
        codes = np.maximum(codes, 0)
        nan |= np.where(x == 0, not cast.saturate, negative)

    codes = codes.astype(np.uint8)
    if fmt.is_integer:  # §1.5
        codes = np.where(negative, -codes & (2**fmt.bits - 1), codes)
    elif fmt.signed:  # §2.4
        signed = negative if fmt.has_negative_zero else negative & (codes != 0)
        codes |= signed.view(np.uint8) * fmt.sign_bit

    if np.count_nonzero(nan):  # §2.5
        if cast.refuses_nan:
            raise cast.nan_error()
        if fmt.nan_code is not None:
            codes[nan] = fmt.nan_code | negative[nan] * fmt.sign_bit
        else:
            codes[nan] = fmt.max_code if cast.nan == "max" else 0
    return codes
