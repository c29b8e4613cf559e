"""Exception flags (§6.1 and §6.2), in the bit positions that Berkeley TestFloat uses."""

import numpy as np

from ..floats import FLOAT_TYPES, NAN, Array, bits_of, widen
from ..formats import Cast
from .casts import decode, encode, round_magnitude
from .trace import Trace

INEXACT, UNDERFLOW, OVERFLOW, INVALID = 0x01, 0x02, 0x04, 0x10
FLAG_NAMES = {INEXACT: "inexact", UNDERFLOW: "underflow", OVERFLOW: "overflow", INVALID: "invalid"}
TININESS = ("before", "after")


def _signalling(x: Array) -> Array:
    """Where the top mantissa bit of a NaN would be clear. Widening may set it, so `x` is read as it came."""
    precision = FLOAT_TYPES[x.dtype.type.__name__][0]
    clear: Array = (bits_of(x) >> (precision - 1)) & 1 == 0
    return clear


def is_tiny(x: Array, cast: Cast, tininess: str) -> Array:
    """Where |x| is below the smallest normal value: as it is, or rounded with an unbounded exponent."""
    fmt = cast.format
    tiny: Array = np.abs(x) < 2.0**fmt.emin
    if tininess == "after":  # two binades up, a number that could round to that value has the full precision
        raised = round_magnitude(4 * np.where(tiny, x, 0).astype(np.float64), fmt, cast.rounding)
        tiny &= raised < (2 + fmt.has_zero) << fmt.mantissa_bits
    return tiny


def cast_flags(x: Array, cast: Cast, tininess: str = "before") -> Array:
    """The uint8 flags of casting each element of `x` (§6.1)."""
    fmt = cast.format
    signalling = _signalling(x)
    x = x if x.itemsize == 8 else widen(x)
    with np.errstate(invalid="ignore"):
        result = decode(encode(x, Cast(fmt, cast.rounding, cast.saturate, "zero")), fmt)
        invalid = np.isnan(x) & (signalling | (fmt.nan_code is None))
        invalid |= np.isinf(x) & (result != x)
        if not fmt.has_zero:  # §2.6
            invalid |= (x <= 0) & np.isnan(result)
        inexact = np.isfinite(x) & ~invalid & (result != x)
        overflow = underflow = np.zeros(x.shape, bool)
        if not fmt.table:
            limit = np.where(np.signbit(x), fmt.max_negative_magnitude, fmt.max_code)
            overflow = inexact & (round_magnitude(x, fmt, cast.rounding) > limit)
            underflow = inexact & ~overflow & is_tiny(x, cast, tininess) & (not fmt.is_integer)
    flags: Array = inexact * INEXACT | underflow * UNDERFLOW | overflow * OVERFLOW | invalid * INVALID
    return flags.astype(np.uint8)


def element_flags(y: Array, cast: Cast, tininess: str = "before") -> Array:
    """The flags of each element of a block, from its scaled value y (§6.2)."""
    return np.where(np.isnan(y), np.uint8(INVALID), cast_flags(y, cast, tininess))


def scaled_values(run: Trace) -> Array:
    """y, with NaN throughout a block whose S is NaN, even if y does not use S (§6.2)."""
    return np.where(np.isnan(run.scale_for("y")), NAN, run["y"])


def block_flags(run: Trace, tininess: str = "before") -> Array:
    """The flags of each element in the trace of a recipe whose rounding is not stochastic (§6.2)."""
    recipe, y = run.scheme, scaled_values(run)
    if not recipe.adds_zero_point:
        return element_flags(y, recipe.element_cast, tininess)
    total = run.steps.add_zero_point(y, run.for_elements(run["z"], "y"))
    flags = element_flags(np.where(np.isinf(y), y, total), recipe.element_cast, tininess)
    if recipe.element.is_integer:  # y was rounded before the sum
        steps = np.ldexp(np.where(np.isfinite(y), y, 0).astype(np.float64), recipe.element.bias)
        flags |= (steps != np.floor(steps)) * np.uint8(INEXACT)
    return flags
